#include <algorithm>

#include "runtime/core/arithmetic.hpp"
#include "runtime/ops/attention/operation.hpp"
#include "runtime/ops/attention/plan.hpp"

namespace structjit::sparse_attention {
namespace {

using kernels::AttentionArguments;

class CpuPlan final : public Plan {
 public:
  CpuPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket), limits_{config["rows"], config["rows"], 0} {
    const int lanes = target.vector_bytes / size_of(DType::f32);
    const bool many_registers = target.vector_bytes == 64 || target.triple.starts_with("aarch64");
    KernelSource source = source_for(bucket);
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
    const auto backward = [&](bool owns_keys, std::string_view name) {
      return add(KernelSource(source)
                     .flag("kOwnsKeys", owns_keys)
                     .instantiate("attention/cpu/backward.hpp", "AttentionBackward", name));
    };
    terms_ = add(row_source_for(bucket).instantiate("attention/cpu/row_terms.hpp", "AttentionTerms",
                                                    "attention_terms"));
    of_queries_ = backward(false, "attention_backward_queries");
    of_keys_ = backward(true, "attention_backward_keys");
  }

  void issue(const void* operands, Launcher& launcher) const override {
    AttentionArguments arguments = *static_cast<const AttentionArguments*>(operands);
    const auto launch = [&](std::size_t kernel, std::int64_t tokens_met) {
      constexpr std::int64_t kProductsPerTask = 1 << 20;
      const std::int64_t products = limits_.rows * bucket_.head_dim * (tokens_met + 16);
      launcher.launch(kernel, {arguments.order.blocks(), ceil_div(kProductsPerTask, products)},
                      &arguments);
    };
    arguments.order = order_queries(bucket_, arguments, limits_);
    if (!bucket_.backward) {
      launch(of_queries_, arguments.keys.longest);
      return;
    }
    allocate_terms(arguments, launcher);
    launch(terms_, 0);
    if (arguments.grad_q.data != nullptr) launch(of_queries_, arguments.keys.longest);
    arguments.order = order_keys(bucket_, arguments, limits_);
    if (wants_key_gradients(arguments)) launch(of_keys_, arguments.queries.longest);
  }

 private:
  AttentionProblem bucket_;
  TileLimits limits_;
  std::size_t terms_ = 0;
  std::size_t of_queries_ = 0;
  std::size_t of_keys_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const AttentionProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<CpuPlan>(bucket, config, target);
}

}  // namespace structjit::sparse_attention
