#include "runtime/ops/fft/cpu/any_length_plan.hpp"
#include "runtime/ops/fft/cpu/line_plan.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::ConvolutionPass;
using kernels::TransformKind;

bool takes_pairs(const TransformProblem& bucket) { return bucket.kind > TransformKind::ifft; }

std::vector<Ramp> ramps_of(const TransformProblem& bucket) {
  if (!takes_pairs(bucket)) return {};
  if (bucket.kind <= TransformKind::irfft) return {{-0.5}};
  if (bucket.kind == TransformKind::dct4 || bucket.kind == TransformKind::dst4)
    return {{-0.25, 0.25}, {-0.25}};
  return {{-0.5}, {-0.125}};
}

class PowerOfTwoPlan final : public LinePlan {
 public:
  PowerOfTwoPlan(const TransformProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, takes_pairs(bucket) ? bucket.points / 2 : bucket.points, config,
                 ramps_of(bucket)),
        bucket_(bucket) {
    source().enumerator("kKind", "TransformKind",
                        kKindNames.at(static_cast<std::size_t>(bucket.kind)));
    if (takes_pairs(bucket)) {
      add(source().instantiate("fft/cpu/power_of_two.hpp", "RealTransform", "fft"));
    } else {
      add(source()
              .flag("kPrefetch", config["prefetch"] != 0)
              .instantiate("fft/cpu/power_of_two.hpp", "ComplexTransform", "fft"));
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
    const auto workers =
        hire(launcher, call, call.count.total(), 1, takes_pairs(bucket_) ? array_bytes() : 0);
    launcher.launch(0, {workers.count}, &workers);
  }

 private:
  TransformProblem bucket_;
};

class ConvolutionPlan final : public LinePlan {
 public:
  ConvolutionPlan(const ConvolutionProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points, config, {{0.25}}),
        correlates_(bucket.pass == ConvolutionPass::correlation) {
    add(source()
            .type("Data", bucket.dtype)
            .type("Tap", bucket.wide_taps ? accumulator_of(bucket.dtype) : bucket.dtype)
            .enumerator("kPass", "ConvolutionPass",
                        kPassNames.at(static_cast<std::size_t>(bucket.pass)))
            .instantiate("fft/cpu/convolution.hpp", "Convolution", "fftconv"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::ConvolutionArguments*>(operands);
    const auto workers = correlates_ ? hire(launcher, call, call.count.inner, 2 * call.count.outer,
                                            array_bytes(DType::f64) + array_bytes())
                                     : hire(launcher, call, call.count.total(), 2, 0);
    launcher.launch(0, {workers.count}, &workers);
  }

 private:
  bool correlates_;
};

class WelchPlan final : public LinePlan {
 public:
  WelchPlan(const WelchProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points, config) {
    add(source().instantiate("fft/cpu/welch.hpp", "Welch", "welch"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::WelchArguments*>(operands);
    const auto workers =
        hire(launcher, call, call.count.total(), call.segments / 2, array_bytes(DType::f64));
    launcher.launch(0, {workers.count}, &workers);
  }
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const TransformProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  if (bucket.padded || bucket.points == 1 || config.kernel == kAbreast)
    return any_length_plan(bucket, config);
  return std::make_unique<PowerOfTwoPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const ConvolutionProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<ConvolutionPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const WelchProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<WelchPlan>(bucket, config);
}

}  // namespace structjit::ops::fft
