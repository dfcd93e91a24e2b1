#include <algorithm>

#include "monarch/arguments.hpp"
#include "runtime/core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/monarch/back_ends.hpp"

namespace structjit::monarch {
namespace {

using kernels::Matrices;

class FewRowsPlan final : public Plan {
 public:
  FewRowsPlan(const BlockProblem& bucket, const Config& config)
      : bucket_(bucket),
        rows_(config["rows"]),
        first_(add(kernel_for(bucket.inputs, config))),
        second_(bucket.monarch ? add(kernel_for(bucket.second_inputs(), config)) : 0),
        staging_{add(staging_kernel(bucket.dtype)), bucket.dtype} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const Matrices x = in_runs(call.x, bucket_.blocks, bucket_.inputs);
    if (!bucket_.monarch) {
      const auto outputs = [&](const kernels::Matrix& data) {
        return in_runs(data, bucket_.blocks, bucket_.outputs);
      };
      launch(launcher, first_, {{x, call.first, outputs(call.y), outputs(call.bias)}, false});
      return;
    }
    const std::int64_t features = bucket_.middle_features();
    const Matrices middle = in_runs({launcher.scratch(x.rows * features * size_of(bucket_.dtype)),
                                     x.rows, features, features, 1},
                                    bucket_.second_blocks, bucket_.second_inputs());
    const auto outputs = [&](const kernels::Matrix& data) {
      return in_turns(data, bucket_.second_blocks, bucket_.second_outputs);
    };
    launch(launcher, first_, {{x, call.first, middle}, true});
    launch(launcher, second_, {{middle, call.second, outputs(call.y), outputs(call.bias)}, false});
  }

 private:
  [[nodiscard]] Kernel kernel_for(std::int64_t depth, const Config& config) const {
    constexpr int kBytesInStep = 4 * kPackBytes;
    const std::int64_t steps =
        ceil_power_of_two(ceil_div(depth * size_of(bucket_.dtype), kBytesInStep));
    const auto warps = static_cast<int>(std::min<std::int64_t>(steps, config["warps"]));
    return KernelSource()
        .type("Data", bucket_.dtype)
        .flag("kTensorCores", config["tensor_cores"] != 0)
        .number("kRows", rows_)
        .number("kWarps", warps)
        .number("kInFlight", std::min<std::int64_t>(steps / warps, config["in_flight"]))
        .instantiate("monarch/cuda/few_rows.hpp", "FewRows", "blockdiag_few_rows", 32 * warps);
  }

  void launch(Launcher& launcher, std::size_t kernel, kernels::FewRowsArguments arguments) const {
    Matrices& batch = arguments.product.left;
    Matrices& weights = arguments.product.right;
    batch = staging_.input(launcher, batch);
    weights = staging_.input(launcher, weights);
    const std::int64_t tiles = weights.count * ceil_div(weights.rows, kernels::kFewRowsFeatures);
    launcher.launch(kernel, {tiles * ceil_div(batch.rows, rows_)}, &arguments);
  }

  BlockProblem bucket_;
  int rows_;
  std::size_t first_;
  std::size_t second_;
  Staging staging_;
};

}  // namespace

std::unique_ptr<const Plan> few_rows_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& /*target*/) {
  return std::make_unique<FewRowsPlan>(bucket, config);
}

}  // namespace structjit::monarch
