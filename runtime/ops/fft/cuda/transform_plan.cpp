#include <algorithm>

#include "runtime/ops/fft/cuda/factored_passes.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/cuda/policy.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::PassArguments;
using kernels::TransformKind;

constexpr std::string_view kName = "fft";

KernelSource members_of(const TransformProblem& bucket) {
  return KernelSource()
      .type("Data", bucket.dtype)
      .enumerator("kKind", "TransformKind", kKindNames.at(static_cast<std::size_t>(bucket.kind)));
}

PassArguments pass_of(const void* operands) {
  const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
  PassArguments arguments{};
  arguments.count = call.count;
  arguments.from = call.input;
  arguments.to = call.output;
  arguments.scale = call.scale;
  arguments.n = call.n;
  arguments.edge_scale = call.edge_scale;
  return arguments;
}

class PowerOfTwoPlan final : public PassPlan {
 public:
  PowerOfTwoPlan(const TransformProblem& bucket, const Config& config)
      : PassPlan(bucket.dtype, complex_points(bucket), bucket.interleaved, config, kName),
        transform_(add_transform(callbacks_of(bucket))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    run(launcher, transform_, pass_of(operands));
  }

 private:
  static Callbacks callbacks_of(const TransformProblem& bucket) {
    using enum TransformKind;
    const TransformKind kind = bucket.kind;
    if (kind == fft || kind == ifft) {
      return {"fft/cuda/pass.hpp", KernelSource(), "ComplexSource", "ComplexSink", kind == ifft};
    }
    return {"fft/cuda/real_callbacks.hpp",
            members_of(bucket),
            "RealSource",
            "RealSink",
            kind == irfft || kind == dct3 || kind == dst3,
            kind == rfft || kind == dct2 || kind == dst2};
  }

  Transform transform_;
};

/// A length with only small prime factors is transformed directly, and any other through a chirp.
class AnyLengthPlan final : public PassPlan {
 public:
  AnyLengthPlan(const TransformProblem& bucket, const Config& config, const Target& target)
      : PassPlan(bucket.dtype, complex_points(bucket), bucket.interleaved, config, kName) {
    constexpr std::string_view kHeader = "fft/cuda/chirp_callbacks.hpp";
    constexpr std::string_view kFilter = "ChirpFilterSource";
    Callbacks callbacks{kHeader, members_of(bucket), "ChirpSource", "ChirpSink"};
    if (config["own_filter"] != 0) {
      callbacks.filter = kFilter;
    } else {
      filter_ = add_transform({kHeader, members_of(bucket), kFilter, "ComplexSink"});
    }
    convolution_ = add_transform(callbacks, kernels::Filtering::convolve);
    if (config.parameters.contains("factored_points"))
      factored_kernel_ = add(factored_.emplace(bucket, config, target).kernel());
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
    if (factored_ && factored_->issue(call, launcher, factored_kernel_)) return;
    PassArguments arguments = pass_of(operands);
    if (filter_) {
      PassArguments filter{};
      filter.count = {1, 1};
      filter.n = arguments.n;
      filter.scale = 1;
      filter.to = arguments.filter = scratch_spectra(launcher, filter.count);
      arguments.filter.outer_stride = arguments.filter.inner_stride = 0;
      run(launcher, *filter_, filter);
    }
    run(launcher, convolution_, arguments);
  }

 private:
  std::optional<Transform> filter_;
  Transform convolution_{};
  std::optional<FactoredPasses> factored_;
  std::size_t factored_kernel_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const TransformProblem& bucket, const Config& config,
                                      const Target& target) {
  if (bucket.padded || bucket.points == 1)
    return std::make_unique<AnyLengthPlan>(bucket, config, target);
  return std::make_unique<PowerOfTwoPlan>(bucket, config);
}

}  // namespace structjit::ops::fft
