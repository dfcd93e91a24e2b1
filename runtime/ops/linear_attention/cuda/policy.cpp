#include <algorithm>

#include "runtime/ops/linear_attention/cuda/plan.hpp"

namespace structjit::ops::linear_attention::cuda {
namespace {

using kernels::linear_attention::GradientMemory;
using kernels::linear_attention::kValueSlice;
using kernels::linear_attention::ScanMemory;

/// The maps cost up to as much again as the scan, so fewer segments gain too little.
constexpr std::int64_t kFewestSegments = 3;
/// They are chained one after another.
constexpr std::int64_t kMostSegments = 32;
constexpr std::int64_t kShortestSegment = 512;
constexpr int kLongestChunk = 64;

int stages_that_fit(const auto& memory, int most, const Target& target) {
  return std::min(most, (target.shared_memory_limit - memory.other_bytes) / memory.stage_bytes);
}

}  // namespace

Shape shape_of(const ChunkProblem& bucket, Tier tier, int chunk) {
  return {.element_bytes = size_of(bucket.dtype()),
          .chunk = chunk,
          .keys = static_cast<int>(bucket.key_dim <= 32 ? 32 : round_up(bucket.key_dim, 64)),
          .delta = bucket.delta ? 1 : 0,
          .channel_decay = bucket.decay == Decay::channel ? 1 : 0,
          .tensor_cores = tier != Tier::portable ? 1 : 0,
          .wgmma = tier == Tier::wgmma ? 1 : 0};
}

std::int64_t segment_length(const Arguments& arguments) {
  const channelwise::Sequences& all = arguments.sequences;
  const std::int64_t blocks =
      all.rows * arguments.heads * ceil_div(arguments.value_width, kValueSlice);
  std::int64_t segments = kBlocksAtOnce / std::max<std::int64_t>(blocks, 1);
  // A varlen batch of enough sequences needs only its long ones cut.
  if (all.offsets != nullptr && all.count * kFewestSegments > segments) segments /= 2;
  segments = std::clamp<std::int64_t>(segments, 1, kMostSegments);
  return std::max(kShortestSegment, round_up(ceil_div(all.length, segments), kLongestChunk));
}

bool splits_time(const Arguments& arguments) {
  return ceil_div(arguments.sequences.length, segment_length(arguments)) >= kFewestSegments;
}

// The candidates differ only in their stages, so tuning changes no bit of a result.
std::vector<Config> candidates(const ChunkProblem& bucket, const Target& target) {
  const bool is_wide = bucket.dtype() == DType::f32;
  const Tier tier = is_wide ? std::min(tier_of(target), Tier::mma) : tier_of(target);
  // A second stage of float32 tiles would take the room of the blocks that hide each other's waits.
  const int gradient_stages = is_wide ? 1 : 2;
  const auto config = [&](int chunk, int stages) {
    const Shape shape = shape_of(bucket, tier, chunk);
    Config own{std::string(kTierNames.at(static_cast<std::size_t>(tier))),
               {{"chunk", chunk},
                {"stages", stages_that_fit(ScanMemory(shape, false, true), stages, target)}}};
    if (bucket.backward)
      own.parameters["gradient_stages"] =
          stages_that_fit(GradientMemory(shape), gradient_stages, target);
    return own;
  };
  // Without 16-bit tensor cores, products over pairs of steps are too dear for long chunks.
  int chunk = is_wide || tier == Tier::portable ? kLongestChunk / 2 : kLongestChunk;
  while (chunk > kShortestChunk &&
         std::ranges::any_of(config(chunk, 1).parameters,
                             [](const auto& own) { return own.second == 0; }))
    chunk /= 2;
  if (is_wide && bucket.length <= kShortestChunk) chunk = kShortestChunk;

  std::vector<Config> configs{config(chunk, 2)};
  if (const Config deeper = config(chunk, 3); deeper != configs.front()) {
    // A third stage costs the room for a second block, which few heads would leave empty.
    const bool is_few = !bucket.split && bucket.heads * ceil_div(bucket.value_dim, kValueSlice) <=
                                             target.multiprocessors;
    configs.insert(is_few ? configs.begin() : configs.end(), deeper);
  }
  return configs;
}

}  // namespace structjit::ops::linear_attention::cuda
