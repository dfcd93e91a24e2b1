#pragma once

#include "block_sparse/epilogue.hpp"
#include "kit/epilogue/store_accumulator.hpp"

namespace structjit::kernels {

/// The epilogue of SpMM over whole tiles. If `kFlipped`, the fragments hold the result's transpose.
template <class Config, bool kFlipped = false>
class SpmmStore {
  using Data = typename Config::Data;
  using Product = ArgumentsOf<Config, SlabbedSpmm>;
  static constexpr int kTile = Config::kTile;

 public:
  /// The fragment starts at (`row`, `column`) of the result of the run with this `index`.
  template <int kWidth>
  static void write(const Product& product, const AccFragment<kWidth>& acc, int index,
                    int block_row, int row, int column) {
    const SpmmArguments& spmm = product.spmm;
    if (index < spmm.runs.piece_count) {
      write_packed<float, false>(acc, spmm.partials, index * kTile + row, column);
      return;
    }
    row += block_row * kTile;
    constexpr int kAtOnce = smallest(kWidth, 32);
#pragma unroll
    for (int first = 0; first < kWidth; first += kAtOnce) {
      const int top = row + (kFlipped ? first : 0);
      const int left = column + (kFlipped ? 0 : first);
      if (is_past_epilogue<Config>(product, top, left)) continue;
      AccFragment<kAtOnce> part = acc.template columns_from<kAtOnce>(first);
#pragma unroll
      for (int i = 0; i < part.kCount; ++i) {
        const int down = top + (kFlipped ? part.column_of(i) : part.row_of(i));
        const int across = left + (kFlipped ? part.row_of(i) : part.column_of(i));
        const float value = finish<Config>(part.at[i], spmm.bias, down, across);
        part.at[i] = apply_epilogue<Config>(product, value, down, across);
      }
      if constexpr (Config::kStoresSingly) {
        static_assert(!kFlipped);
        write_singly(part, spmm.c, top, left);
      } else {
        write_packed<Data, Config::kColumnMajor>(part, spmm.c, top, left);
      }
    }
  }

 private:
  template <class T, bool kColumnMajor, int kWidth>
  static void write_packed(const AccFragment<kWidth>& fragment, const Matrix& to, int top,
                           int left) {
    if constexpr (kFlipped) {
      store_accumulator<T, !kColumnMajor>(fragment, to.transposed(), left, top);
    } else {
      store_accumulator<T, kColumnMajor>(fragment, to, top, left);
    }
  }

  /// For a matrix of any strides and alignment.
  template <int kWidth>
  static void write_singly(const AccFragment<kWidth>& fragment, const Matrix& to, int top,
                           int left) {
#pragma unroll
    for (int i = 0; i < fragment.kCount; ++i) {
      const int row = top + fragment.row_of(i);
      const int column = left + fragment.column_of(i);
      if (row >= static_cast<int>(to.rows) || column >= static_cast<int>(to.columns)) continue;
      static_cast<Data*>(to.data)[row * to.row_stride + column * to.column_stride] =
          narrow<Data>(fragment.at[i]);
    }
  }
};

}  // namespace structjit::kernels
