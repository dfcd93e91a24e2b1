#include "runtime/ops/attention/plan.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "attention/cpu/bias_locks.hpp"
#include "core/arithmetic.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;
using kernels::kMaxTokens;
using kernels::kSegmentKeys;
using kernels::TileOrder;

class CpuPlan : public AttentionPlan {
 protected:
  CpuPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : AttentionPlan(bucket, target),
        lanes_(target.vector_bytes / size_of(DType::f32)),
        registers_(target.vector_bytes == 64 || target.triple.starts_with("aarch64") ? 32 : 16),
        step_(config["step"]),
        pairs_(multiplies_pairs(target, bucket.dtype())) {}

  /// A tile with fewer rows than a vector has lanes takes the layout DepthLanes.
  [[nodiscard]] KernelSource source_for(int rows) const {
    KernelSource own = source();
    own.number("kRegisters", registers_).number("kStep", step_);
    if (rows >= lanes_) {
      return own.number("kLanes", lanes_)
          .number("kVectors", rows / lanes_)
          .flag("kPairs", pairs_)
          .instance("Layout", "RowLanes");
    }
    const bool fills_vectors =
        bucket().head_dim % lanes_ == 0 && bucket().value_dim() % lanes_ == 0;
    return own.number("kRows", rows)
        .number("kLanes", std::max(rows, 4))
        .number("kWidth", fills_vectors ? lanes_ : kHeadDimStep)
        .instance("Layout", "DepthLanes", "attention/cpu/depth_lanes.hpp");
  }

  void launch(std::size_t kernel, int rows, std::int64_t tokens_met,
              const AttentionArguments& arguments, Launcher& launcher) const {
    constexpr std::int64_t kProductsPerTask = 1 << 20;
    // Reading a token takes as long as the products of a few rows.
    const std::int64_t products = std::max(rows, 4) * bucket().head_dim * (tokens_met + 16);
    const Grid grid{arguments.order.blocks(), ceil_div(kProductsPerTask, products)};
    with_functions(arguments, [&](const auto& all) { launcher.launch(kernel, grid, &all); });
  }

 private:
  int lanes_;
  int registers_;
  int step_;
  bool pairs_;
};

class ForwardPlan final : public CpuPlan {
 public:
  ForwardPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CpuPlan(bucket, config, target) {
    int least_queries = 0;
    if (bucket.is_paged() && bucket.lengths == Lengths::packed) {
      of_decodes_ = add_kernel(config["decode_rows"], 0, config["decode_queries"]);
      least_queries = of_decodes_->most_queries + 1;
    }
    of_rest_ = add_kernel(config["rows"], least_queries, kMaxTokens);
  }

 private:
  struct Kernel {
    std::size_t position;
    int rows;
    int most_queries;
    std::int64_t state_bytes;  ///< No fewer than those of a SoftmaxState.
  };

  Kernel add_kernel(int rows, int least_queries, int most_queries) {
    const std::int64_t floats = rows * round_up(bucket().value_dim(), 16) + 2 * round_up(rows, 16);
    const std::int64_t state_bytes = floats * size_of(DType::f32);
    return {add(source_for(rows)
                    .number("kLeastQueries", least_queries)
                    .number("kMostQueries", most_queries)
                    .number("kStateBytes", state_bytes)
                    .instantiate("attention/cpu/forward.hpp", "AttentionForward", "attention")),
            rows, most_queries, state_bytes};
  }

  void issue_kernels(const AttentionArguments& given, Launcher& launcher) const override {
    if (!of_decodes_) {
      const TileOrder order = order_queries(bucket(), given, {of_rest_.rows, of_rest_.rows, 0});
      run(of_rest_, order, order.blocks(), given, launcher);
      return;
    }
    const int most = of_decodes_->most_queries;
    if (given.queries.longest > most) {
      const TileOrder order = order_mixed(of_rest_, most + 1, given);
      run(of_rest_, order, order.blocks(), given, launcher);
    }
    const TileOrder order = order_mixed(*of_decodes_, 1, given);
    run(*of_decodes_, order, order.stacks, given, launcher);
  }

  /// Packs the heads for sequences of `least_queries`. Only the total of the lengths is known, so
  /// each sequence gets a few blocks, which take its tiles in turn.
  [[nodiscard]] TileOrder order_mixed(const Kernel& kernel, int least_queries,
                                      AttentionArguments arguments) const {
    constexpr int kMostTiles = 32;
    const int tokens = std::exchange(arguments.queries.longest, least_queries);
    TileOrder order = order_queries(bucket(), arguments, {kernel.rows, kernel.rows, 0});
    const std::int64_t tiles = ceil_div(std::min(tokens, kernel.most_queries), order.tokens);
    order.tiles = static_cast<int>(std::min<std::int64_t>(tiles, kMostTiles));
    return order;
  }

  /// The number of threads plays no part, or it would change the bits.
  [[nodiscard]] int splits_of(const Kernel& kernel, const TileOrder& order, std::int64_t busy_tiles,
                              std::int64_t keys) const {
    constexpr std::int64_t kEnoughBlocks = 64;
    constexpr std::int64_t kMostScratchBytes = 1 << 26;
    if (order.blocks() == 0 || busy_tiles >= kEnoughBlocks || keys <= kSegmentKeys) return 1;
    // A window may start in the middle of a segment.
    const std::int64_t splits = bucket().batch_invariant
                                    ? ceil_div(keys, kSegmentKeys) + 1
                                    : std::min(keys / kSegmentKeys, kEnoughBlocks / busy_tiles);
    const bool fits = order.blocks() * splits * kernel.state_bytes <= kMostScratchBytes;
    return fits ? static_cast<int>(splits) : 1;
  }

  void run(const Kernel& kernel, const TileOrder& order, std::int64_t busy_tiles,
           AttentionArguments arguments, Launcher& launcher) const {
    const std::int64_t keys = std::min<std::int64_t>(
        arguments.keys.longest, std::int64_t{arguments.left} + arguments.right + order.tokens);
    const int splits = splits_of(kernel, order, busy_tiles, keys);
    const Launcher::Scope scope(launcher);
    if (splits > 1) {
      const std::int64_t counter_bytes = order.blocks() * size_of(DType::i32);
      arguments.split_out.data = launcher.scratch(order.blocks() * splits * kernel.state_bytes);
      arguments.split_lse.data = launcher.scratch(counter_bytes);
      launcher.fill(arguments.split_lse.data, 0, counter_bytes);
    }
    arguments.order = order;
    arguments.order.splits = splits;
    launch(kernel.position, kernel.rows, keys / splits, arguments, launcher);
  }

  /// In a mixed batch, it takes the sequences with few queries.
  std::optional<Kernel> of_decodes_;
  Kernel of_rest_{};
};

class BackwardPlan final : public CpuPlan {
 public:
  BackwardPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CpuPlan(bucket, config, target),
        limits_{config["rows"], config["rows"], 0},
        sums_(config.kernel == "lanes_summed"),
        splits_(sums_ ? config["splits"] : 1) {
    const KernelSource source = source_for(limits_.rows);
    const auto backward = [&](bool kv_resident, std::string_view name) {
      return add(KernelSource(source)
                     .flag("kKvResident", kv_resident)
                     .flag("kAccumulatesDq", sums_)
                     .instantiate("attention/cpu/backward.hpp", "AttentionBackward", name));
    };
    const auto rowwise = [&](std::string_view body, std::string_view name) {
      return add(row_source_for(bucket).instantiate("attention/cpu/preprocess.hpp", body, name));
    };
    preprocess_ = rowwise("BackwardPreprocess", "attention_terms");
    if (bucket.sinks) of_sinks_ = rowwise("SinkGradient", "attention_sink_gradient");
    of_queries_ =
        sums_ ? add(source.instantiate("attention/cpu/query_sums.hpp", "AttentionQueryGradient",
                                       "attention_query_gradient"))
              : backward(false, "attention_backward_queries");
    of_keys_ = backward(true, "attention_backward_keys");
  }

 private:
  void issue_kernels(const AttentionArguments& given, Launcher& launcher) const override {
    AttentionArguments arguments = given;
    const auto run = [&](std::size_t kernel, std::int64_t tokens_met) {
      launch(kernel, limits_.rows, tokens_met, arguments, launcher);
    };
    arguments.order = order_queries(bucket(), arguments, limits_);
    allocate_lse_delta(arguments, launcher);
    run(preprocess_, 0);
    if (bucket().sinks) launcher.launch(of_sinks_, {arguments.heads, 1}, &arguments);
    const bool wants_queries = arguments.grad_q.data != nullptr;
    if (wants_queries && !sums_) run(of_queries_, arguments.keys.longest);
    const TileOrder of_queries =
        std::exchange(arguments.order, order_keys(bucket(), arguments, limits_));
    if (sums_) split_keys(arguments, launcher);
    if (shares_bias_sums(arguments)) {
      constexpr std::int64_t kBytes = kernels::kBiasLocks * sizeof(kernels::BiasLock);
      arguments.split_lse.data = launcher.scratch(kBytes);
      launcher.fill(arguments.split_lse.data, 0, kBytes);
    }
    if (sums_ || needs_key_kernel(arguments) || arguments.grad_v.data != nullptr)
      run(of_keys_, arguments.queries.longest);
    arguments.order = of_queries;
    if (wants_queries && sums_) run(of_queries_, 0);
  }

  /// Whether two blocks may add to the same sum, and need a lock to.
  [[nodiscard]] bool shares_bias_sums(const AttentionArguments& arguments) const {
    const kernels::HeadTensor& sums = arguments.bias_sums;
    return bucket().has_bias_gradient() && !bucket().repeatable &&
           ((sums.batch_stride == 0 && arguments.batch > 1) ||
            (sums.head_stride == 0 && arguments.heads > arguments.group) || sums.stride == 0);
  }

  /// Gives each head of keys a block for each split, in place of one for each tile.
  void split_keys(AttentionArguments& arguments, Launcher& launcher) const {
    arguments.splits = std::clamp(arguments.order.tiles / kLeastTilesInSplit, 1, splits_);
    arguments.order.tiles = arguments.splits;
    if (arguments.grad_q.data == nullptr) return;
    arguments.split_out = scratch_rows(
        launcher, arguments.batch, arguments.heads * arguments.splits, arguments.queries,
        kernels::slice_depth(static_cast<int>(bucket().head_dim), 1), sizeof(float));
  }

  TileLimits limits_;
  bool sums_;
  int splits_;
  std::size_t preprocess_ = 0;
  std::size_t of_sinks_ = 0;
  std::size_t of_queries_ = 0;
  std::size_t of_keys_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const AttentionProblem& bucket, const Config& config,
                                     const Target& target) {
  if (bucket.backward) return std::make_unique<BackwardPlan>(bucket, config, target);
  return std::make_unique<ForwardPlan>(bucket, config, target);
}

}  // namespace structjit::ops::attention
