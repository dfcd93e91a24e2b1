#include "runtime/ops/fft/stft/passes.hpp"

#include <algorithm>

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

/// Calls `use(group, its first signal)` for groups whose frames stay in the cache between steps.
template <class Use>
void for_each_group(Launcher& launcher, const StftCall& call, const Use& use) {
  const std::int64_t points = launcher.device().kind == DeviceKind::cpu ? 1 << 18 : 1 << 22;
  const std::int64_t most =
      std::max<std::int64_t>(points / call.framing.size / call.framing.frames, 1);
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

void run_step(Launcher& launcher, const StftCall& call, FrameStep step, void* rows) {
  const kernels::FrameStepArguments arguments{
      call, step, call.output, rows, call.complex_samples ? 2 : 1, call.one_sided ? 1 : 2};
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
  launcher.run(kTransform.erase(problem_of(call.real, kind, arguments)), &arguments);
}

/// The same call, to complex spectra in scratch memory.
StftCall to_scratch(Launcher& launcher, StftCall call) {
  call.output = StftOutput::complex;
  call.spectra = scratch_rows(launcher, call, call.spectra.length, true);
  return call;
}

/// From the complex spectra, through frames, to the samples.
void invert(Launcher& launcher, const StftCall& group, FrameStep last_step) {
  const Signals frames = scratch_frames(launcher, group);
  transform(launcher, group, group.one_sided ? TransformKind::irfft : TransformKind::ifft,
            group.spectra, frames);
  run_step(launcher, group, last_step, frames.data);
}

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

void stft_backward(Launcher& launcher, const StftCall& call, const Signals& x) {
  for_each_group(launcher, call, [&](StftCall group, std::int64_t first) {
    if (call.output != StftOutput::complex) {
      StftCall again = to_scratch(launcher, group);
      again.samples = from_signal(x, first, type_of(call, call.complex_samples));
      stft(launcher, again);
      run_step(launcher, group, FrameStep::weigh, again.spectra.data);
      group.spectra = again.spectra;
    }
    // irfft counts all but the edges of a spectrum twice.
    if (group.one_sided) {
      group.scale /= 2;
      group.edge_scale = 2;
    }
    invert(launcher, group, FrameStep::overlap_add);
  });
}

void istft(Launcher& launcher, const StftCall& call) {
  for_each_group(launcher, call, [&](const StftCall& group, std::int64_t /*first*/) {
    invert(launcher, group, FrameStep::synthesize);
  });
}

void istft_backward(Launcher& launcher, const StftCall& call) {
  const std::int64_t length = call.framing.length;
  for_each_group(launcher, call, [&](StftCall group, std::int64_t /*first*/) {
    void* divided =
        launcher.scratch(group.signals * length * size_of(type_of(call, call.complex_samples)));
    run_step(launcher, group, FrameStep::divide, divided);
    group.samples = dense_signals(divided, {group.signals, 1}, length);
    if (group.one_sided) {
      group.scale *= 2;
      group.edge_scale = 0.5;
    }
    stft(launcher, group);
  });
}

}  // namespace structjit::ops::fft
