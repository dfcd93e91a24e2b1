#pragma once

#include <optional>

#include <structjit/tensor.hpp>

namespace structjit::detail {

template <class T>
std::optional<typename TensorView<T>::Untyped> untyped(const std::optional<TensorView<T>>& view) {
  if (!view) return std::nullopt;
  return view->untyped();
}

}  // namespace structjit::detail
