// Both passes for a few rows, with one kernel for each factor.

#include <algorithm>

#include "core/arithmetic.hpp"
#include "monarch/cuda/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/monarch/cuda/tile_passes.hpp"
#include "runtime/ops/monarch/products.hpp"
#include "runtime/ops/monarch/schema.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::FactorShape;
using kernels::Matrices;
using kernels::Matrix;

constexpr int kWarpThreads = 32;

/// A power of two that covers `count`, or `most` if that is less.
int enough_for(std::int64_t count, int most) {
  return static_cast<int>(std::min<std::int64_t>(ceil_power_of_two(count), most));
}

class FewRowsPlan : public Plan {
 protected:
  struct Step {
    std::size_t kernel = 0;
    std::int64_t blocks = 0;
  };

  FewRowsPlan(const BlockProblem& bucket, Config config)
      : bucket_(bucket), config_(std::move(config)) {}

  /// Going forward, the factor that deals out nothing is the last.
  [[nodiscard]] KernelSource product_source(const FactorShape& shape, std::int64_t dealt) const {
    return (dealt == 0 ? with_epilogue({}, bucket_) : KernelSource())
        .type("Data", bucket_.dtype)
        .number("kMatrices", shape.blocks)
        .number("kFeatures", shape.outputs)
        .number("kDepth", shape.inputs)
        .number("kDealt", dealt)
        .number("kRows", config_["rows"]);
  }

  Step add_vector_product(const FactorShape& shape, std::int64_t dealt) {
    constexpr int kWarps = 4;
    const int lines = config_["lines"];
    // As many loads as the registers hold.
    const int words = std::max(size_of(bucket_.dtype) / 4, 1) * (lines + config_["rows"]);
    const int most_in_flight = std::max(config_["in_flight"] * 3 / words, 1);
    const std::int64_t terms = ceil_div(shape.inputs, kWarpThreads);
    const KernelInstance kernel =
        product_source(shape, dealt)
            .number("kLines", lines)
            .number("kWarps", kWarps)
            .number("kInFlight", ceil_div(terms, ceil_div(terms, most_in_flight)))
            .instantiate("monarch/cuda/vectors.hpp", "VectorProduct", "blockdiag_vectors",
                         kWarps * kWarpThreads);
    return {add(kernel), ceil_div(shape.blocks * ceil_div(shape.outputs, lines), kWarps)};
  }

  [[nodiscard]] Matrix new_middle(Launcher& launcher, std::int64_t rows) const {
    const std::int64_t features = bucket_.middle_features();
    return {launcher.scratch(rows * features * size_of(bucket_.dtype)), rows, features, features,
            1};
  }

  BlockProblem bucket_;
  Config config_;
};

class ForwardPlan final : public FewRowsPlan {
 public:
  ForwardPlan(const BlockProblem& bucket, const Config& config)
      : FewRowsPlan(bucket, config),
        rows_(config["rows"]),
        staging_(config.kernel == "few_rows"
                     ? std::optional(Staging{add(staging_kernel(bucket.dtype)), bucket.dtype})
                     : std::nullopt),
        first_(add_factor(first_factor(bucket), bucket.monarch ? bucket.second_blocks : 0)),
        second_(bucket.monarch ? add_factor(second_factor(bucket), 0) : Step{}) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    if (!bucket_.monarch) {
      launch(launcher, first_, Products{bucket_, call}.first_by_rows(), call.epilogue);
      return;
    }
    const Matrices middle =
        in_runs(new_middle(launcher, call.x.rows), bucket_.second_blocks, bucket_.second_inputs());
    launch(launcher, first_, {bucket_.as_first_inputs(call.x), call.first, middle}, nullptr);
    launch(launcher, second_,
           {middle, call.second, bucket_.as_second_outputs(call.y),
            bucket_.as_second_outputs(call.bias)},
           call.epilogue);
  }

 private:
  Step add_factor(const FactorShape& shape, std::int64_t dealt) {
    if (!staging_) return add_vector_product(shape, dealt);
    constexpr int kBytesInStep = 4 * kPackBytes;
    const int warps =
        enough_for(ceil_div(std::int64_t{shape.inputs} * size_of(bucket_.dtype), kBytesInStep),
                   config_["warps"]);
    const int strips = warps < config_["warps"] ? 1 : config_["strips"];
    const KernelInstance kernel = product_source(shape, dealt)
                                      .flag("kTensorCores", config_["tensor_cores"] != 0)
                                      .number("kFragments", strips)
                                      .number("kWarps", warps)
                                      .number("kInFlight", config_["in_flight"])
                                      .instantiate("monarch/cuda/few_rows.hpp", "FewRows",
                                                   "blockdiag_few_rows", warps * kWarpThreads);
    return {add(kernel), shape.blocks * ceil_div(shape.outputs, 16 * strips)};
  }

  void launch(Launcher& launcher, const Step& step, kernels::GemmArguments product,
              const kernels::EpilogueArguments* epilogue) const {
    if (staging_) {
      product.left = staging_->input(launcher, product.left);
      product.right = staging_->input(launcher, product.right);
    }
    common::launch(launcher, step.kernel, {step.blocks * ceil_div(product.left.rows, rows_)},
                   product, epilogue);
  }

  int rows_;
  std::optional<Staging> staging_;  ///< Only "few_rows" needs packed rows.
  Step first_;
  Step second_;
};

class BackwardPlan final : public FewRowsPlan {
 public:
  BackwardPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : FewRowsPlan(bucket, config),
        first_(bucket.monarch ? add_vector_product(first_factor(bucket), 0) : Step{}),
        of_second_(bucket.monarch ? add_gradients(second_factor(bucket), target) : Step{}),
        of_first_(add_gradients(first_factor(bucket), target)) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const Matrix gradient = bucket_.monarch ? through_second(launcher, call) : call.y;
    if (!call.grad_x && !call.grad_first) return;
    const kernels::FactorGradientArguments arguments{
        bucket_.as_first_outputs(gradient), bucket_.as_first_inputs(call.x), call.first,
        bucket_.as_first_inputs(call.grad_x.value_or(Matrix{})),
        call.grad_first.value_or(Matrices{})};
    launcher.launch(of_first_.kernel, {of_first_.blocks}, &arguments);
  }

 private:
  Step add_gradients(const FactorShape& shape, const Target& target) {
    // Narrower blocks are more, as long as they still read whole sectors.
    constexpr int kSectorBytes = 32;
    const auto blocks_of = [&](int columns) {
      return shape.blocks * ceil_div(shape.inputs, columns);
    };
    int columns = enough_for(std::max(shape.inputs, 4), kWarpThreads);
    while (columns > 8 && columns * size_of(bucket_.dtype) > kSectorBytes &&
           blocks_of(columns) < target.multiprocessors / 2)
      columns /= 2;
    const std::int64_t turns = ceil_div(shape.outputs, kWarpThreads / columns);
    constexpr int kStaticSharedBytes = 1 << 15;
    const int row_bytes = config_["rows"] * size_of(accumulator_of(bucket_.dtype));
    const int warps =
        enough_for(ceil_div(turns, 4),
                   std::min(config_["warps"], kStaticSharedBytes / kWarpThreads / row_bytes));
    const int most_lines = kStaticSharedBytes / warps / row_bytes * columns / kWarpThreads;
    const int most_in_flight =
        std::min(config_["in_flight"] / std::max(size_of(bucket_.dtype) / 4, 1), most_lines);
    const std::int64_t terms = ceil_div(turns, warps);
    const KernelInstance kernel =
        KernelSource()
            .type("Data", bucket_.dtype)
            .number("kInputs", shape.inputs)
            .number("kOutputs", shape.outputs)
            .number("kRows", config_["rows"])
            .number("kColumns", columns)
            .number("kWarps", warps)
            .number("kOccupancy", std::max((row_bytes <= 16 ? 32 : 16) / warps, 1))
            .number("kInFlight", ceil_div(terms, ceil_div(terms, most_in_flight)))
            .instantiate("monarch/cuda/vectors.hpp", "VectorGradients",
                         "blockdiag_vector_gradients", warps * kWarpThreads);
    return {add(kernel), blocks_of(columns)};
  }

  /// Returns the gradient of the first factor's result, if another gradient needs it.
  Matrix through_second(Launcher& launcher, const BlockCall& call) const {
    const Matrix middle = call.grad_second ? new_middle(launcher, call.x.rows) : Matrix{};
    const Matrix gradient =
        call.grad_x || call.grad_first ? new_middle(launcher, call.x.rows) : Matrix{};
    if (call.grad_second && call.x.rows > 0) {
      const kernels::GemmArguments product{bucket_.as_first_inputs(call.x), call.first,
                                           bucket_.as_first_outputs(middle)};
      launcher.launch(first_.kernel, {first_.blocks}, &product);
    }
    const kernels::FactorGradientArguments arguments{
        bucket_.as_second_outputs(call.y), bucket_.as_second_inputs(middle), call.second,
        bucket_.as_second_inputs(gradient), call.grad_second.value_or(Matrices{})};
    launcher.launch(of_second_.kernel, {of_second_.blocks}, &arguments);
    return gradient;
  }

  Step first_;
  Step of_second_;
  Step of_first_;
};

}  // namespace

std::unique_ptr<const Plan> few_rows_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target) {
  if (bucket.backward) return std::make_unique<BackwardPlan>(bucket, config, target);
  return std::make_unique<ForwardPlan>(bucket, config);
}

}  // namespace structjit::ops::monarch
