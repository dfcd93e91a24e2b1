#pragma once

#include "linear_attention/cuda/arguments.hpp"
#include "runtime/ops/linear_attention/schema.hpp"

namespace structjit::ops::linear_attention::cuda {

using kernels::linear_attention::Shape;

/// A Config's kernel is the name of its tier.
inline constexpr std::array<std::string_view, 3> kTierNames{"portable", "mma", "wgmma"};

/// The blocks that an H100 runs at once. It is the same for every GPU, so that the bits are.
inline constexpr std::int64_t kBlocksAtOnce = 264;

Shape shape_of(const ChunkProblem& bucket, Tier tier, int chunk);

/// The steps in each segment, if time is split.
std::int64_t segment_length(const Arguments& arguments);

/// Of a ScanMemory or a GradientMemory.
int shared_bytes(const auto& memory, int stages) {
  return stages * memory.stage_bytes + memory.other_bytes;
}

}  // namespace structjit::ops::linear_attention::cuda
