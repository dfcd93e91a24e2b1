#pragma once

#include <cstdint>
#include <utility>

#include <structjit/fft.hpp>

#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

// A transform along one axis of a tensor, with SciPy's scales.
namespace structjit::ops::fft {

/// What a call applies along each of its axes.
struct Transform {
  kernels::TransformKind kind;
  FftNorm norm;
  bool orthogonalize = false;
  bool is_type1 = false;  ///< The kind is then type 2's, and only tells sines from cosines.

  [[nodiscard]] bool is_sine() const { return kind >= kernels::TransformKind::dst2; }
};

/// One axis of it.
struct Pass {
  Transform transform;
  int axis;
  std::int64_t n;

  [[nodiscard]] std::int64_t outputs() const {
    return transform.kind == kernels::TransformKind::rfft ? n / 2 + 1 : n;
  }
  /// The kind of kernel that computes it, or its adjoint.
  [[nodiscard]] kernels::TransformKind kernel_kind(bool adjoint) const;
  /// That kernel's `scale` and `edge_scale`.
  [[nodiscard]] std::pair<double, double> scales(bool adjoint) const;
};

/// A Pass, or its adjoint, from one tensor to another.
class Step {
 public:
  Step(const Pass& pass, bool adjoint, const Argument& input, const Argument& output);

  /// For tensors that hold `count` of a batch's `items`: takes the Problem of the whole batch.
  void take_as_piece(std::int64_t count, std::int64_t items) {
    problem_.signals = problem_.signals / count * items;
  }

  /// Type 1 runs others.
  [[nodiscard]] TransformProblem problem(Device device) const {
    return specialized(problem_, call_, device);
  }

  void operator()(Launcher& launcher) const;

 private:
  Transform transform_;
  int axis_;
  const Argument& output_;
  SignalPair signals_;
  kernels::TransformArguments call_{};
  TransformProblem problem_{};
};

}  // namespace structjit::ops::fft
