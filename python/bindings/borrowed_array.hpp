#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <structjit/tensor.hpp>

namespace structjit::python {

namespace nb = nanobind;

/// Reads a Python array with no copy. The array must outlive this.
class BorrowedArray {
 public:
  explicit BorrowedArray(nb::handle array);

  /// Writable whatever the array is: the package passes only arrays of its own as outputs.
  [[nodiscard]] const TensorView<void>& view() const { return view_; }

 private:
  nb::ndarray<nb::ro> capsule_;
  TensorView<void> view_;
};

}  // namespace structjit::python
