#include "runtime/ops/fft/axis_pass.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/ops/fft/type1.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::TransformKind;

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

/// Type 1 is its own inverse and, but for the weights of a DCT's ends, its own adjoint.
Scaled scaled_type1(const Transform& transform, std::int64_t n, bool adjoint) {
  const auto period = static_cast<double>(type1_period(transform.is_sine(), n));
  Scaled result{transform.kind, transform.norm == FftNorm::forward ? 1 / period : 1};
  if (transform.norm == FftNorm::ortho) result.scale = 1 / std::sqrt(period);
  if (transform.is_sine()) return result;
  result.edge_scale = transform.orthogonalize ? 1 / std::numbers::sqrt2 : adjoint ? 0.5 : 1;
  return result;
}

Scaled scaled(const Transform& transform, std::int64_t n, bool adjoint) {
  if (transform.is_type1) return scaled_type1(transform, n, adjoint);
  const Scaled forward = normalised(transform.kind, n, transform.norm, transform.orthogonalize);
  return adjoint ? adjoint_of(forward) : forward;
}

}  // namespace

TransformKind Pass::kernel_kind(bool adjoint) const { return scaled(transform, n, adjoint).kind; }

std::pair<double, double> Pass::scales(bool adjoint) const {
  const Scaled own = scaled(transform, n, adjoint);
  return {own.scale, own.edge_scale};
}

Step::Step(const Pass& pass, bool adjoint, const Argument& input, const Argument& output)
    : transform_(pass.transform),
      axis_(pass.axis),
      output_(output),
      signals_(signals_of(input, output, axis_)) {
  const Scaled own = scaled(transform_, pass.n, adjoint);
  call_ = {signals_.count, static_cast<int>(pass.n), signals_.first, signals_.second, own.scale,
           own.edge_scale};
  const int used = transform_.kind == TransformKind::irfft ? call_.n / 2 + 1 : call_.n;
  int& source_length = (adjoint ? call_.output : call_.input).length;
  source_length = std::min(source_length, used);
  problem_ = problem_of(real_of(input.dtype), own.kind, call_);
}

void Step::operator()(Launcher& launcher) const {
  const Launcher::Scope scope(launcher);
  if (transform_.is_type1) {
    transform_type1(launcher, problem_.dtype, transform_.is_sine(), call_);
  } else {
    launcher.run(kTransform.erase(problem(launcher.device())), &call_);
  }
  if (output_.extent(axis_) == call_.output.length) return;
  // What the forward call cut off has no gradient.
  const kernels::StepArguments step = clearing(signals_, output_, axis_, call_.output.length);
  launcher.run(kSteps.erase({problem_.dtype}), &step);
}

}  // namespace structjit::ops::fft
