#pragma once

#include <cstdint>
#include <vector>

#include "python/bindings/borrowed_array.hpp"

namespace structjit::python {

/// The layouts of an operation's results. They follow from the inputs' layouts and the options, so
/// Python works them out once for each such signature.
class ResultLayouts {
 public:
  class Signature {
   public:
    Signature() { numbers_.reserve(64); }
    /// A null pointer is an input that was left out.
    void add(const TensorView<void>* input);
    [[nodiscard]] nb::object with(const nb::dict& options) const;

   private:
    std::vector<std::int64_t> numbers_;
  };

  /// Returns one tensor, or a tuple in which some may be None. For a new signature these come from
  /// `framework.first_results(operation, inputs, options)`, with their layouts or None. After that
  /// they come from `framework.empty_on_cpu` or `empty_on_gpu`, which is for the current one.
  nb::object allocate(const Signature& signature, Device device, nb::handle framework,
                      nb::handle operation, const nb::tuple& inputs, const nb::dict& options);

 private:
  nb::dict known_;
};

}  // namespace structjit::python
