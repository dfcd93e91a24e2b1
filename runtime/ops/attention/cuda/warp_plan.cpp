#include "core/text.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"
#include "runtime/ops/attention/cuda/warp_tiers.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;

WarpShape shape_in(const Config& config, std::string_view prefix) {
  const auto number = [&](std::string_view name) { return config[concat(prefix, name)]; };
  return {number("warps"), number("strips"), number("step"), number("stages"), number("slices")};
}

class WarpPlan final : public CudaPlan {
 public:
  WarpPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CudaPlan(bucket, target, bucket.backward ? 0 : config["split"]),
        tensor_cores_(config.kernel == "mma"),
        query_shape_(shape_in(config, bucket.backward ? "query_" : "")),
        key_shape_(bucket.backward ? shape_in(config, "key_") : WarpShape{}) {
    if (!bucket.backward) {
      of_queries_ = add_kernel(source_for(bucket), query_shape_, "attention/cuda/forward.hpp",
                               "AttentionForward", "attention");
      return;
    }
    const auto add_backward = [&](bool kv_resident, bool resident, bool values,
                                  std::string_view name) {
      return add_kernel(source_for(bucket)
                            .flag("kKvResident", kv_resident)
                            .flag("kGradResident", resident)
                            .flag("kGradValues", values),
                        kv_resident ? key_shape_ : query_shape_, "attention/cuda/backward.hpp",
                        "AttentionBackward", name);
    };
    const bool together = key_shape_.slice_depth(bucket) <= kWidestForBothGradients;
    of_queries_ = add_backward(false, true, false, "attention_backward_queries");
    of_keys_ = add_backward(true, true, together, "attention_backward_keys");
    of_values_ = together ? of_keys_ : add_backward(true, false, true, "attention_backward_values");
  }

 private:
  std::size_t add_kernel(KernelSource source, WarpShape shape, std::string_view header,
                         std::string_view body, std::string_view name) {
    Kernel kernel = source.flag("kTensorCores", tensor_cores_)
                        .number("kWarps", shape.warps)
                        .number("kFragments", shape.strips)
                        .number("kStep", shape.step)
                        .number("kStages", shape.stages)
                        .number("kSlices", shape.slices)
                        .instantiate(header, body, name, 32 * shape.warps * shape.slices);
    kernel.dynamic_shared_bytes = shape.shared_bytes(bucket());
    return add(std::move(kernel));
  }

  [[nodiscard]] TileLimits limits_of(WarpShape shape) const {
    return {shape.rows(), shape.rows(), cache_bytes()};
  }

  void forward(AttentionArguments& arguments, Launcher& launcher) const override {
    arguments.order = order_queries(bucket(), arguments, limits_of(query_shape_));
    split_keys(arguments, launcher);
    launcher.launch(of_queries_, {arguments.order.blocks()}, &arguments);
  }

  void backward(AttentionArguments& arguments, Launcher& launcher) const override {
    const auto launch = [&](std::size_t kernel) {
      launcher.launch(kernel, {arguments.order.blocks()}, &arguments);
    };
    arguments.order = order_queries(bucket(), arguments, limits_of(query_shape_));
    if (arguments.grad_q.data != nullptr) {
      launch(of_queries_);
    } else {
      preprocess(arguments, launcher);
    }
    arguments.order = order_keys(bucket(), arguments, limits_of(key_shape_));
    if (of_values_ == of_keys_) {
      if (wants_key_gradients(arguments)) launch(of_keys_);
    } else {
      if (arguments.grad_k.data != nullptr) launch(of_keys_);
      if (arguments.grad_v.data != nullptr) launch(of_values_);
    }
  }

  bool tensor_cores_;
  WarpShape query_shape_;
  WarpShape key_shape_;
  std::size_t of_queries_ = 0;
  std::size_t of_keys_ = 0;
  std::size_t of_values_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> warp_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target) {
  return std::make_unique<WarpPlan>(bucket, config, target);
}

}  // namespace structjit::ops::attention
