#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/fft/cuda/factored_passes.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/cuda/tensor_core_plan.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::ConvolutionArguments;
using kernels::ConvolutionPass;
using kernels::PassArguments;
using kernels::TransformKind;

KernelSource members_of(const TransformProblem& bucket) {
  return KernelSource()
      .type("Data", bucket.dtype)
      .enumerator("kKind", "TransformKind", kKindNames.at(static_cast<std::size_t>(bucket.kind)));
}

PassArguments pass_of(const kernels::TransformArguments& call) {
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
      : PassPlan(bucket.dtype, complex_points(bucket), bucket.interleaved, config, "fft"),
        transform_(add_transform(callbacks_of(bucket))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    run(launcher, transform_, pass_of(*static_cast<const kernels::TransformArguments*>(operands)));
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
      : PassPlan(bucket.dtype, complex_points(bucket), bucket.interleaved, config, "fft") {
    constexpr std::string_view kHeader = "fft/cuda/chirp_callbacks.hpp";
    constexpr std::string_view kFilter = "ChirpFilterSource";
    Callbacks callbacks{kHeader, members_of(bucket), "ChirpSource", "ChirpSink"};
    if (config["own_filter"] != 0) {
      callbacks.filter = kFilter;
    } else {
      filter_ = add_transform({kHeader, members_of(bucket), kFilter, "ComplexSink"});
    }
    convolution_ = add_transform(callbacks, kernels::Filtering::convolve);
    if (!bucket.chirp && config.parameters.contains("factored_points"))
      factored_kernel_ = add(factored_.emplace(bucket, config, target).kernel());
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
    if (factored_ && factored_->issue(call, launcher, factored_kernel_)) return;
    PassArguments arguments = pass_of(call);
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

/// Has none of the chirp's kernels, and only some of the rounds.
class SpecializedPlan final : public Plan {
 public:
  SpecializedPlan(const TransformProblem& bucket, const Config& config, const Target& target)
      : generic_(generic_of(bucket)), factored_(bucket, config, target) {
    add(factored_.kernel());
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
    if (call.count.total() > 0 && !factored_.issue(call, launcher, 0))
      launcher.run(kTransform.erase(generic_), operands);
  }

 private:
  TransformProblem generic_;
  FactoredPasses factored_;
};

constexpr std::string_view kConvolutionHeader = "fft/cuda/convolution_callbacks.hpp";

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
        transform_(
            add_transform({kConvolutionHeader, KernelSource().type("Data", taps_type(bucket)),
                           "TapSource", "ComplexSink"})) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ConvolutionCall*>(operands);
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
      : PassPlan(bucket.dtype, bucket.points, false, config, "fftconv"),
        convolution_(
            add_transform({kConvolutionHeader,
                           KernelSource()
                               .type("Data", bucket.dtype)
                               .enumerator("kPass", "ConvolutionPass",
                                           kPassNames.at(static_cast<std::size_t>(bucket.pass))),
                           "TwistedSource",
                           "UntwistedSink",
                           false,
                           false,
                           {},
                           bucket.epilogue},
                          kernels::Filtering::convolve)) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ConvolutionCall*>(operands);
    PassArguments arguments = pass_of(call);
    arguments.from = call.input;
    arguments.to = call.output;
    arguments.other = call.other;
    arguments.filter = call.spectrum;
    arguments.filter.outer_stride = 0;
    arguments.skip = call.skip;
    arguments.conjugate = call.adjoint;
    arguments.scale = 1 / static_cast<double>(points());
    run(launcher, convolution_, arguments, call.epilogue);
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
                        .instantiate(kConvolutionHeader, "TapGradients", "fftconv_taps",
                                     kernels::kElementwiseThreads))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ConvolutionCall*>(operands);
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
    return {kConvolutionHeader, KernelSource().type("Data", bucket.dtype), "TwistedSource",
            "ComplexSink"};
  }

  Transform of_input_;
  Transform of_gradient_;
  StridedSum sum_;
  Transform back_;
  std::size_t gather_;
};

class WelchPlan final : public Plan {
 public:
  WelchPlan(const WelchProblem& bucket, const Config& config, const Target& target)
      : lines_(config["lines"]),
        resident_workers_(std::int64_t{target.multiprocessors} * config["occupancy"] * lines_),
        kernel_(add(shape_of(bucket, config)
                        .instantiate(KernelSource()
                                         .type("Real", bucket.dtype)
                                         .number("kOccupancy", config["occupancy"]),
                                     "fft/cuda/welch.hpp", "Welch", "welch"))),
        sum_{add(strided_sum_kernel(bucket.dtype, target)), DeviceKind::cuda, bucket.dtype} {}

  void issue(const void* operands, Launcher& launcher) const override {
    // No worker adds more terms in a row than this, which bounds the rounding error.
    constexpr std::int64_t kMostPairs = 256;
    const auto& call = *static_cast<const kernels::WelchArguments*>(operands);
    const std::int64_t signals = call.count.total();
    if (signals == 0) return;
    const std::int64_t pairs = std::max<std::int64_t>(ceil_div(call.segments, 2), 1);
    const std::int64_t each = std::min(
        ceil_div(pairs, std::max<std::int64_t>(resident_workers_ / signals, 1)), kMostPairs);
    kernels::WelchWork work{call, ceil_div(pairs, each), 0, static_cast<int>(each)};
    const kernels::Signals& output = call.output;
    const std::int64_t bins = output.length;
    if (work.parts > 1) {
      work.part_stride = signals * bins;
      work.call.output = {launcher.scratch(work.parts * work.part_stride * size_of(sum_.result)),
                          call.count.inner * bins, bins, 1, output.length};
    }
    launcher.launch(kernel_, {ceil_div(signals * work.parts, lines_)}, &work);
    if (work.parts == 1) return;
    const std::array<kernels::SumAxis, 4> axes{
        {{bins, 1, output.stride},
         {call.count.inner, bins, output.inner_stride},
         {call.count.outer, call.count.inner * bins, output.outer_stride},
         {work.parts, work.part_stride, 0}}};
    sum_.issue(launcher, work.call.output.data, output.data, axes);
  }

 private:
  static LineShape shape_of(const WelchProblem& bucket, const Config& config) {
    return {.real = bucket.dtype,
            .length = static_cast<int>(bucket.points),
            .radix = config["radix"],
            .lines = config["lines"],
            .dense = config.parameters.contains("dense") && config["dense"] != 0};
  }

  int lines_;
  std::int64_t resident_workers_;
  std::size_t kernel_;
  StridedSum sum_;
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const TransformProblem& bucket, const Config& config,
                                      const Target& target) {
  if (bucket.radices != 0 || bucket.n != 0)
    return std::make_unique<SpecializedPlan>(bucket, config, target);
  if (bucket.padded || bucket.points == 1)
    return std::make_unique<AnyLengthPlan>(bucket, config, target);
  return std::make_unique<PowerOfTwoPlan>(bucket, config);
}

std::unique_ptr<const Plan> cuda_plan(const ConvolutionProblem& bucket, const Config& config,
                                      const Target& target) {
  if (bucket.pass == ConvolutionPass::spectrum)
    return std::make_unique<SpectrumPlan>(bucket, config);
  if (bucket.pass == ConvolutionPass::correlation)
    return std::make_unique<CorrelationPlan>(bucket, config, target);
  if (config.kernel == kTensorCoreKernel) return tensor_core_plan(bucket, config, target);
  return std::make_unique<ProductPlan>(bucket, config);
}

std::unique_ptr<const Plan> cuda_plan(const WelchProblem& bucket, const Config& config,
                                      const Target& target) {
  return std::make_unique<WelchPlan>(bucket, config, target);
}

}  // namespace structjit::ops::fft
