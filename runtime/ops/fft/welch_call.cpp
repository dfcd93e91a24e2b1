#include "runtime/ops/fft/welch_call.hpp"

#include <algorithm>

#include <structjit/butterfly.hpp>
#include <structjit/fft.hpp>

#include "core/arithmetic.hpp"
#include "runtime/engine/composite.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/scratch.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::Step;
using kernels::StepArguments;

std::size_t bytes_of(std::int64_t count, DType dtype) {
  return static_cast<std::size_t>(count * size_of(dtype));
}

void run_step(const Stream& stream, DType real, Step step, StepArguments arguments) {
  arguments.step = step;
  execute(stream, kSteps.erase({real}), &arguments);
}

/// Welch's method from steps and transforms. The signals are taken in groups, and a group's
/// segments in chunks, which bounds the scratch memory. Only a median keeps a power for each
/// segment.
class Composed {
 public:
  Composed(const Stream& stream, const WelchCall& call, bool backward)
      : stream_(stream),
        call_(call),
        whole_(call.whole),
        segments_(std::min<std::int64_t>(whole_.segments, most_rows())),
        signals_(std::min<std::int64_t>(whole_.signals, most_rows() / segments_)),
        parts_(count_parts()),
        window_(stream, bytes_of(whole_.segment_length, call.real)),
        rows_(stream, bytes_of(signals_ * segments_ * whole_.row_length, complex_of(call.real))),
        other_rows_(stream, backward ? bytes_of(signals_ * segments_ * whole_.row_length,
                                                complex_of(call.real))
                                     : 0),
        powers_(stream,
                call.median ? bytes_of(signals_ * whole_.segments * whole_.bins, call.real) : 0),
        middles_(stream, call.median ? static_cast<std::size_t>(signals_ * whole_.bins) *
                                           sizeof(kernels::Middle)
                                     : 0),
        sums_(stream, bytes_of(whole_.signals * parts_ * whole_.bins, DType::f64)) {
    whole_.parts = parts_;
    whole_.window = window_.data();
    whole_.rows = rows_.data();
    whole_.other_rows = other_rows_.data();
    whole_.powers = powers_.data();
    whole_.middles = static_cast<kernels::Middle*>(middles_.data());
    whole_.sums = static_cast<double*>(sums_.data());
    run(Step::window, whole_);
  }

  void forward() const {
    for (std::int64_t first = 0; first < whole_.signals; first += signals_)
      average(group_from(first));
    run(Step::write_power, whole_);
  }

  void backward(kernels::SignalCount count, const kernels::Signals& grad_x) const {
    const std::int64_t length = whole_.sample_count;
    const Scratch gradient(stream_, bytes_of(whole_.signals * length, complex_of(call_.real)));
    for (std::int64_t first = 0; first < whole_.signals; first += signals_) {
      const StepArguments group = group_from(first);
      if (call_.median) average(group);
      for_each_chunk(group, [&](StepArguments chunk) {
        run(Step::weigh_spectra, chunk);
        transform_back(chunk);
        std::swap(chunk.rows, chunk.other_rows);
        run(Step::uncut, chunk);
        chunk.samples = dense_signals(gradient.data(), call_.count, length);
        chunk.complex_samples = true;
        run(Step::overlap_add, chunk);
      });
    }

    // Each signal's gradient is delivered as one long segment.
    StepArguments delivery = whole_;
    delivery.inner = count.inner;
    delivery.samples = grad_x;
    delivery.other_rows = gradient.data();
    delivery.segments = 1;
    delivery.hop = delivery.segment_length = delivery.row_length = length;
    run(Step::overlap_add, delivery);
  }

 private:
  [[nodiscard]] std::int64_t most_rows() const {
    const std::int64_t points = stream_.device().kind == DeviceKind::cpu ? 1 << 18 : 1 << 23;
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
    run_step(stream_, call_.real, step, arguments);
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
      const TensorView<void> rows = view_of(chunk, chunk.rows);
      if (call_.twiddle != nullptr) {
        detail::butterfly_multiply(stream_, {true, false}, *call_.twiddle, rows, rows, nullptr);
      } else {
        detail::transform(stream_, detail::Transform::fft, false, {}, rows, rows);
      }
      use(chunk);
    }
  }

  void average(const StepArguments& group) const {
    for_each_chunk(group, [&](const StepArguments& chunk) {
      run(call_.median ? Step::keep_powers : Step::add_powers, chunk);
    });
    if (call_.median) run(Step::median, group);
  }

  /// The transform's adjoint, from the chunk's rows to its other rows.
  void transform_back(const StepArguments& chunk) const {
    const TensorView<const void> from = view_of(chunk, chunk.rows);
    const TensorView<void> to = view_of(chunk, chunk.other_rows);
    if (call_.twiddle != nullptr) {
      // Only the twiddle's gradient would read the butterfly's input, so `from` stands in for it.
      detail::butterfly_multiply_backward(stream_, {true, false}, from, *call_.twiddle, from, &to,
                                          nullptr, nullptr);
    } else {
      detail::transform(stream_, detail::Transform::fft, true, {}, from, to);
    }
  }

  [[nodiscard]] TensorView<void> view_of(const StepArguments& chunk, void* rows) const {
    const Dims shape{chunk.signals * chunk.segments, 1, chunk.row_length};
    return {stream_.device(), complex_of(call_.real), rows, shape, contiguous_strides(shape)};
  }

  const Stream& stream_;
  const WelchCall& call_;
  StepArguments whole_;
  std::int64_t segments_;  ///< In a chunk.
  std::int64_t signals_;   ///< In a group.
  std::int64_t parts_;
  Scratch window_;
  Scratch rows_;
  Scratch other_rows_;
  Scratch powers_;
  Scratch middles_;
  Scratch sums_;
};

bool is_fused(const WelchCall& call) {
  const std::int64_t nfft = call.whole.row_length;
  return !call.whole.complex_samples && !call.median && call.twiddle == nullptr &&
         call.whole.trend_terms < 2 && nfft == ceil_power_of_two(nfft) && nfft > 1 &&
         nfft <= kLongestFusedSegment;
}

}  // namespace

void estimate_power(const Stream& stream, const WelchCall& call) {
  const Composite composite([&](const Stream& on) { estimate_power(on, call); });
  if (!is_fused(call)) {
    Composed(stream, call, false).forward();
    return;
  }
  StepArguments whole = call.whole;
  const Scratch window(stream, bytes_of(whole.segment_length, call.real));
  whole.window = window.data();
  run_step(stream, call.real, Step::window, whole);
  const kernels::WelchArguments fused{call.count,
                                      whole.samples,
                                      dense_signals(window.data(), {1, 1}, whole.segment_length),
                                      whole.power,
                                      whole.segments,
                                      whole.hop,
                                      whole.scale,
                                      whole.trend_terms == 1,
                                      whole.one_sided};
  execute(stream, kWelch.erase({call.real, whole.row_length, whole.signals, whole.segments}),
          &fused);
}

void propagate_power(const Stream& stream, const WelchCall& call, kernels::SignalCount count,
                     const kernels::Signals& grad_x) {
  const Composite composite([&](const Stream& on) { propagate_power(on, call, count, grad_x); });
  Composed(stream, call, true).backward(count, grad_x);
}

}  // namespace structjit::ops::fft
