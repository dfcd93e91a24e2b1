#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "kit/gemm/arguments.hpp"
#include "runtime/kernel.hpp"
#include "runtime/ops/common/batched_gemm.hpp"
#include "runtime/ops/monarch/schema.hpp"

// The batched products that make up both passes.
//
// What lies between a Monarch matrix's factors, `middle`, is kept feature by feature. The
// permutation between them is then only a choice of strides. A product "by rows" has the batch on
// its left, and suits a result whose rows are contiguous. One "by features" is its transpose.
namespace structjit::ops::monarch {

/// What is known of a batched product before the call. One of its extents is the batch.
struct ProductShape {
  static constexpr std::int64_t kBatch = std::int64_t{1} << 40;

  /// Which axis of a side is expected to be contiguous.
  enum Along : bool { extent, depth };

  std::int64_t rows;
  Along left;
  std::int64_t columns;
  Along right;
  std::int64_t terms;
  int series = 1;  ///< See kernels::ProductJob.
};

/// Adds a kernel to a Plan, and returns its position.
using AddKernel = std::function<std::size_t(KernelInstance)>;

struct ProductShapes {
  /// `transposes` says that the gradient of a Monarch matrix's result lies feature by feature.
  ProductShapes(const BlockProblem& bucket, bool transposes);

  ProductShape first_by_rows;
  ProductShape first_by_features;
  ProductShape second_by_rows;
  ProductShape second_by_features;
  ProductShape of_second;
  ProductShape of_middle;
  ProductShape of_first;
  ProductShape of_x;
};

/// The operands of those products in one call.
struct Products {
  using Matrix = kernels::Matrix;
  using Product = kernels::GemmArguments;

  const BlockProblem& bucket;
  const BlockCall& call;

  /// All of a block-diagonal matrix's forward pass.
  [[nodiscard]] Product first_by_rows() const;
  [[nodiscard]] Product first_by_features(const Matrix& middle) const;
  [[nodiscard]] Product second_by_rows(const Matrix& middle, const Matrix& y) const;
  [[nodiscard]] Product second_by_features(const Matrix& middle, const Matrix& y) const;
  [[nodiscard]] Product of_middle(const Matrix& grad_y, const Matrix& grad_middle) const;

  // These are absent if the call does not want their gradient. `gradient` is that of the first
  // factor's result.
  [[nodiscard]] std::optional<Product> of_second(const Matrix& grad_y, const Matrix& middle) const;
  [[nodiscard]] std::optional<Product> of_first(const Matrix& gradient) const;
  [[nodiscard]] std::optional<Product> of_x(const Matrix& gradient) const;
};

}  // namespace structjit::ops::monarch
