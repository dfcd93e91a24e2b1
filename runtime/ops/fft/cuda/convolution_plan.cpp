#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::ConvolutionArguments;
using kernels::ConvolutionPass;
using kernels::PassArguments;

constexpr std::string_view kName = "fftconv";
constexpr std::string_view kHeader = "fft/cuda/convolution_callbacks.hpp";

DType taps_type(const ConvolutionProblem& bucket) {
  return bucket.wide_taps ? accumulator_of(bucket.dtype) : bucket.dtype;
}

PassArguments pass_of(const ConvolutionArguments& call) {
  PassArguments arguments{};
  arguments.count = call.count;
  arguments.outer_first = true;
  arguments.scale = 1;
  arguments.taps = call.taps;
  arguments.lags_before = call.input.length;
  arguments.lags_after = call.output.length;
  return arguments;
}

class SpectrumPlan final : public PassPlan {
 public:
  SpectrumPlan(const ConvolutionProblem& bucket, const Config& config)
      : PassPlan(bucket.dtype, bucket.points, false, config, "fftconv_spectrum"),
        transform_(add_transform({kHeader, KernelSource().type("Data", taps_type(bucket)),
                                  "TapSource", "ComplexSink"})) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ConvolutionArguments*>(operands);
    PassArguments arguments = pass_of(call);
    arguments.to = call.spectrum;
    run(launcher, transform_, arguments);
  }

 private:
  Transform transform_;
};

class ProductPlan final : public PassPlan {
 public:
  ProductPlan(const ConvolutionProblem& bucket, const Config& config)
      : PassPlan(bucket.dtype, bucket.points, false, config, kName),
        convolution_(
            add_transform({kHeader,
                           KernelSource()
                               .type("Data", bucket.dtype)
                               .enumerator("kPass", "ConvolutionPass",
                                           kPassNames.at(static_cast<std::size_t>(bucket.pass))),
                           "TwistedSource", "UntwistedSink"},
                          kernels::Filtering::convolve)) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ConvolutionArguments*>(operands);
    PassArguments arguments = pass_of(call);
    arguments.from = call.input;
    arguments.to = call.output;
    arguments.other = call.other;
    arguments.filter = call.spectrum;
    arguments.filter.outer_stride = 0;
    arguments.skip = call.skip;
    arguments.conjugate = call.adjoint;
    arguments.scale = 1 / static_cast<double>(points());
    run(launcher, convolution_, arguments);
  }

 private:
  Transform convolution_;
};

/// The products of the two spectra are summed over the batch, and only then transformed back.
class CorrelationPlan final : public PassPlan {
 public:
  CorrelationPlan(const ConvolutionProblem& bucket, const Config& config, const Target& target)
      : PassPlan(bucket.dtype, bucket.points, false, config, "fftconv_correlation"),
        of_input_(add_transform(twisted(bucket))),
        of_gradient_(add_transform(twisted(bucket), kernels::Filtering::multiply)),
        sum_{add(strided_sum_kernel(complex(), target)), DeviceKind::cuda, complex()},
        back_(add_transform(
            {"fft/cuda/pass.hpp", KernelSource(), "ComplexSource", "ComplexSink", true})),
        gather_(add(KernelSource()
                        .type("Real", real())
                        .type("Data", bucket.dtype)
                        .type("Taps", taps_type(bucket))
                        .instantiate(kHeader, "TapGradients", "fftconv_taps",
                                     kernels::kElementwiseThreads))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ConvolutionArguments*>(operands);
    PassArguments arguments = pass_of(call);
    const kernels::Signals products = scratch_spectra(launcher, call.count);
    arguments.from = call.input;
    arguments.to = products;
    run(launcher, of_input_, arguments);
    arguments.from = call.other;
    arguments.filter = products;
    arguments.conjugate = true;
    run(launcher, of_gradient_, arguments);

    arguments.count.outer = 1;
    arguments.from = arguments.to =
        call.count.outer == 1 ? products : scratch_spectra(launcher, arguments.count);
    if (call.count.outer != 1) {
      const std::array<kernels::SumAxis, 2> axes{
          {{products.outer_stride, 1, 1}, {call.count.outer, products.outer_stride, 0}}};
      sum_.issue(launcher, products.data, arguments.from.data, axes);
    }
    arguments.scale = 1 / static_cast<double>(points());
    run(launcher, back_, arguments);

    arguments.skip = call.skip;
    const int positions = std::max({call.taps.forward.length, call.taps.reversed.length, 1});
    launcher.launch(gather_, {call.count.inner * ceil_div(positions, kernels::kElementwiseThreads)},
                    &arguments);
  }

 private:
  static Callbacks twisted(const ConvolutionProblem& bucket) {
    return {kHeader, KernelSource().type("Data", bucket.dtype), "TwistedSource", "ComplexSink"};
  }

  Transform of_input_;
  Transform of_gradient_;
  StridedSum sum_;
  Transform back_;
  std::size_t gather_;
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const ConvolutionProblem& bucket, const Config& config,
                                      const Target& target) {
  if (bucket.pass == ConvolutionPass::spectrum)
    return std::make_unique<SpectrumPlan>(bucket, config);
  if (bucket.pass == ConvolutionPass::correlation)
    return std::make_unique<CorrelationPlan>(bucket, config, target);
  return std::make_unique<ProductPlan>(bucket, config);
}

}  // namespace structjit::ops::fft
