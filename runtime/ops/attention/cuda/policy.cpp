#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

namespace structjit::ops::attention {
namespace {

constexpr std::int64_t kLargestTile = 128;

double real(std::int64_t count) { return static_cast<double>(count); }

std::int64_t widest(const AttentionProblem& bucket) {
  return std::max(bucket.head_dim, bucket.value_dim());
}

class WarpPolicy {
 public:
  WarpPolicy(const AttentionProblem& bucket, const Target& target, bool scheduled)
      : bucket_(bucket), target_(target), scheduled_(scheduled) {}

  std::vector<Config> candidates() {
    const bool tensor_cores = is_16_bit(bucket_.dtype()) && tier_of(target_) != Tier::portable;
    if (bucket_.backward) {
      if (tensor_cores) offer_mma_backward();
      offer_fma_backward();
    } else if (bucket_.batch_invariant) {
      offer_invariant(tensor_cores);
    } else {
      if (tensor_cores) offer_mma_forward();
      offer_fma_forward();
    }
    return configs_;
  }

 private:
  /// Fewer keys than this are not worth a second kernel to join their splits.
  static constexpr std::int64_t kLeastKeysToSplit = 512;

  /// The most rows that a tile of keys, or of queries, can fill.
  [[nodiscard]] std::int64_t key_rows() const {
    return bucket_.block() == 0 ? kLargestTile : bucket_.block();
  }
  [[nodiscard]] std::int64_t query_rows() const {
    return std::min(bucket_.group, kLargestTile) * std::min(bucket_.queries, key_rows());
  }

  /// Tiles of queries for each multiprocessor.
  [[nodiscard]] double load(std::int64_t rows) const {
    const double group_rows = real(bucket_.group) * real(bucket_.queries);
    return real(bucket_.batch) * real(bucket_.key_heads) * std::max(group_rows / real(rows), 1.0) /
           target_.multiprocessors;
  }

  /// Large tiles share more, unless they are too few or mostly outside a narrow window.
  [[nodiscard]] bool prefers_large_tiles() const {
    return load(kLargestTile) >= 2 && (bucket_.band != BandKind::window || bucket_.visible > 256);
  }

  /// Only float32 needs a step of 8, which its products take.
  [[nodiscard]] int least_step() const { return is_16_bit(bucket_.dtype()) ? 16 : 8; }

  /// Shrinks a shape to `rows`, and then to the shared memory.
  [[nodiscard]] WarpShape fit(WarpShape shape, std::int64_t rows) const {
    const auto halve_rows = [&] { (shape.strips > 1 ? shape.strips : shape.warps) /= 2; };
    while (shape.rows() > std::max<std::int64_t>(rows, 16)) halve_rows();
    // Latent values hold their keys' stage while the next is loaded.
    const int least_stages = bucket_.latent ? 2 : 1;
    shape.stages = std::max(shape.stages, least_stages);
    const int least_step = bucket_.batch_invariant ? shape.step : this->least_step();
    while (shape.shared_bytes(bucket_) > target_.shared_memory_limit) {
      const bool keeps_step = shape.step <= std::max(least_step, 32);
      if (shape.stages > 2 || (shape.stages > least_stages && keeps_step)) {
        --shape.stages;
      } else if (shape.rows() > 16 &&
                 (shape.step <= std::max(least_step, 16) || 2 * shape.step < shape.rows())) {
        halve_rows();
      } else if (shape.step > least_step) {
        shape.step /= 2;
      } else {
        fail(ErrorCode::invalid_argument, "a head dimension of ", bucket_.head_dim, " in ",
             bucket_.dtype(), " needs more shared memory than this GPU has");
      }
    }
    return shape;
  }

  void offer(Config config, std::initializer_list<std::pair<std::string_view, WarpShape>> shapes) {
    for (const auto& [prefix, shape] : shapes) shape.add_to(config, prefix);
    if (std::ranges::find(configs_, config) == configs_.end())
      configs_.push_back(std::move(config));
  }

  void offer_forward(const char* kernel, WarpShape wanted, int split) {
    const WarpShape shape = fit(wanted, query_rows());
    const bool splits =
        scheduled_ || (bucket_.keys_seen() >= kLeastKeysToSplit && load(shape.rows()) <= split);
    offer({kernel, {{"split", splits ? split : 0}}}, {{"", shape}});
  }

  void offer_backward(const char* kernel, WarpShape of_queries, WarpShape of_keys) {
    offer({kernel},
          {{"query_", fit(of_queries, std::max<std::int64_t>(
                                          query_rows(), std::min<std::int64_t>(key_rows(), 64)))},
           {"key_", fit(of_keys, key_rows())}});
  }

  void offer_few_rows(std::int64_t d) {
    const int slices = d >= 64 ? 2 : 1;
    if (bucket_.fp8) {
      // Widening takes many warps, so the steps are short and the splits many.
      offer_forward("mma", {2, 1, 32, 3, slices}, 16);
      offer_forward("mma", {2, 1, 32, 2}, 16);
      offer_forward("mma", {2, 1, 32, 3, slices}, 8);
      return;
    }
    // With few warps, it is many stages that keep memory busy. Small blocks of a mask, whose keys
    // come from the cache, rather need many warps.
    const WarpShape narrow = bucket_.queries <= 32 && d <= 128 ? WarpShape{2, 1, 64, 3, slices}
                                                               : WarpShape{2, 1, 32, 2, 1};
    // Sequences of unequal length balance better in more parts.
    const bool equal = bucket_.lengths == Lengths::equal;
    for (const int split : {equal ? 2 : scheduled_ ? 8 : 16, 4, equal ? 16 : 2})
      offer_forward("mma", narrow, split);
    // Smaller steps start sooner after their pages are looked up.
    if (bucket_.is_paged() && d <= 128) offer_forward("mma", {2, 1, 32, 4}, scheduled_ ? 12 : 3);
  }

  void offer_mma_forward() {
    const std::int64_t d = widest(bucket_);
    if (d > kLargestHeadDim) {
      offer_forward("mma", {4, 1, 32, 2, slices_of(192)}, 2);
      offer_forward("mma", {4, 1, 32, 5, slices_of(192)}, 1);
      return;
    }
    if (query_rows() <= 32) {
      offer_few_rows(d);
      return;
    }
    const WarpShape small{4, 1, 64, d <= 64 ? 2 : 1};
    const WarpShape large =
        d <= 128 ? WarpShape{4, 2, 64, d <= 64 ? 2 : 1} : WarpShape{8, 1, 64, 1};
    const bool large_first = prefers_large_tiles();
    offer_forward("mma", large_first ? large : small, 2);
    offer_forward("mma", large_first ? small : large, 2);
  }

  [[nodiscard]] int slices_of(int depth) const {
    return static_cast<int>(ceil_div(widest(bucket_), depth));
  }

  /// Beside a much narrower tensor, slices would mostly multiply its padding.
  [[nodiscard]] bool is_lopsided() const {
    return 4 * std::min(bucket_.head_dim, bucket_.value_dim()) <= widest(bucket_);
  }

  /// For float32, "mma" is 3xTF32. Only the data-centre GPUs run TF32 more than three times as
  /// fast.
  [[nodiscard]] std::vector<const char*> float_kernels(bool is_compute_bound) const {
    if (is_16_bit(bucket_.dtype()) || tier_of(target_) == Tier::portable || !is_compute_bound)
      return {"fma"};
    const std::string& name = target_.architecture;
    if (name == "sm_80" || name.starts_with("sm_90") || name.starts_with("sm_10"))
      return {"mma", "fma"};
    return {"fma"};
  }

  // Multiply-adds wait for shared memory, and two strips share what they read of it. Slices leave
  // a warp the registers for that.
  void offer_fma_forward() {
    const WarpShape shape =
        widest(bucket_) <= 64
            ? WarpShape{4, prefers_large_tiles() ? 2 : 1, 32, 1}
            : WarpShape{2, 2, 32, 1, is_lopsided() && widest(bucket_) <= 192 ? 2 : slices_of(64)};
    for (const char* kernel : float_kernels(query_rows() > 32))
      offer_forward(kernel, shape, query_rows() <= 32 ? 8 : 2);
  }

  /// The tier, the step and the slices decide the bits, so they follow from the type and the widths
  /// alone. A warp holds the sums twice: of its segment, and of those before.
  void offer_invariant(bool tensor_cores) {
    const std::int64_t d = widest(bucket_);
    const int step = (tensor_cores ? 64 : 32) / (d <= 128 ? 1 : d <= kLargestHeadDim ? 2 : 4);
    const auto offer_shape = [&](int warps, int stages, int split) {
      offer_forward(tensor_cores ? "mma" : "fma",
                    {d > kLargestHeadDim ? 1 : warps, 1, std::max(step, least_step()), stages,
                     slices_of(tensor_cores ? 128 : 64)},
                    split);
    };
    if (query_rows() <= 32) {
      offer_shape(2, 3, 8);
      offer_shape(2, 2, 8);
    } else {
      offer_shape(d <= 128 ? 4 : 2, 2, 2);
      offer_shape(d <= 128 ? 4 : 2, 1, 2);
    }
  }

  void offer_mma_backward() {
    const std::int64_t d = widest(bucket_);
    const WarpShape small{4, 1, d <= 64 ? 64 : 32, 2};
    const WarpShape large = d <= 64 ? WarpShape{4, 2, 32, 2} : WarpShape{8, 1, 32, 2};
    const WarpShape large_of_queries = d <= 128 ? WarpShape{4, 2, 32, 2} : large;
    if (prefers_large_tiles()) offer_backward("mma", large_of_queries, large);
    offer_backward("mma", small, small);
    offer_backward("mma", large_of_queries, large);
  }

  void offer_fma_backward() {
    const auto offer_fma = [&](WarpShape shape) {
      for (const char* kernel : float_kernels(true)) offer_backward(kernel, shape, shape);
    };
    // The backward never splits a tile's walk, so a small call needs small tiles.
    if (load(32) < 0.5) offer_fma({1, 1, 32, 2, slices_of(widest(bucket_) <= 64 ? 16 : 32)});
    if (widest(bucket_) > 64) {
      if (is_lopsided()) offer_fma({2, 1, 32, 1, slices_of(128)});
      if (widest(bucket_) > 128) {
        // Each slice reads the shares of all, so four beat more. Wide values leave room for one
        // strip.
        const int strips = bucket_.head_dim <= 192 && bucket_.value_dim() <= 128 ? 2 : 1;
        offer_fma({2 / strips, strips, 32, 1, 4});
      }
      offer_fma({1, 2, 32, 1, slices_of(32)});
    } else {
      if (load(kLargestTile) >= 2 && float_kernels(true).size() > 1) {
        // Two strips share the splitting of what they read.
        offer_backward("mma", {4, 2, 16, 2}, {4, 2, 16, 2});
      }
      offer_fma({load(64) < 2 ? 2 : 4, 1, 32, 2});
    }
  }

  const AttentionProblem& bucket_;
  const Target& target_;
  bool scheduled_;
  std::vector<Config> configs_;
};

class WarpgroupPolicy {
 public:
  WarpgroupPolicy(const AttentionProblem& bucket, const Target& target)
      : bucket_(bucket),
        target_(target),
        narrow_(widest(bucket) <= 64),
        wide_(bucket.backward ? key_pass_for(bucket) == WarpgroupPass::keys
                              : bucket.value_dim() > 128 || bucket.head_dim > 192) {}

  /// Warpgroups that share a tile share its keys, but blocks of one warpgroup fit a small call, or
  /// a narrow window, more closely. A block of a mask must hold a whole tile.
  std::vector<Config> candidates() {
    const bool shares = bucket_.block() != 64;
    const bool is_small = bucket_.keys_seen() < kLeastKeysToSplit
                              ? load(128) < 2
                              : bucket_.backward && load(128) < 0.5;
    // Two warpgroups of so wide a head have room only for half steps.
    const bool is_cramped = bucket_.backward && widest(bucket_) > 192;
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
    const bool splits = bucket_.is_paged() || (bucket_.keys_seen() >= kLeastKeysToSplit &&
                                               load(64 * warpgroups) <= blocks);
    Config config{"wgmma", {{"tickets", dynamic_scheduler()}, {"split", splits ? blocks : 0}}};
    add_shape(config, "", WarpgroupPass::forward, warpgroups, step, blocks);
    configs_.push_back(config);
  }

  void offer_repeatable(int warpgroups, int query_step, int query_blocks, int key_step,
                        int key_blocks) {
    Config config{"wgmma", {{"tickets", dynamic_scheduler()}}};
    add_shape(config, "query_", WarpgroupPass::queries, warpgroups, query_step, query_blocks);
    add_shape(config, "key_", key_pass_for(bucket_), warpgroups, key_step, key_blocks);
    if (wide_) {
      const int step = warpgroups == 2 && bucket_.value_dim() <= 128 ? 128 : key_step;
      add_shape(config, "value_", WarpgroupPass::values, warpgroups, step, key_blocks);
    }
    configs_.push_back(config);
  }

  void offer_summed(int step) {
    Config config{"wgmma_summed", {{"tickets", dynamic_scheduler()}}};
    add_shape(config, "key_", WarpgroupPass::all_gradients, 2, step, 1);
    // A warpgroup makes 64 rows of dQ.
    if (config["key_step"] >= 64) configs_.push_back(config);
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

/// There may be none.
std::vector<Config> warpgroup_candidates(const AttentionProblem& bucket, const Target& target) {
  const bool blocks_fill_a_group = bucket.block() == 0 || bucket.block() >= 64;
  // A box of TMA has eight lines at least.
  const bool suits_tma =
      !bucket.is_paged() || (bucket.page_run >= 8 && !bucket.fp8 && !bucket.latent);
  if (tier_of(target) != Tier::wgmma || !is_16_bit(bucket.dtype()) || !blocks_fill_a_group ||
      !suits_tma || bucket.batch_invariant)
    return {};
  return WarpgroupPolicy(bucket, target).candidates();
}

std::vector<Config> candidates_of_one_kernel(const AttentionProblem& bucket, const Target& target,
                                             bool scheduled) {
  // A few queries leave most of a warpgroup's rows empty, and the other tiers fill theirs with
  // heads.
  constexpr std::int64_t kLeastQueriesForWgmma = 64;
  std::vector<Config> configs = WarpPolicy(bucket, target, scheduled).candidates();
  if (bucket.queries >= kLeastQueriesForWgmma) {
    const std::vector<Config> wgmma_configs = warpgroup_candidates(bucket, target);
    // Short walks of a narrow head are over before the warpgroups' pipeline pays.
    const bool warps_first =
        widest(bucket) <= (bucket.backward ? 32 : 16) && bucket.keys_seen() <= 512;
    configs.insert(configs.begin() + (warps_first ? 1 : 0), wgmma_configs.begin(),
                   wgmma_configs.end());
  }
  return configs;
}

}  // namespace

std::vector<Config> cuda_candidates(const AttentionProblem& bucket, const Target& target) {
  if (!bucket.is_paged()) return candidates_of_one_kernel(bucket, target, false);
  AttentionProblem decodes = bucket;
  decodes.queries = 1;
  std::vector<Config> of_short = candidates_of_one_kernel(decodes, target, is_scheduled(bucket));
  if (!is_mixed(bucket)) return of_short;

  AttentionProblem prompts = bucket;
  prompts.batch = 1;
  const auto joined = [](Config config, const Config& with) {
    WarpShape::in(with, "").add_to(config, "short_");
    config.parameters["short_split"] = with["split"];
    return config;
  };
  const std::vector<Config> of_long = candidates_of_one_kernel(prompts, target, true);
  std::vector<Config> configs;
  configs.reserve(of_long.size() + 1);
  for (const Config& config : of_long)
    configs.push_back(joined(config, config.kernel == "fma" ? of_short.back() : of_short.front()));
  if (of_short.size() > 2) configs.insert(configs.begin() + 1, joined(of_long[0], of_short[1]));
  return configs;
}

}  // namespace structjit::ops::attention
