#pragma once

#include "butterfly/cpu/positions.hpp"
#include "kit/cpu/access.hpp"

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
  void load(const Rows& tensor, Positions<Lanes<T, kRows>> values) const {
    const int whole = in_whole_squares(tensor);
    load_squares(start<T>(tensor, 0), tensor.row_stride, whole, values);
    for (int position = whole; position < kSize; position += kRows) {
      T staged[kRows][kRows];
      for (int row = 0; row < kRows; ++row) {
        stage(staged[row], 1, kRows, start<T>(tensor, position) + row * tensor.row_stride,
              tensor.stride, row < count_ ? tensor.size - position : 0, narrow<T>(Wide<T>(0)));
      }
      load_squares(staged[0], kRows, kRows, values.along_with(position));
    }
  }

  template <class T>
  void store(const Rows& tensor, Positions<Lanes<T, kRows>> values) const {
    const int whole = in_whole_squares(tensor);
    store_squares(start<T>(tensor, 0), tensor.row_stride, whole, values);
    for (int position = whole; position < tensor.size; position += kRows) {
      T staged[kRows][kRows];
      store_squares(staged[0], kRows, kRows, values.along_with(position));
      for (int row = 0; row < count_; ++row) {
        unstage(staged[row], 1, start<T>(tensor, position) + row * tensor.row_stride, tensor.stride,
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

  /// The leading positions that need no staging.
  int in_whole_squares(const Rows& tensor) const {
    return count_ == kRows && tensor.stride == 1 ? tensor.size / kRows * kRows : 0;
  }

  template <class T>
  [[gnu::noinline]] static void load_squares(const T* source, i64 row_stride, int positions,
                                             Positions<Lanes<T, kRows>> values) {
    for (int position = 0; position < positions; position += kRows) {
      Lanes<T, kRows> square[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        square[row] = load_lanes<kRows>(source + row * row_stride + position);
      transpose<kRows>(square);
#pragma unroll
      for (int i = 0; i < kRows; ++i) values.along_with(position)[i] = square[i];
    }
  }

  template <class T>
  [[gnu::noinline]] static void store_squares(T* target, i64 row_stride, int positions,
                                              Positions<Lanes<T, kRows>> values) {
    for (int position = 0; position < positions; position += kRows) {
      Lanes<T, kRows> square[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) square[i] = values.along_with(position)[i];
      transpose<kRows>(square);
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        store_lanes<kRows>(target + row * row_stride + position, square[row]);
    }
  }

  i64 first_row_;
  int count_;
  i64 stack_;
};

}  // namespace structjit::kernels
