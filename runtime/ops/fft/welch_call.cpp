#include "runtime/ops/fft/welch_call.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::Step;
using kernels::StepArguments;

void run_step(Launcher& launcher, DType real, Step step, StepArguments arguments) {
  arguments.step = step;
  launcher.run(kSteps.erase({real}), &arguments);
}

/// Welch's method from steps and transforms. The signals are taken in groups, and a group's
/// segments in chunks, which bounds the scratch memory. Only a median keeps a power for each
/// segment.
class Composed {
 public:
  Composed(Launcher& launcher, const WelchCall& call, bool backward)
      : launcher_(launcher),
        call_(call),
        whole_(call.whole),
        segments_(std::min<std::int64_t>(whole_.segments, most_rows())),
        signals_(std::min<std::int64_t>(whole_.signals, most_rows() / segments_)),
        parts_(count_parts()) {
    const std::int64_t row_points = signals_ * segments_ * whole_.row_length;
    whole_.parts = parts_;
    whole_.window = scratch(whole_.segment_length, call.real);
    whole_.rows = scratch(row_points, complex_of(call.real));
    if (backward) whole_.other_rows = scratch(row_points, complex_of(call.real));
    if (call.median) {
      whole_.powers = scratch(signals_ * whole_.segments * whole_.bins, call.real);
      whole_.middles = static_cast<kernels::Middle*>(
          launcher.scratch(signals_ * whole_.bins * std::int64_t{sizeof(kernels::Middle)}));
    }
    whole_.sums = static_cast<double*>(scratch(whole_.signals * parts_ * whole_.bins, DType::f64));
    run(Step::window, whole_);
  }

  void forward() const {
    for (std::int64_t first = 0; first < whole_.signals; first += signals_)
      average(group_from(first));
    run(Step::write_power, whole_);
  }

  void backward(kernels::SignalCount count, const kernels::Signals& grad_x) const {
    const std::int64_t length = whole_.sample_count;
    void* gradient = scratch(whole_.signals * length, complex_of(call_.real));
    for (std::int64_t first = 0; first < whole_.signals; first += signals_) {
      const StepArguments group = group_from(first);
      if (call_.median) average(group);
      for_each_chunk(group, [&](StepArguments chunk) {
        run(Step::weigh_spectra, chunk);
        transform(chunk, chunk.other_rows, /*adjoint=*/true);
        std::swap(chunk.rows, chunk.other_rows);
        run(Step::uncut, chunk);
        chunk.samples = dense_signals(gradient, call_.count, length);
        chunk.complex_samples = true;
        run(Step::overlap_add, chunk);
      });
    }

    // Each signal's gradient is delivered as one long segment.
    StepArguments delivery = whole_;
    delivery.inner = count.inner;
    delivery.samples = grad_x;
    delivery.other_rows = gradient;
    delivery.segments = 1;
    delivery.hop = delivery.segment_length = delivery.row_length = length;
    run(Step::overlap_add, delivery);
  }

 private:
  [[nodiscard]] std::int64_t most_rows() const {
    const std::int64_t points = launcher_.device().kind == DeviceKind::cpu ? 1 << 18 : 1 << 23;
    return std::max<std::int64_t>(points / whole_.row_length, 1);
  }

  /// Enough that a few long signals fill a GPU, but with no more sums than there are samples.
  [[nodiscard]] std::int64_t count_parts() const {
    constexpr std::int64_t kFewestSegments = 32;
    constexpr std::int64_t kMostParts = 256;
    return std::clamp<std::int64_t>(
        std::min<std::int64_t>(segments_ / kFewestSegments, whole_.sample_count / whole_.bins), 1,
        kMostParts);
  }

  void run(Step step, const StepArguments& arguments) const {
    run_step(launcher_, call_.real, step, arguments);
  }

  [[nodiscard]] StepArguments group_from(std::int64_t first) const {
    StepArguments group = whole_;
    group.first_signal = first;
    group.signals = std::min<std::int64_t>(signals_, whole_.signals - first);
    group.sums += first * parts_ * whole_.bins;
    return group;
  }

  /// Calls `use` with the spectra of each chunk in its rows.
  template <class Use>
  void for_each_chunk(StepArguments chunk, const Use& use) const {
    for (; chunk.first_segment < chunk.all_segments; chunk.first_segment += segments_) {
      chunk.segments = std::min<std::int64_t>(segments_, chunk.all_segments - chunk.first_segment);
      run(Step::cut, chunk);
      transform(chunk, chunk.rows, /*adjoint=*/false);
      use(chunk);
    }
  }

  void average(const StepArguments& group) const {
    for_each_chunk(group, [&](const StepArguments& chunk) {
      run(call_.median ? Step::keep_powers : Step::add_powers, chunk);
    });
    if (call_.median) run(Step::median, group);
  }

  /// From the chunk's rows to `out`.
  void transform(const StepArguments& chunk, void* out, bool adjoint) const {
    const std::int64_t rows = chunk.signals * chunk.segments;
    if (call_.twiddle) {
      const Dims shape{rows, 1, chunk.row_length};
      const auto view_of = [&](void* data) {
        return TensorView<void>(launcher_.device(), complex_of(call_.real), data, shape,
                                contiguous_strides(shape));
      };
      butterfly::multiply(launcher_, *call_.twiddle, view_of(chunk.rows), view_of(out), adjoint);
      return;
    }
    const kernels::TransformArguments step{{1, rows},
                                           static_cast<int>(chunk.row_length),
                                           dense_signals(chunk.rows, {1, rows}, chunk.row_length),
                                           dense_signals(out, {1, rows}, chunk.row_length),
                                           1,
                                           1};
    const auto kind = adjoint ? kernels::TransformKind::ifft : kernels::TransformKind::fft;
    run_transform(launcher_, call_.real, kind, step);
  }

  [[nodiscard]] void* scratch(std::int64_t count, DType dtype) const {
    return launcher_.scratch(count * size_of(dtype));
  }

  Launcher& launcher_;
  const WelchCall& call_;
  StepArguments whole_;
  std::int64_t segments_;  ///< In a chunk.
  std::int64_t signals_;   ///< In a group.
  std::int64_t parts_;
};

bool is_fused(const WelchCall& call) {
  const std::int64_t nfft = call.whole.row_length;
  return !call.whole.complex_samples && !call.median && !call.twiddle &&
         call.whole.trend_terms < 2 && nfft == ceil_power_of_two(nfft) && nfft > 1 &&
         nfft <= kLongestFusedSegment;
}

}  // namespace

void estimate_power(Launcher& launcher, const WelchCall& call) {
  if (!is_fused(call)) {
    Composed(launcher, call, false).forward();
    return;
  }
  StepArguments whole = call.whole;
  whole.window = launcher.scratch(whole.segment_length * size_of(call.real));
  run_step(launcher, call.real, Step::window, whole);
  const kernels::WelchArguments fused{call.count,
                                      whole.samples,
                                      dense_signals(whole.window, {1, 1}, whole.segment_length),
                                      whole.power,
                                      whole.segments,
                                      whole.hop,
                                      whole.scale,
                                      whole.trend_terms == 1,
                                      whole.one_sided};
  launcher.run(kWelch.erase({call.real, whole.row_length, whole.signals, whole.segments}), &fused);
}

void propagate_power(Launcher& launcher, const WelchCall& call, kernels::SignalCount count,
                     const kernels::Signals& grad_x) {
  Composed(launcher, call, true).backward(count, grad_x);
}

}  // namespace structjit::ops::fft
