#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "runtime/ops/attention/cuda/warpgroup_tier.hpp"

namespace structjit::ops::attention {
namespace {

double real(std::int64_t count) { return static_cast<double>(count); }

class WarpgroupPolicy {
 public:
  WarpgroupPolicy(const AttentionProblem& bucket, const Target& target)
      : bucket_(bucket),
        target_(target),
        narrow_(bucket.head_dim <= 64),
        wide_(bucket.head_dim > kWidestForBothGradients) {}

  /// Warpgroups that share a tile share its keys, but blocks of one warpgroup fit a small call, or
  /// a narrow window, more closely. A block of a mask must hold a whole tile.
  std::vector<Config> candidates() {
    const bool shares = bucket_.block() != 64;
    const bool is_small = bucket_.keys_seen() < kLeastKeysToSplit
                              ? load(128) < 2
                              : bucket_.backward && load(128) < 0.5;
    // Two warpgroups of so wide a head have room only for half steps.
    const bool is_cramped = bucket_.backward && bucket_.head_dim > 192;
    const bool alone_first = !shares || is_small || is_cramped ||
                             (bucket_.band == BandKind::window && bucket_.visible <= 128);
    if (alone_first) offer_alone();
    if (shares) offer_sharing();
    if (!alone_first) offer_alone();
    return configs_;
  }

 private:
  static constexpr std::int64_t kLeastKeysToSplit = 1024;

  /// Tiles of queries for each multiprocessor.
  [[nodiscard]] double load(int rows) const {
    return real(bucket_.batch) * real(bucket_.key_heads) * real(bucket_.group) *
           std::ceil(real(bucket_.queries) / rows) / target_.multiprocessors;
  }

  /// Clearing the counter takes about as long as six products of 64 queries by 64 keys.
  [[nodiscard]] int dynamic_scheduler() const {
    const bool is_uneven = bucket_.band == BandKind::causal || bucket_.lengths != Lengths::equal;
    return load(64) * real(bucket_.keys_seen()) / 64 > (is_uneven ? 64 : 256) ? 1 : 0;
  }

  /// Takes the most stages that fit.
  void add_shape(Config& config, std::string_view prefix, WarpgroupPass pass, int warpgroups,
                 int step, int blocks) const {
    constexpr int kReservedForBlock = 1024;
    const int room = (target_.shared_memory_limit + kReservedForBlock) / blocks - kReservedForBlock;
    WarpgroupShape shape{warpgroups, step, pass == WarpgroupPass::all_gradients ? 1 : 2, 4, blocks};
    while (shape.shared_bytes(bucket_, pass) > room) {
      if (shape.stages > 2) {
        --shape.stages;
      } else if (shape.tile_stages > 1) {
        shape = {warpgroups, shape.step, 1, 4, blocks};
      } else {
        shape = {warpgroups, shape.step / 2, 1, 4, blocks};
      }
    }
    config.parameters.insert({{concat(prefix, "groups"), shape.warpgroups},
                              {concat(prefix, "step"), shape.step},
                              {concat(prefix, "tile_stages"), shape.tile_stages},
                              {concat(prefix, "stages"), shape.stages},
                              {concat(prefix, "blocks"), shape.blocks}});
  }

  void offer_forward(int warpgroups, int step, int blocks) {
    const bool splits = bucket_.keys_seen() >= kLeastKeysToSplit && load(64 * warpgroups) <= blocks;
    Config config{"wgmma", {{"tickets", dynamic_scheduler()}, {"split", splits ? blocks : 0}}};
    add_shape(config, "", WarpgroupPass::forward, warpgroups, step, blocks);
    configs_.push_back(config);
  }

  void offer_repeatable(int warpgroups, int query_step, int query_blocks, int key_step,
                        int key_blocks) {
    Config config{"wgmma", {{"tickets", dynamic_scheduler()}}};
    add_shape(config, "query_", WarpgroupPass::queries, warpgroups, query_step, query_blocks);
    add_shape(config, "key_", key_pass_for(bucket_), warpgroups, key_step, key_blocks);
    if (wide_) add_shape(config, "value_", WarpgroupPass::values, warpgroups, key_step, key_blocks);
    configs_.push_back(config);
  }

  void offer_summed(int step) {
    Config config{"wgmma_summed", {{"tickets", dynamic_scheduler()}}};
    add_shape(config, "key_", WarpgroupPass::all_gradients, 2, step, 1);
    configs_.push_back(config);
  }

  void offer_alone() {
    if (!bucket_.backward) {
      offer_forward(1, 64, narrow_ ? 3 : wide_ ? 1 : 2);
    } else {
      offer_repeatable(1, 64, narrow_ ? 3 : wide_ ? 1 : 2, 64, narrow_ ? 2 : 1);
    }
  }

  void offer_sharing() {
    if (!bucket_.backward) {
      // A narrow head leaves registers for a third warpgroup, which hides more of the softmax.
      if (narrow_ && bucket_.block() == 0 && bucket_.queries >= 2048) offer_forward(3, 128, 1);
      offer_forward(2, wide_ ? 64 : 128, 1);
      return;
    }
    const int key_step = narrow_ ? 128 : 64;
    const bool may_sum = !bucket_.repeatable && !wide_;
    // Clearing and rounding the sums costs what a few hundred keys save.
    const bool sum_first = bucket_.keys_seen() >= 1024;
    if (may_sum && sum_first) offer_summed(key_step);
    offer_repeatable(2, wide_ ? 64 : 128, 1, key_step, 1);
    if (may_sum && !sum_first) offer_summed(key_step);
  }

  const AttentionProblem& bucket_;
  const Target& target_;
  bool narrow_;
  bool wide_;
  std::vector<Config> configs_;
};

}  // namespace

std::vector<Config> warpgroup_candidates(const AttentionProblem& bucket, const Target& target) {
  const bool blocks_fill_a_group = bucket.block() == 0 || bucket.block() >= 64;
  if (tier_of(target) != Tier::wgmma || !is_16_bit(bucket.dtype()) || !blocks_fill_a_group)
    return {};
  return WarpgroupPolicy(bucket, target).candidates();
}

}  // namespace structjit::ops::attention
