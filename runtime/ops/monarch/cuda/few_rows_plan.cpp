#include <algorithm>

#include "monarch/arguments.hpp"
#include "runtime/core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/monarch/cuda/tile_passes.hpp"
#include "runtime/ops/monarch/operation.hpp"

namespace structjit::monarch {
namespace {

using kernels::Matrices;

class FewRowsPlan final : public Plan {
 public:
  FewRowsPlan(const BlockProblem& bucket, const Config& config)
      : bucket_(bucket),
        rows_(config["rows"]),
        first_(add_factor(first_factor(bucket), bucket.monarch ? bucket.second_blocks : 0, config)),
        second_(bucket.monarch ? add_factor(second_factor(bucket), 0, config) : Factor{}),
        staging_{add(staging_kernel(bucket.dtype)), bucket.dtype} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const Matrices x = in_runs(call.x, bucket_.blocks, bucket_.inputs);
    if (!bucket_.monarch) {
      const auto outputs = [&](const kernels::Matrix& data) {
        return in_runs(data, bucket_.blocks, bucket_.outputs);
      };
      launch(launcher, first_, {x, call.first, outputs(call.y), outputs(call.bias)});
      return;
    }
    const std::int64_t features = bucket_.middle_features();
    const Matrices middle = in_runs({launcher.scratch(x.rows * features * size_of(bucket_.dtype)),
                                     x.rows, features, features, 1},
                                    bucket_.second_blocks, bucket_.second_inputs());
    const auto outputs = [&](const kernels::Matrix& data) {
      return in_turns(data, bucket_.second_blocks, bucket_.second_outputs);
    };
    launch(launcher, first_, {x, call.first, middle});
    launch(launcher, second_, {middle, call.second, outputs(call.y), outputs(call.bias)});
  }

 private:
  struct Factor {
    std::size_t kernel;
    std::int64_t tiles;  ///< For each few rows.
  };

  Factor add_factor(const kernels::FactorShape& shape, std::int64_t dealt, const Config& config) {
    constexpr int kBytesInStep = 4 * kPackBytes;
    const std::int64_t steps = ceil_power_of_two(
        ceil_div(std::int64_t{shape.inputs} * size_of(bucket_.dtype), kBytesInStep));
    const auto warps = static_cast<int>(std::min<std::int64_t>(steps, config["warps"]));
    const int strips = warps < config["warps"] ? 1 : config["strips"];
    const Kernel kernel =
        KernelSource()
            .type("Data", bucket_.dtype)
            .flag("kTensorCores", config["tensor_cores"] != 0)
            .number("kMatrices", shape.blocks)
            .number("kFeatures", shape.outputs)
            .number("kDepth", shape.inputs)
            .number("kDealt", dealt)
            .number("kRows", rows_)
            .number("kStrips", strips)
            .number("kWarps", warps)
            .number("kInFlight", config["in_flight"])
            .instantiate("monarch/cuda/few_rows.hpp", "FewRows", "blockdiag_few_rows", 32 * warps);
    return {add(kernel), shape.blocks * ceil_div(shape.outputs, 16 * strips)};
  }

  void launch(Launcher& launcher, const Factor& factor, kernels::ProductArguments product) const {
    product.left = staging_.input(launcher, product.left);
    product.right = staging_.input(launcher, product.right);
    launcher.launch(factor.kernel, {factor.tiles * ceil_div(product.left.rows, rows_)}, &product);
  }

  BlockProblem bucket_;
  int rows_;
  Factor first_;
  Factor second_;
  Staging staging_;
};

}  // namespace

std::unique_ptr<const Plan> few_rows_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& /*target*/) {
  return std::make_unique<FewRowsPlan>(bucket, config);
}

}  // namespace structjit::monarch
