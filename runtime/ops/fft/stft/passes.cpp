#include "runtime/ops/fft/stft/passes.hpp"

#include <algorithm>

#include "runtime/ops/common/row_sum.hpp"
#include "runtime/ops/fft/signals.hpp"
#include "runtime/ops/fft/stft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::FrameStep;
using kernels::Signals;
using kernels::StftOutput;
using kernels::TransformKind;

DType type_of(const StftCall& call, bool is_complex) {
  return is_complex ? complex_of(call.real) : call.real;
}

Signals from_signal(Signals all, std::int64_t first, DType dtype) {
  all.data = static_cast<char*>(all.data) + first * all.outer_stride * size_of(dtype);
  return all;
}

/// How many signals are taken at once, so that their frames stay in the cache between steps.
std::int64_t group_size(const Launcher& launcher, const StftCall& call) {
  const std::int64_t points = launcher.device().kind == DeviceKind::cpu ? 1 << 18 : 1 << 22;
  return std::max<std::int64_t>(points / call.framing.size / call.framing.frames, 1);
}

/// Calls `use(group, its first signal)`.
template <class Use>
void for_each_group(Launcher& launcher, const StftCall& call, const Use& use) {
  const std::int64_t most = group_size(launcher, call);
  for (std::int64_t first = 0; first < call.signals; first += most) {
    const Launcher::Scope scope(launcher);
    StftCall group = call;
    group.signals = std::min<std::int64_t>(most, call.signals - first);
    group.samples = from_signal(call.samples, first, type_of(call, call.complex_samples));
    group.spectra =
        from_signal(call.spectra, first, type_of(call, call.output == StftOutput::complex));
    use(group, first);
  }
}

/// [signals, frames, length].
Signals scratch_rows(Launcher& launcher, const StftCall& call, std::int64_t length,
                     bool is_complex) {
  const kernels::SignalCount count{call.signals, call.framing.frames};
  return dense_signals(
      launcher.scratch(count.total() * length * size_of(type_of(call, is_complex))), count, length);
}

/// A one-sided spectrum's frames are real.
Signals scratch_frames(Launcher& launcher, const StftCall& call) {
  return scratch_rows(launcher, call, call.framing.size, !call.one_sided);
}

void run_step(Launcher& launcher, const StftCall& call, FrameStep step, void* rows,
              const void* synthesized = nullptr) {
  const kernels::FrameStepArguments arguments{
      call,       step, call.output, rows, call.complex_samples ? 2 : 1, call.one_sided ? 1 : 2,
      synthesized};
  launcher.run(kFrameSteps.erase({call.real}), &arguments);
}

void transform(Launcher& launcher, const StftCall& call, TransformKind kind, const Signals& from,
               const Signals& to) {
  const kernels::TransformArguments arguments{{call.signals, call.framing.frames},
                                              call.framing.size,
                                              from,
                                              to,
                                              call.scale,
                                              call.edge_scale};
  run_transform(launcher, call.real, kind, arguments);
}

/// The same call, to complex spectra in scratch memory.
StftCall to_scratch(Launcher& launcher, StftCall call) {
  call.output = StftOutput::complex;
  call.spectra = scratch_rows(launcher, call, call.spectra.length, true);
  return call;
}

/// Returns the frames of the complex spectra, in scratch memory.
void* invert(Launcher& launcher, const StftCall& group) {
  const Signals frames = scratch_frames(launcher, group);
  transform(launcher, group, group.one_sided ? TransformKind::irfft : TransformKind::ifft,
            group.spectra, frames);
  return frames.data;
}

/// The same call, with other samples in scratch memory.
StftCall with_scratch_samples(Launcher& launcher, StftCall call) {
  const std::int64_t length = call.framing.length;
  call.samples = dense_signals(
      launcher.scratch(call.signals * length * size_of(type_of(call, call.complex_samples))),
      {call.signals, 1}, length);
  return call;
}

/// Sums over the frames of each group, and then over the groups.
class WindowGradient {
 public:
  WindowGradient(Launcher& launcher, const StftCall& call, const Argument& gradient)
      : launcher_(launcher),
        gradient_(gradient),
        weights_(gradient ? gradient.extent(0) : 0),
        group_size_(group_size(launcher, call)),
        groups_(ceil_div(call.signals, group_size_)),
        sums_(launcher.scratch(groups_ * weights_ * size_of(call.real))) {}

  /// It overwrites `frames`.
  void add(const StftCall& group, std::int64_t first, void* frames,
           const void* synthesized = nullptr) const {
    run_step(launcher_, group, FrameStep::correlate, frames, synthesized);
    const std::int64_t parts = group.one_sided ? 1 : 2;
    const auto terms =
        view(frames, group.framing.window_begin * parts,
             {group.signals * group.framing.frames, weights_}, {group.framing.size * parts, parts});
    const auto sums = view(sums_, first / group_size_ * weights_, {weights_}, {1});
    common::sum_rows(launcher_, {"terms", &terms}, {"sums", &sums});
  }

  void finish() const {
    if (!gradient_) return;
    const auto sums = view(sums_, 0, {groups_, weights_}, {weights_, 1});
    common::sum_rows(launcher_, {"sums", &sums}, gradient_);
  }

 private:
  [[nodiscard]] TensorView<void> view(void* data, std::int64_t offset, const Dims& shape,
                                      const Dims& strides) const {
    return {launcher_.device(), gradient_.dtype,
            static_cast<char*>(data) + offset * size_of(gradient_.dtype), shape, strides};
  }

  Launcher& launcher_;
  const Argument& gradient_;
  std::int64_t weights_;
  std::int64_t group_size_;
  std::int64_t groups_;
  void* sums_;
};

}  // namespace

void stft(Launcher& launcher, const StftCall& call) {
  const std::int64_t size = call.framing.size;
  if (call.one_sided && is_fused(call.real, size)) {
    const kernels::StftArguments& arguments = call;
    launcher.run(kStft.erase({call.real, call.output, size, call.signals * call.framing.frames}),
                 &arguments);
    return;
  }
  for_each_group(launcher, call, [&](const StftCall& group, std::int64_t /*first*/) {
    const bool detects = group.output != StftOutput::complex;
    const Signals spectra = detects ? to_scratch(launcher, group).spectra : group.spectra;
    const Signals frames = scratch_frames(launcher, group);
    run_step(launcher, group, FrameStep::cut, frames.data);
    transform(launcher, group, group.one_sided ? TransformKind::rfft : TransformKind::fft, frames,
              spectra);
    if (detects) run_step(launcher, group, FrameStep::detect, spectra.data);
  });
}

void stft_backward(Launcher& launcher, const StftCall& call, const StftGradients& gradients) {
  const WindowGradient of_window(launcher, call, gradients.window);
  for_each_group(launcher, call, [&](StftCall group, std::int64_t first) {
    if (call.output != StftOutput::complex) {
      const StftCall again = to_scratch(launcher, group);
      stft(launcher, again);
      run_step(launcher, group, FrameStep::weigh, again.spectra.data);
      group.spectra = again.spectra;
    }
    // irfft counts all but the edges of a spectrum twice.
    if (group.one_sided) {
      group.scale /= 2;
      group.edge_scale = 2;
    }
    void* frames = invert(launcher, group);
    if (gradients.x.data != nullptr) {
      StftCall of_x = group;
      of_x.samples = from_signal(gradients.x, first, type_of(call, call.complex_samples));
      run_step(launcher, of_x, FrameStep::overlap_add, frames);
    }
    if (gradients.window) of_window.add(group, first, frames);
  });
  of_window.finish();
}

void istft(Launcher& launcher, const StftCall& call) {
  for_each_group(launcher, call, [&](const StftCall& group, std::int64_t /*first*/) {
    run_step(launcher, group, FrameStep::synthesize, invert(launcher, group));
  });
}

void istft_backward(Launcher& launcher, const StftCall& call, const StftGradients& gradients) {
  const WindowGradient of_window(launcher, call, gradients.window);
  for_each_group(launcher, call, [&](const StftCall& group, std::int64_t first) {
    StftCall divided = with_scratch_samples(launcher, group);
    run_step(launcher, group, FrameStep::divide, divided.samples.data);
    if (gradients.window) {
      const Launcher::Scope scope(launcher);
      const StftCall again = with_scratch_samples(launcher, group);
      void* frames = invert(launcher, again);
      run_step(launcher, again, FrameStep::synthesize, frames);
      of_window.add(divided, first, frames, again.samples.data);
    }
    if (gradients.x.data == nullptr) return;
    divided.spectra = from_signal(gradients.x, first, complex_of(call.real));
    if (divided.one_sided) {
      divided.scale *= 2;
      divided.edge_scale = 0.5;
    }
    stft(launcher, divided);
  });
  of_window.finish();
}

}  // namespace structjit::ops::fft
