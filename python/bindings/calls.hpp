#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <optional>
#include <tuple>

#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {

using Input = TensorView<const void>;
using Output = TensorView<void>;

/// Holds what Python gives for one parameter of a call. A stream or an option passes through.
template <class Parameter>
struct Argument {
  using Given = Parameter;
  Parameter value;

  explicit Argument(Given given) : value(given) {}
  [[nodiscard]] Parameter get() const { return value; }
};

template <class Void>
struct Argument<const TensorView<Void>&> {
  using Given = nb::handle;
  BorrowedArray array;
  TensorView<Void> view;

  explicit Argument(Given given) : array(given), view(array.view()) {}
  [[nodiscard]] const TensorView<Void>& get() const { return view; }
};

/// None becomes a null pointer.
template <class Void>
struct Argument<const TensorView<Void>*> {
  using Given = std::optional<nb::handle>;
  std::optional<Argument<const TensorView<Void>&>> present;

  explicit Argument(Given given) : present(given) {}
  [[nodiscard]] const TensorView<Void>* get() const { return present ? &present->get() : nullptr; }
};

/// Binds `call(stream, inputs..., outputs..., options...)`, which runs without the GIL.
template <class Result, class... Parameters>
void define_call(nb::module_& module, const char* name, Result (*call)(Parameters...)) {
  module.def(name, [call](typename Argument<Parameters>::Given... given) {
    const std::tuple<Argument<Parameters>...> arguments(given...);
    const WithoutGil released;
    return std::apply([call](const auto&... argument) { return call(argument.get()...); },
                      arguments);
  });
}

}  // namespace structjit::python
