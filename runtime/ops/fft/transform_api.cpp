#include <cmath>
#include <numbers>

#include <structjit/fft.hpp>

#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::detail {
namespace {

using namespace ops::fft;
using kernels::TransformKind;

/// A kernel's transform, with the factors that make it the caller's.
struct Scaled {
  TransformKind kind;
  double scale = 1;
  double edge_scale = 1;
};

TransformKind kind_of(Transform transform, int type) {
  if (transform < Transform::dct) return static_cast<TransformKind>(transform);
  if (type < 2 || type > 4)
    fail(ErrorCode::invalid_argument, "type is ", type, ", but must be 2, 3 or 4");
  const TransformKind type2 =
      transform == Transform::dct ? TransformKind::dct2 : TransformKind::dst2;
  return static_cast<TransformKind>(static_cast<int>(type2) + type - 2);
}

Scaled normalised(TransformKind kind, std::int64_t n, const DctOptions& options) {
  using enum TransformKind;
  const auto period = static_cast<double>(kind <= irfft ? n : 2 * n);
  const FftNorm dividing = kind == ifft || kind == irfft ? FftNorm::backward : FftNorm::forward;
  Scaled result{kind, options.norm == dividing ? 1 / period : 1};
  if (options.norm == FftNorm::ortho) result.scale = 1 / std::sqrt(period);
  if (options.orthogonalize.value_or(options.norm == FftNorm::ortho)) {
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

/// Each of the two is the forward call's tensor, or its gradient.
void check_types(TransformKind kind, const Argument& x, const Argument& y) {
  const bool is_fourier = kind <= TransformKind::irfft;
  const bool complex_x = is_fourier && kind != TransformKind::rfft;
  if (is_16_bit(x.dtype) || is_complex(x.dtype) != complex_x) {
    fail(ErrorCode::invalid_type, x.name, " is ", x.dtype, ", but must be ",
         complex_x ? "c64 or c128" : "f32 or f64");
  }
  const bool complex_y = is_fourier && kind != TransformKind::irfft;
  check_has_dtype(y, complex_y ? complex_of(x.dtype) : real_of(x.dtype), "to match the input");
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

}  // namespace

void transform(const Stream& stream, Transform transform, bool adjoint, const DctOptions& options,
               const TensorView<const void>& x, const TensorView<void>& y) {
  Argument input(adjoint ? "grad_y" : "x", &x);
  Argument output(adjoint ? "grad_x" : "y", &y);
  check_view(input, stream.device());
  check_view(output, stream.device());
  const Argument& source = adjoint ? output : input;
  const Argument& result = adjoint ? input : output;
  const TransformKind kind = kind_of(transform, options.type);
  check_types(kind, source, result);
  const int axis = check_axis(options.axis, source);
  const bool counts_result = kind == TransformKind::irfft && result.rank() == source.rank();
  const std::int64_t n = options.n.value_or((*(counts_result ? result : source).shape)[axis]);
  if (n < 1 || n > kLongestSignal) {
    fail(ErrorCode::invalid_argument, "the transform has n = ", n, " points, but needs 1 to ",
         kLongestSignal);
  }
  check_shape(result, with_extent(source, axis, kind == TransformKind::rfft ? n / 2 + 1 : n),
              "for this input and n");
  check_disjoint_or_in_place(output, {&input});
  if (!output.has_elements()) return;

  const Scaled forward = normalised(kind, n, options);
  const Scaled own = adjoint ? adjoint_of(forward) : forward;
  const SignalPair signals = signals_of(input, output, axis);
  kernels::TransformArguments call{signals.count,  static_cast<int>(n), signals.first,
                                   signals.second, own.scale,           own.edge_scale};
  const int used = kind == TransformKind::irfft ? call.n / 2 + 1 : call.n;
  int& source_length = (adjoint ? call.output : call.input).length;
  source_length = std::min(source_length, used);

  const DType real = real_of(x.dtype());
  const auto problem = kTransform.erase(problem_of(real, own.kind, call));
  execute(stream, [&](Launcher& launcher) {
    launcher.run(problem, &call);
    if (y.shape()[axis] == call.output.length) return;
    // What the forward call cut off has no gradient.
    const kernels::StepArguments step = clearing(signals, output, axis, used);
    launcher.run(kSteps.erase({real}), &step);
  });
}

}  // namespace structjit::detail
