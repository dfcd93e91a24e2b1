#include <algorithm>

#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/cuda/policy.hpp"
#include "runtime/ops/fft/operation.hpp"

namespace structjit::fourier {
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
        transform_(add_transform(ends_of(bucket))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    run(launcher, transform_, pass_of(operands));
  }

 private:
  static Ends ends_of(const TransformProblem& bucket) {
    using enum TransformKind;
    const TransformKind kind = bucket.kind;
    if (kind == fft || kind == ifft) {
      return {"fft/cuda/pass.hpp", KernelSource(), "ComplexSource", "ComplexSink", kind == ifft};
    }
    return {"fft/cuda/real_ends.hpp",
            members_of(bucket),
            "RealSource",
            "RealSink",
            kind == irfft || kind == dct3 || kind == dst3,
            kind == rfft || kind == dct2 || kind == dst2};
  }

  Transform transform_;
};

class ChirpPlan final : public PassPlan {
 public:
  ChirpPlan(const TransformProblem& bucket, const Config& config)
      : PassPlan(bucket.dtype, complex_points(bucket), bucket.interleaved, config, kName),
        filter_(add_transform(ends_of(bucket, "ChirpFilterSource", "ComplexSink"))),
        convolution_(add_convolution(ends_of(bucket, "ChirpSource", "ChirpSink"))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    PassArguments arguments = pass_of(operands);
    PassArguments filter{};
    filter.count = {1, 1};
    filter.n = arguments.n;
    filter.scale = 1;
    filter.to = arguments.filter = scratch_spectra(launcher, filter.count);
    arguments.filter.outer_stride = arguments.filter.inner_stride = 0;
    run(launcher, filter_, filter);
    run(launcher, convolution_, arguments);
  }

 private:
  static Ends ends_of(const TransformProblem& bucket, std::string_view source,
                      std::string_view sink) {
    return {"fft/cuda/chirp_ends.hpp", members_of(bucket), source, sink};
  }

  Transform filter_;
  Convolution convolution_;
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const TransformProblem& bucket, const Config& config,
                                      const Target& /*target*/) {
  if (bucket.padded || bucket.points == 1) return std::make_unique<ChirpPlan>(bucket, config);
  return std::make_unique<PowerOfTwoPlan>(bucket, config);
}

}  // namespace structjit::fourier
