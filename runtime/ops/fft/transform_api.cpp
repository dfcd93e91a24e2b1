#include <cmath>
#include <numbers>

#include <structjit/fft.hpp>

#include "runtime/engine/call.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ops::fft {
namespace {

using namespace parameters;
using kernels::TransformKind;

constexpr std::array<std::string_view, 3> kNorms{"backward", "ortho", "forward"};

constexpr auto parameters_for(Holds result) {
  return std::array{input("x").required_gradient().not_saved().gradient_may_be("grad_y"),
                    output("y").of(result).may_be("x").gradient(), kAxis, integer("n").optional(),
                    choice("norm", kNorms)};
}
constexpr auto kFourier = parameters_for(Holds::data);
constexpr auto kRealToComplex = parameters_for(Holds::complex);
constexpr auto kComplexToReal = parameters_for(Holds::real);
constexpr auto kTrigonometric = joined(
    kFourier,
    std::array{integer("type").by_default(2).within(2, 4), flag("orthogonalize").optional()});

/// A kernel's transform, with the factors that make it the caller's.
struct Scaled {
  TransformKind kind;
  double scale = 1;
  double edge_scale = 1;
};

Scaled normalised(TransformKind kind, std::int64_t n, FftNorm norm, bool orthogonalize) {
  using enum TransformKind;
  const auto period = static_cast<double>(kind <= irfft ? n : 2 * n);
  const FftNorm dividing = kind == ifft || kind == irfft ? FftNorm::backward : FftNorm::forward;
  Scaled result{kind, norm == dividing ? 1 / period : 1};
  if (norm == FftNorm::ortho) result.scale = 1 / std::sqrt(period);
  if (orthogonalize) {
    if (kind == dct2 || kind == dst2) result.edge_scale = 1 / std::numbers::sqrt2;
    if (kind == dct3 || kind == dst3) result.edge_scale = std::numbers::sqrt2;
  }
  return result;
}

/// A transform that reads half of a symmetric spectrum counts all but its edges twice.
Scaled adjoint_of(Scaled own) {
  using enum TransformKind;
  switch (own.kind) {
    case fft: return {ifft, own.scale};
    case ifft: return {fft, own.scale};
    case rfft: return {irfft, own.scale / 2, 2};
    case irfft: return {rfft, own.scale * 2, 0.5};
    case dct2: return {dct3, own.scale, own.edge_scale * 2};
    case dct3: return {dct2, own.scale, own.edge_scale / 2};
    case dst2: return {dst3, own.scale, own.edge_scale * 2};
    case dst3: return {dst2, own.scale, own.edge_scale / 2};
    default: return own;
  }
}

/// The step that clears the output from position `first` on.
kernels::StepArguments clearing(const SignalPair& signals, const Argument& output, int axis,
                                std::int64_t first) {
  kernels::StepArguments step{};
  step.step = kernels::Step::overlap_add;
  step.inner = signals.count.inner;
  step.signals = signals.count.total();
  step.hop = 1;
  step.samples = signals.second;
  step.samples.data =
      static_cast<char*>(step.samples.data) + first * step.samples.stride * size_of(output.dtype);
  step.sample_count = (*output.shape)[axis] - first;
  step.complex_samples = is_complex(output.dtype);
  return step;
}

template <const auto& kParameters>
void transform(const Call& given, TransformKind kind, std::optional<bool> orthogonalize = {}) {
  const Args<kParameters> args(given);
  const bool adjoint = args.is_backward();
  const Argument& source = args.of_pass("x");
  const Argument& result = args.of_pass("y");
  const Argument& input = adjoint ? result : source;
  const Argument& output = adjoint ? source : result;
  const int axis = check_axis(args.template get<int>("axis"), source);
  const bool counts_result = kind == TransformKind::irfft && result.rank() == source.rank();
  const std::int64_t n = args.template find<std::int64_t>("n").value_or(
      (counts_result ? result : source).extent(axis));
  if (n < 1 || n > kLongestSignal) {
    fail(ErrorCode::invalid_argument, "the transform has n = ", n, " points, but needs 1 to ",
         kLongestSignal);
  }
  check_shape(result, with_extent(source, axis, kind == TransformKind::rfft ? n / 2 + 1 : n),
              "for this input and n");
  if (!given.writes()) return;

  const auto norm = args.template get<FftNorm>("norm");
  const Scaled forward = normalised(kind, n, norm, orthogonalize.value_or(norm == FftNorm::ortho));
  const Scaled own = adjoint ? adjoint_of(forward) : forward;
  const SignalPair signals = signals_of(input, output, axis);
  kernels::TransformArguments call{signals.count,  static_cast<int>(n), signals.first,
                                   signals.second, own.scale,           own.edge_scale};
  const int used = kind == TransformKind::irfft ? call.n / 2 + 1 : call.n;
  int& source_length = (adjoint ? call.output : call.input).length;
  source_length = std::min(source_length, used);

  const DType real = real_of(input.dtype);
  const auto problem = kTransform.erase(problem_of(real, own.kind, call));
  execute(given.stream(), [&](Launcher& launcher) {
    launcher.run(problem, &call);
    if (output.extent(axis) == call.output.length) return;
    // What the forward call cut off has no gradient.
    const kernels::StepArguments step = clearing(signals, output, axis, used);
    launcher.run(kSteps.erase({real}), &step);
  });
}

template <TransformKind kKind>
void run_fourier(const Call& call) {
  transform<kFourier>(call, kKind);
}

template <TransformKind kType2>
void run_trigonometric(const Call& call) {
  const Args<kTrigonometric> args(call);
  const int kind = static_cast<int>(kType2) + args.get<int>("type") - 2;
  transform<kTrigonometric>(call, static_cast<TransformKind>(kind),
                            args.find<bool>("orthogonalize"));
}

constexpr TypeSet kComplex{DType::c64, DType::c128};
constexpr Schema kFft{"fft", kComplex, kFourier, run_fourier<TransformKind::fft>};
constexpr Schema kIfft{"ifft", kComplex, kFourier, run_fourier<TransformKind::ifft>};
constexpr Schema kRfft{"rfft", kSingleOrDouble, kRealToComplex, run_fourier<TransformKind::rfft>};
constexpr Schema kIrfft{"irfft", kComplex, kComplexToReal, run_fourier<TransformKind::irfft>};
constexpr Schema kDct{"dct", kSingleOrDouble, kTrigonometric,
                      run_trigonometric<TransformKind::dct2>};
constexpr Schema kDst{"dst", kSingleOrDouble, kTrigonometric,
                      run_trigonometric<TransformKind::dst2>};

}  // namespace

extern constinit const Family kFamily{
    {&kTransform, &kConvolution, &kWelch, &kSteps},
    {&kFft, &kIfft, &kRfft, &kIrfft, &kDct, &kDst, &kFftconvSchema, &kPreparedSchema,
     &kSpectrumSchema, &kCirculantSchema, &kToeplitzSchema, &kWelchSchema}};

}  // namespace structjit::ops::fft
