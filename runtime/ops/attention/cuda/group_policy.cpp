#include <algorithm>

#include "runtime/core/arithmetic.hpp"
#include "runtime/core/text.hpp"
#include "runtime/ops/attention/cuda/group_tier.hpp"

namespace structjit::sparse_attention {
namespace {

/// Past this, a group has no room for the gradients of both keys and values.
constexpr int kWidestBackward = 128;

class GroupPolicy {
 public:
  GroupPolicy(const AttentionProblem& bucket, const Target& target)
      : bucket_(bucket),
        target_(target),
        narrow_(bucket.head_dim <= 64),
        most_groups_(bucket.block() == 64 ? 1 : 2) {}

  std::vector<Config> candidates() {
    if (!bucket_.backward) {
      offer_forward();
    } else if (bucket_.head_dim <= kWidestBackward) {
      offer_backward();
    }
    return configs_;
  }

 private:
  void add_shape(Config& config, std::string_view prefix, GroupPass pass, int groups, int step,
                 int blocks) const {
    GroupShape shape{groups, step, 2, 4, blocks};
    while (shape.shared_bytes(bucket_, pass) >
           (target_.shared_memory_limit + 1024) / blocks - 1024) {
      --(shape.stages > 2 || shape.tile_stages == 1 ? shape.stages : shape.tile_stages);
    }
    config.parameters.insert({{concat(prefix, "groups"), shape.groups},
                              {concat(prefix, "step"), shape.step},
                              {concat(prefix, "tile_stages"), shape.tile_stages},
                              {concat(prefix, "stages"), shape.stages},
                              {concat(prefix, "feeder"), groups == 1   ? 0
                                                         : groups == 2 ? 40
                                                                       : 32},
                              {concat(prefix, "turns"), pass == GroupPass::forward},
                              {concat(prefix, "early"), 0},
                              {concat(prefix, "blocks"), shape.blocks}});
  }

  void offer_forward() {
    const auto offer = [&](int groups, int step, int blocks) {
      Config config{"wgmma",
                    {{"tickets", 1},
                     {"split", bucket_.keys >= 1024 && bucket_.batch * bucket_.key_heads < 8}}};
      add_shape(config, "", GroupPass::forward, groups, step, blocks);
      configs_.push_back(config);
    };
    if (narrow_ && bucket_.block() == 0) offer(3, 128, 1);
    if (most_groups_ == 2) offer(2, bucket_.head_dim <= 128 ? 128 : 64, 1);
    offer(1, narrow_ ? 128 : 64, bucket_.head_dim <= 128 ? 2 : 1);
  }

  void offer_backward() {
    const int step = narrow_ && most_groups_ == 2 ? 128 : 64;
    const int blocks = narrow_ && most_groups_ == 1 ? 2 : 1;
    Config summed{"wgmma_summed", {{"tickets", 1}}};
    add_shape(summed, "key_", GroupPass::keys_and_queries, most_groups_, step, blocks);
    if (!bucket_.repeatable) configs_.push_back(summed);
    Config repeatable{"wgmma", {{"tickets", 1}}};
    add_shape(repeatable, "key_", GroupPass::keys, most_groups_, step, blocks);
    add_shape(repeatable, "query_", GroupPass::queries, most_groups_, step, blocks);
    configs_.push_back(repeatable);
  }

  const AttentionProblem& bucket_;
  const Target& target_;
  bool narrow_;
  int most_groups_;
  std::vector<Config> configs_;
};

}  // namespace

std::vector<Config> group_candidates(const AttentionProblem& bucket, const Target& target) {
  const bool blocks_fill_a_group = bucket.block() == 0 || bucket.block() >= 64;
  if (tier_of(target) != Tier::wgmma || !is_16_bit(bucket.dtype()) || !blocks_fill_a_group)
    return {};
  return GroupPolicy(bucket, target).candidates();
}

}  // namespace structjit::sparse_attention
