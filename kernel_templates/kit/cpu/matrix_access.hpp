#pragma once

#include "kit/arguments.hpp"
#include "kit/cpu/access.hpp"

// Moves vectors to and from the lines of matrices with any strides and extents.
namespace structjit::kernels {

template <class T>
T* element_at(const Matrix& matrix, i64 row, i64 column) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + column * matrix.column_stride;
}

template <class T>
Matrix part_of(const Matrix& matrix, i64 top, i64 most_rows, i64 left, i64 most_columns) {
  return {element_at<T>(matrix, top, left), smallest(matrix.rows - top, most_rows),
          smallest(matrix.columns - left, most_columns), matrix.row_stride, matrix.column_stride};
}

template <class T>
using Word = Conditional<kIs16Bit<T>, u16, RealOf<T>>;

/// Calls `use(i, is_within)` for each Word of N elements, of which `count` are within a line. The
/// loop becomes masked loads or stores.
template <int N, class T, class Use>
[[gnu::always_inline]] void for_each_word(i64 count, const Use& use) {
  constexpr int kWords = sizeof(T) / sizeof(Word<T>);
  const int end = static_cast<int>(largest<i64>(count, 0)) * kWords;
#pragma nounroll
  for (int i = 0; i < N * kWords; ++i) use(i, i < end);
}

/// `count` strided elements, and then zeros.
template <int N, class T>
[[gnu::always_inline]] Lanes<T, N> gather(const T* first, i64 stride, i64 count) {
  if (stride == 1 && count >= N) return load_lanes<N>(first);
  alignas(kCacheLineBytes) T staged[N];
  if (stride == 1) {
    for_each_word<N, T>(count, [&](int i, bool is_within) {
      reinterpret_cast<Word<T>*>(staged)[i] =
          is_within ? reinterpret_cast<const Word<T>*>(first)[i] : 0;
    });
  } else {
    stage(staged, 1, N, first, stride, count, T{});
  }
  return load_lanes<N>(staged);
}

template <int N, class T>
[[gnu::always_inline]] void scatter(T* first, i64 stride, int count, Lanes<T, N> value) {
  if (stride == 1 && count >= N) return store_lanes<N>(first, value);
  alignas(kCacheLineBytes) T staged[N];
  store_lanes<N>(staged, value);
  if (stride != 1) return unstage(staged, 1, first, stride, smallest(count, N));
  for_each_word<N, T>(count, [&](int i, bool is_within) {
    if (is_within)
      reinterpret_cast<Word<T>*>(first)[i] = reinterpret_cast<const Word<T>*>(staged)[i];
  });
}

/// Asks for a matrix's memory, a few lines of it at a time.
template <class T>
class Prefetcher {
 public:
  explicit Prefetcher(const Matrix& matrix)
      : rest_(matrix.column_stride == 1 ? matrix : matrix.transposed()) {
    if (rest_.column_stride != 1) rest_.rows = 0;
  }

  void ask(int lines) {
    for (; lines > 0 && rest_.rows > 0; --lines, --rest_.rows) {
      for (i64 i = 0; i < rest_.columns; i += kCacheLineBytes / sizeof(T))
        __builtin_prefetch(element_at<T>(rest_, 0, i), 0, 2);
      rest_.data = element_at<T>(rest_, 1, 0);
    }
  }

 private:
  Matrix rest_;
};

}  // namespace structjit::kernels
