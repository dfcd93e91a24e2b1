#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "runtime/ops/attention/plan.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;

class CpuPlan final : public AttentionPlan {
 public:
  CpuPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : AttentionPlan(bucket, target),
        limits_{config["rows"], config["rows"], 0},
        sums_(config.kernel == "lanes_summed"),
        splits_(sums_ ? config["splits"] : 1) {
    const int lanes = target.vector_bytes / size_of(DType::f32);
    const bool many_registers = target.vector_bytes == 64 || target.triple.starts_with("aarch64");
    KernelSource source = AttentionPlan::source();
    source.number("kRegisters", many_registers ? 32 : 16).number("kStep", config["step"]);
    if (config.kernel == "depth") {
      source.number("kRows", config["rows"])
          .number("kLanes", std::max(config["rows"], 4))
          .number("kWidth", bucket.head_dim % lanes == 0 ? lanes : 8)
          .instance("Layout", "DepthLanes", "attention/cpu/depth_lanes.hpp");
    } else {
      source.number("kLanes", lanes)
          .number("kVectors", config["rows"] / lanes)
          .instance("Layout", "RowLanes");
    }
    if (!bucket.backward) {
      of_queries_ =
          add(source.instantiate("attention/cpu/forward.hpp", "AttentionForward", "attention"));
      return;
    }
    const auto backward = [&](bool kv_resident, std::string_view name) {
      return add(KernelSource(source)
                     .flag("kKvResident", kv_resident)
                     .flag("kAccumulatesDq", sums_)
                     .instantiate("attention/cpu/backward.hpp", "AttentionBackward", name));
    };
    preprocess_ = add(row_source_for(bucket).instantiate("attention/cpu/backward.hpp",
                                                         "BackwardPreprocess", "attention_terms"));
    of_queries_ = sums_ ? add(KernelSource(source).instantiate("attention/cpu/backward.hpp",
                                                               "AttentionQueryGradient",
                                                               "attention_query_gradient"))
                        : backward(false, "attention_backward_queries");
    of_keys_ = backward(true, "attention_backward_keys");
  }

 private:
  void issue_kernels(const AttentionArguments& given, Launcher& launcher) const override {
    AttentionArguments arguments = given;
    const auto launch = [&](std::size_t kernel, std::int64_t tokens_met) {
      constexpr std::int64_t kProductsPerTask = 1 << 20;
      const std::int64_t products = limits_.rows * bucket().head_dim * (tokens_met + 16);
      const Grid grid{arguments.order.blocks(), ceil_div(kProductsPerTask, products)};
      with_functions(arguments, [&](const auto& all) { launcher.launch(kernel, grid, &all); });
    };
    arguments.order = order_queries(bucket(), arguments, limits_);
    if (!bucket().backward) {
      launch(of_queries_, arguments.keys.longest);
      return;
    }
    allocate_lse_delta(arguments, launcher);
    launch(preprocess_, 0);
    const bool wants_queries = arguments.grad_q.data != nullptr;
    if (wants_queries && !sums_) launch(of_queries_, arguments.keys.longest);
    const kernels::TileOrder of_queries =
        std::exchange(arguments.order, order_keys(bucket(), arguments, limits_));
    if (sums_) split_keys(arguments, launcher);
    if (sums_ || needs_key_kernel(arguments) || arguments.grad_v.data != nullptr)
      launch(of_keys_, arguments.queries.longest);
    arguments.order = of_queries;
    if (wants_queries && sums_) launch(of_queries_, 0);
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
  std::size_t of_queries_ = 0;
  std::size_t of_keys_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const AttentionProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<CpuPlan>(bucket, config, target);
}

}  // namespace structjit::ops::attention
