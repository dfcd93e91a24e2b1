#pragma once

#include "kit/epilogue/user_epilogue.hpp"

// An epilogue on the CPU, in a loop along one row that the compiler can vectorise.
namespace structjit::kernels {

/// Strides and clamped indices would make each read a gather. This leaves both out of the reads at
/// the result's own column, so the tensors in `kColumnReads` must be contiguous and long enough.
template <class Config, class Real>
struct RowContext : user::Context<Real> {
  using Plain = user::Context<Real>;

  int column;

  template <class Element, int kRank>
  struct Tensor : Plain::template Tensor<Element, kRank, false> {
    using Strided = typename Plain::template Tensor<Element, kRank, false>;

    int column;
    bool is_dense;

    template <class... Indices>
    [[gnu::always_inline]] auto operator()(Indices... indices) const {
      if constexpr (kRank > 0 && sizeof...(Indices) == kRank && (kSame<Indices, int> && ...)) {
        const CapturedTensor& all = this->own;
        const int at[]{indices...};
        const bool is_own_column = at[kRank - 1] == column;
        if (__builtin_constant_p(is_own_column) && is_own_column && is_dense) {
          const char* line = all.data;
          for (int axis = 0; axis + 1 < kRank; ++axis)
            line += Plain::clamp_index(at[axis], all.extents[axis]) * all.strides[axis];
          return Strided::read(line + i64{column} * sizeof(Element));
        }
      }
      return Strided::operator()(indices...);
    }

    template <class Index>
    [[gnu::always_inline]] auto operator[](Index index) const {
      return (*this)(index);
    }
  };

  template <class Element, int kRank, bool kHasGradient>
  Tensor<Element, kRank> tensor(int number) {
    return {Plain::template tensor<Element, kRank, false>(number), column,
            Config::kColumnReads.rank(number) > 0};
  }
};

/// Rewrites the `count` results from column `first` on. It leaves padding as it is.
template <class Config, class Real>
[[gnu::noinline]] void apply_epilogue_along_row(const EpilogueArguments& __restrict own,
                                                Real* __restrict values, i64 count, i64 row,
                                                i64 first) {
  const int columns = own.last_column + 1;
  if (row > own.last_row || first >= columns) return;
  const int end = smallest<i64>(first + count, columns);
  bool is_dense = true;
#pragma unroll
  for (int number = 0; number < kMostCapturedTensors; ++number) {
    const CapturedTensor& tensor = own.captures.tensors[number];
    const int last = Config::kColumnReads.rank(number) - 1;
    is_dense &= last < 0 || (tensor.extents[last] >= columns &&
                             tensor.strides[last] == Config::kColumnReads.element_bytes(number));
    // Most kernels go down a narrow strip, which the processor does not foresee.
    constexpr int kRowsAhead = 4;
    if (last == 1) {
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<u64>(tensor.data) +
                                                       (row + kRowsAhead) * tensor.strides[0] +
                                                       first * tensor.strides[1]));
    }
  }
  const auto rewrite = [&](const auto& context_at) __attribute__((always_inline)) {
#pragma clang loop interleave_count(1)
    for (int column = first; column < end; ++column, ++values) {
      auto context = context_at(column);
      *values =
          Config::Epilogue::template call<Real>(context, *values, static_cast<int>(row), column);
    }
  };
  if (is_dense) {
    rewrite([&](int column) { return RowContext<Config, Real>{{own.captures}, column}; });
  } else {
    rewrite([&](int /*column*/) { return user::Context<Real>{own.captures}; });
  }
}

}  // namespace structjit::kernels
