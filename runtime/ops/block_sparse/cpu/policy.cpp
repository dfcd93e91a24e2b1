#include <algorithm>

#include "runtime/ops/block_sparse/schema.hpp"

// The Configs of the CPU kernels. A panel is `vectors` vectors of `lanes` floats wide. Registers
// hold the sums of `rows` of its rows, while `depth` steps of the inner axis are taken. `panels` of
// them are packed at a time, unless each thread has its own, and `bypass` stores past the cache. No
// Config depends on the pattern, so a new one costs no compile.
namespace structjit::ops::block_sparse {
namespace {

int lanes_of(const Target& target) { return target.vector_bytes / size_of(DType::f32); }

int at_most(int limit, std::int64_t count) {
  return static_cast<int>(std::clamp<std::int64_t>(count, 1, limit));
}

void offer(std::vector<Config>& configs, const Config& config) {
  if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
}

}  // namespace

std::vector<Config> cpu_candidates(const SpmmProblem& bucket, const Target& target) {
  if (bucket.vector && bucket.tile > 1) return {{"vector", {{"lanes", lanes_of(target)}}}};

  const int lanes = at_most(lanes_of(target), bucket.dense_columns);
  const int sums = vector_registers_of(target) / 2;
  const auto vectors_up_to = [&](int limit) {
    return at_most(limit, bucket.dense_columns / lanes);
  };
  std::vector<Config> configs;
  if (bucket.takes_rows()) {
    for (const int vectors : {vectors_up_to(8), vectors_up_to(4)}) {
      offer(configs, {"rows", {{"lanes", lanes}, {"vectors", vectors}, {"panels", 8}}});
    }
    return configs;
  }
  // Each batch of panels costs two launches, and a visit to every page of both dense matrices.
  constexpr int kColumnsAtOnce = 512;
  const auto tiles = [&](int vectors, bool bypass) {
    offer(configs, {"tiles",
                    {{"lanes", lanes},
                     {"vectors", vectors},
                     {"rows", std::min(sums / vectors, 8)},
                     {"depth", 128},
                     {"panels", std::min(kColumnsAtOnce / (lanes * vectors), 16)},
                     {"bypass", bypass}}});
  };
  // Such a result would leave the L2 cache anyway, and push the panels out on its way.
  constexpr std::int64_t kBypassBytes = 4 << 20;
  const bool large = bucket.rows >= kBypassBytes / size_of(bucket.dtype()) / bucket.dense_columns;
  tiles(vectors_up_to(sums / 4), large);
  tiles(vectors_up_to(large ? sums / 4 : sums / 8), false);
  return configs;
}

std::vector<Config> cpu_candidates(const SampledProblem& bucket, const Target& target) {
  const int lanes = lanes_of(target);
  if (bucket.tile == 1) return {{"dots", {{"lanes", at_most(lanes, bucket.dense_columns)}}}};

  const int sums = vector_registers_of(target) / 2;
  std::vector<Config> configs;
  for (const int limit : {sums / 4, sums / 8}) {
    const int vectors = at_most(limit, bucket.tile / lanes);
    offer(configs,
          {"tiles",
           {{"lanes", lanes}, {"vectors", vectors}, {"rows", sums / vectors}, {"depth", 64}}});
  }
  return configs;
}

}  // namespace structjit::ops::block_sparse
