#pragma once

#include <vector>

#include "monarch/cuda/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/kernel.hpp"
#include "runtime/ops/monarch/schema.hpp"

// Which TileProgram runs on which tensors, under the Configs "fused" and "sliced".
namespace structjit::ops::monarch {

inline kernels::FactorShape first_factor(const BlockProblem& bucket) {
  return {static_cast<int>(bucket.blocks), static_cast<int>(bucket.inputs),
          static_cast<int>(bucket.outputs), 0};
}

inline kernels::FactorShape second_factor(const BlockProblem& bucket) {
  return {static_cast<int>(bucket.second_blocks), static_cast<int>(bucket.second_inputs()),
          static_cast<int>(bucket.second_outputs), 1};
}

/// `middle` is scratch, for the first factor's result and then for that result's gradient.
enum class Tensor { none, x, y, middle, grad_x };
enum class Weights { none, first, second, first_transposed, second_transposed };

struct TilePass {
  /// See kernels::SlicedRows.
  struct Access {
    Tensor tensor = Tensor::none;
    int slice_stride = 0;
    int pitch = 0;
  };

  kernels::TileProgram program{};
  int slices = 1;
  Access main{};
  Access other{};
  Access result{};
  Weights before = Weights::none;
  Weights summed = Weights::none;
  Weights after = Weights::none;
};

/// Empty if the Config cannot serve such blocks on this GPU.
std::vector<TilePass> tile_passes(const BlockProblem& bucket, const Config& config,
                                  const Target& target);

}  // namespace structjit::ops::monarch
