#include "core/text.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

namespace structjit::ops::attention {

WarpShape WarpShape::in(const Config& config, std::string_view prefix) {
  const auto number = [&](std::string_view name) { return config[concat(prefix, name)]; };
  return {number("warps"), number("strips"), number("step"), number("stages"), number("slices")};
}

void WarpShape::add_to(Config& config, std::string_view prefix) const {
  config.parameters.insert({{concat(prefix, "warps"), warps},
                            {concat(prefix, "strips"), strips},
                            {concat(prefix, "step"), step},
                            {concat(prefix, "stages"), stages},
                            {concat(prefix, "slices"), slices}});
}

int WarpShape::shared_bytes(const AttentionProblem& bucket) const {
  const int element = size_of(bucket.dtype());
  const int key = slices * slice_depth(bucket.head_dim);
  const int both = key + (bucket.latent ? 0 : slices * slice_depth(bucket.value_dim()));
  const int shares = slices == 1 ? 0 : slices * step * size_of(DType::f32);
  if (bucket.backward) {
    return rows() * (both * element + 2 * shares) +
           stages * step * (both * element + int{sizeof(kernels::LseDelta)});
  }
  const int widened = bucket.fp8 ? (bucket.latent ? 2 * key : both) * element : 0;
  return rows() * (key * element + shares) +
         step * (stages * both * size_of(bucket.page_dtype()) + widened);
}

KernelInstance WarpShape::instantiate(const AttentionProblem& bucket, const Config& config,
                                      KernelSource source, std::string_view name) const {
  KernelInstance kernel =
      source.flag("kTensorCores", config.kernel != "fma")
          .number("kWarps", warps)
          .number("kFragments", strips)
          .number("kStep", step)
          .number("kStages", stages)
          .number("kSlices", slices)
          .instantiate(
              bucket.backward ? "attention/cuda/backward.hpp" : "attention/cuda/forward.hpp",
              bucket.backward ? "AttentionBackward" : "AttentionForward", name,
              32 * warps * slices);
  kernel.dynamic_shared_bytes = shared_bytes(bucket);
  return kernel;
}

namespace {

using kernels::AttentionArguments;

class WarpPlan final : public CudaPlan {
 public:
  WarpPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CudaPlan(bucket, config, target),
        query_shape_(WarpShape::in(config, bucket.backward ? "query_" : "")),
        key_shape_(bucket.backward ? WarpShape::in(config, "key_") : WarpShape{}) {
    if (!bucket.backward) {
      of_queries_ = add(query_shape_.instantiate(bucket, config, cuda_source(), "attention"));
      return;
    }
    const auto add_backward = [&](bool kv_resident, bool resident, bool values,
                                  std::string_view name) {
      return add((kv_resident ? key_shape_ : query_shape_)
                     .instantiate(bucket, config,
                                  cuda_source()
                                      .flag("kKvResident", kv_resident)
                                      .flag("kGradResident", resident)
                                      .flag("kGradValues", values),
                                  name));
    };
    const bool together =
        key_shape_.slice_depth(bucket.head_dim) + key_shape_.slice_depth(bucket.value_dim()) <=
        kWidestForBothGradients;
    of_queries_ = add_backward(false, true, false, "attention_backward_queries");
    of_keys_ = add_backward(true, true, together, "attention_backward_keys");
    of_values_ = together ? of_keys_ : add_backward(true, false, true, "attention_backward_values");
  }

 private:
  [[nodiscard]] TileLimits forward_limits() const override { return limits_of(query_shape_); }

  void forward(const AttentionArguments& arguments, Launcher& launcher) const override {
    launch_tiles(of_queries_, arguments, launcher);
  }

  void backward(AttentionArguments& arguments, Launcher& launcher) const override {
    arguments.order = order_queries(bucket(), arguments, limits_of(query_shape_));
    if (arguments.grad_q.data != nullptr) {
      launch_tiles(of_queries_, arguments, launcher);
    } else {
      preprocess(arguments, launcher);
    }
    const bool of_values = arguments.grad_v.data != nullptr;
    const bool of_keys = needs_key_kernel(arguments) || (of_values && of_values_ == of_keys_);
    launch_keys(arguments, limits_of(key_shape_), launcher, [&](const AttentionArguments& own) {
      if (of_keys) launch_tiles(of_keys_, own, launcher);
      if (of_values && of_values_ != of_keys_) launch_tiles(of_values_, own, launcher);
    });
  }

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
