#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/monarch/cuda/strided_tiling.hpp"

namespace structjit::ops::monarch {

/// A few independent batched products in one launch, so that together they fill the GPU.
class StridedProducts {
 public:
  /// Those with the longest jobs should come first.
  StridedProducts(std::initializer_list<ProductShape> shapes, const BlockProblem& bucket,
                  const Config& config, const Target& target, const AddKernel& add);

  /// One for each shape. Any may be left out.
  void issue(Launcher& launcher,
             std::initializer_list<std::optional<kernels::ProductArguments>> products) const;

 private:
  [[nodiscard]] kernels::Matrices straightened(Launcher& launcher, const kernels::Matrices& side,
                                               const kernels::StridedSide& wanted) const;

  DType dtype_;
  std::vector<StridedTiling> tilings_;
  std::size_t kernel_ = 0;
  Staging staging_;
  StridedSum sum_;
};

}  // namespace structjit::ops::monarch
