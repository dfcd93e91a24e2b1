#pragma once

#include <cstdint>

#include <structjit/spmm.hpp>

#include "block_sparse/arguments.hpp"
#include "runtime/core/dtype.hpp"

namespace structjit::block_sparse {

/// The types of a sparse matrix, in the order of their names in a Problem.
enum class Precision { f32, f16, bf16 };

constexpr DType dtype_for(Precision precision) {
  if (precision == Precision::f32) return DType::f32;
  return precision == Precision::f16 ? DType::f16 : DType::bf16;
}

/// Unless `unaligned`, the values start on 16 bytes, and so does every line of the dense operands.
/// A line is a row, or a column if `column_major`. It is contiguous, and a whole number of 16 bytes
/// long. If `unaligned`, any strides may come, and `column_major` describes the first dense input.
/// The counts describe op(A), and only guide tuning.
struct SpmmProblem {
  Precision precision;
  std::int64_t tile;
  bool transposed;
  bool scattered;  ///< It takes the row route, as a tile size of 1 always does.
  bool vector;     ///< There is one dense column. Unless `unaligned`, b and c are contiguous.
  bool column_major;
  bool unaligned;
  kernels::BiasAxis bias;
  kernels::Nonlinearity activation;
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t dense_columns;
  std::int64_t tiles;
  std::int64_t longest_row;  ///< In tiles.
  std::int64_t fill;         ///< The mean number of non-zeros in a tile.

  [[nodiscard]] DType dtype() const { return dtype_for(precision); }
  [[nodiscard]] bool takes_rows() const { return scattered || tile == 1; }
};

/// The fields mean what they do above.
struct SampledProblem {
  Precision precision;
  std::int64_t tile;
  bool column_major;
  bool unaligned;
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t dense_columns;
  std::int64_t tiles;

  [[nodiscard]] DType dtype() const { return dtype_for(precision); }
};

/// What a Plan of spmm gets.
struct SpmmOperands {
  kernels::SpmmArguments arguments;  ///< With whole rows, and no partial results.
  kernels::Runs split_runs;
  detail::PatternSummary::Side side;
  std::int64_t piece_length;
  std::int64_t tiles;
  std::int64_t nonzeros;
  StreamK stream_k;
  kernels::PatternCheck check{};
};

struct SampledOperands {
  kernels::SampledArguments arguments;
  kernels::PatternCheck check{};
};

}  // namespace structjit::block_sparse
