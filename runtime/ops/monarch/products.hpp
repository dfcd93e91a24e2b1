#pragma once

#include <optional>

#include "monarch/arguments.hpp"
#include "runtime/ops/monarch/product_shape.hpp"
#include "runtime/ops/monarch/schema.hpp"

// The batched products that make up both passes.
//
// What lies between a Monarch matrix's factors, `middle`, is kept feature by feature. The
// permutation between them is then only a choice of strides. A product "by rows" has the batch on
// its left, and suits a result whose rows are contiguous. One "by features" is its transpose.
namespace structjit::ops::monarch {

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
  using Product = kernels::ProductArguments;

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
