#pragma once

#include "butterfly/arguments.hpp"
#include "core/tensor_checks.hpp"

// Tensors as rows along their last axis.
namespace structjit {

/// The stride of the first `axes` axes as one. Throws an Error that names a stride that prevents
/// it.
std::int64_t merged_stride(const Argument& tensor, int axes);

/// Merges all the other axes into one.
kernels::Rows rows_of(const Argument& tensor);

/// How many rows that makes.
std::int64_t row_count(const Argument& tensor);

/// An argument's memory, under another shape.
class Reshaped : public Argument {
 public:
  /// An absent argument stays so.
  Reshaped(const Argument& tensor, const Dims& new_shape, const Dims& new_strides)
      : Argument(tensor), shape_(new_shape), strides_(new_strides) {
    if (!tensor) return;
    shape = &shape_;
    strides = &strides_;
  }
  Reshaped(const Reshaped&) = delete;
  Reshaped& operator=(const Reshaped&) = delete;
  ~Reshaped() = default;

 private:
  Dims shape_;
  Dims strides_;
};

/// [rows, stacks, size], dense.
kernels::Rows dense_rows(void* data, std::int64_t stacks, std::int64_t size);

/// Whether rows can be moved in packs of `pack` elements, which are at most 16 bytes.
bool is_packable(const kernels::Rows& rows, DType dtype, std::int64_t pack);

}  // namespace structjit
