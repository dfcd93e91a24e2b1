#pragma once

#include "butterfly/arguments.hpp"
#include "common/cpu/access.hpp"

namespace structjit::kernels {

/// Moves kRows rows of one stack to and from an array that has a vector for each position, with a
/// row in each lane. The array has kSize vectors, or kRows if that is more.
template <int kRows, int kSize>
class RowGroup {
 public:
  RowGroup(i64 first_row, i64 rows, i64 stack)
      : first_row_(first_row), count_(smallest<i64>(rows - first_row, kRows)), stack_(stack) {}

  /// What lies outside the tensor reads as 0.
  template <class T>
  void load(const Rows& tensor, Lanes<T, kRows>* values) const {
    for (int position = 0; position < kSize; position += kRows) {
      const T* source = start<T>(tensor, position);
      i64 row_stride = tensor.row_stride;
      T staged[kRows][kRows];
      if (!is_whole(tensor, position)) [[unlikely]] {
        for (int row = 0; row < kRows; ++row) {
          stage(staged[row], 1, kRows, source + row * row_stride, tensor.stride,
                row < count_ ? tensor.size - position : 0, narrow<T>(Wide<T>(0)));
        }
        source = staged[0];
        row_stride = kRows;
      }
      Lanes<T, kRows> square[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        square[row] = load_lanes<kRows>(source + row * row_stride);
      transpose<kRows>(square);
#pragma unroll
      for (int i = 0; i < kRows; ++i) values[position + i] = square[i];
    }
  }

  template <class T>
  void store(const Rows& tensor, const Lanes<T, kRows>* values) const {
    for (int position = 0; position < tensor.size; position += kRows) {
      Lanes<T, kRows> square[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) square[i] = values[position + i];
      transpose<kRows>(square);
      T* target = start<T>(tensor, position);
      T staged[kRows][kRows];
      const bool whole = is_whole(tensor, position);
      T* first = whole ? target : staged[0];
      const i64 row_stride = whole ? tensor.row_stride : kRows;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        store_lanes<kRows>(first + row * row_stride, square[row]);
      for (int row = 0; row < count_ && !whole; ++row) {
        unstage(staged[row], 1, target + row * tensor.row_stride, tensor.stride,
                smallest<i64>(tensor.size - position, kRows));
      }
    }
  }

  /// Asks for one cache line of the rows, numbered along each row in turn.
  template <class T>
  void prefetch(const Rows& tensor, u32 line) const {
    constexpr u32 kLine = kCacheLineBytes / sizeof(T);
    constexpr u32 kLines = (kSize + kLine - 1) / kLine;
    __builtin_prefetch(start<T>(tensor, line % kLines * kLine) + line / kLines * tensor.row_stride,
                       0, 2);
  }

 private:
  template <class T>
  T* start(const Rows& tensor, i64 position) const {
    return static_cast<T*>(tensor.data) + first_row_ * tensor.row_stride +
           stack_ * tensor.stack_stride + position * tensor.stride;
  }

  bool is_whole(const Rows& tensor, int position) const {
    return count_ == kRows && tensor.stride == 1 && position + kRows <= tensor.size;
  }

  i64 first_row_;
  int count_;
  i64 stack_;
};

}  // namespace structjit::kernels
