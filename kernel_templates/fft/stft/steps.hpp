#pragma once

#include "fft/stft/bins.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels {

/// A FrameStep on a run of at most kRun positions of one line.
template <class Real, int kRun>
class FrameRun {
  using Point = Complex<Real>;

 public:
  FrameRun(const FrameStepArguments& step, i64 line, i64 first)
      : step_(step),
        framing_(step.call.framing),
        line_(line),
        first_(first),
        count_(kRun == 1 ? 1 : static_cast<int>(smallest<i64>(step.positions() - first, kRun))) {}

  void run() const {
    if (step_.step == FrameStep::cut) return cut();
    if (step_.step == FrameStep::correlate) return correlate();
    if (!step_.is_along_signals()) return detect_or_weigh();
#pragma unroll 1
    for (int part = 0; part < step_.sample_parts; ++part) along_signal(part);
  }

 private:
  Real& sample(i64 signal, i64 t, int part) const {
    const Signals& all = step_.call.samples;
    return static_cast<Real*>(
        all.data)[(signal * all.outer_stride + t * all.stride) * step_.sample_parts + part];
  }

  Real& row_element(i64 index, int part) const {
    return static_cast<Real*>(step_.rows)[index * step_.row_parts + part];
  }

  void cut() const {
    const i64 signal = line_ / framing_.frames;
    const i64 start = framing_.start_of(line_ - signal * framing_.frames);
    for (int i = 0; i < count_; ++i) {
      const int place = static_cast<int>(first_) + i;
      const i64 t = framing_.sample_at(start + place);
      const Real weight = framing_.weight<Real>(place);
      const i64 index = line_ * framing_.size + place;
      row_element(index, 0) = t < 0 ? 0 : sample(signal, t, 0) * weight;
      if (step_.row_parts == 2)
        row_element(index, 1) =
            t < 0 || step_.sample_parts == 1 ? 0 : sample(signal, t, 1) * weight;
    }
  }

  void correlate() const {
    const i64 signal = line_ / framing_.frames;
    const i64 start = framing_.start_of(line_ - signal * framing_.frames);
    const auto* synthesized = static_cast<const Real*>(step_.synthesized);
    for (int i = 0; i < count_; ++i) {
      const int place = static_cast<int>(first_) + i;
      const i64 t = framing_.sample_at(start + place);
      const i64 index = line_ * framing_.size + place;
      Real sum = 0;
      for (int part = 0; t >= 0 && part < step_.sample_parts; ++part) {
        Real term = row_element(index, part);
        if (synthesized != nullptr) {
          term -= 2 * framing_.weight<Real>(place) *
                  synthesized[(signal * framing_.length + t) * step_.sample_parts + part];
        }
        sum += term * sample(signal, t, part);
      }
      row_element(index, 0) = sum;
    }
  }

  void along_signal(int part) const {
    Real sums[kRun] = {};
    Real envelope[kRun] = {};
    for_each_term(first_, count_, [&](int i, i64 index, Real weight) {
      if (step_.step != FrameStep::divide) sums[i] += row_element(index, part) * weight;
      envelope[i] += weight * weight;
    });
    for (int i = 0; i < count_; ++i) {
      const i64 t = first_ + i;
      if (step_.step == FrameStep::divide) {
        row_element(line_ * framing_.length + t, part) =
            divided(sample(line_, t, part), envelope[i], t);
      } else if (step_.step == FrameStep::synthesize) {
        sample(line_, t, part) = divided(sums[i], envelope[i], t);
      } else {
        sample(line_, t, part) = sums[i] + sum_in_padding(t, part);
      }
    }
  }

  /// The half leaves room for the host's own rounding, when it checks the window.
  Real divided(Real value, Real envelope, i64 t) const {
    if (t >= framing_.end()) return 0;
    return envelope >= static_cast<Real>(kLeastEnvelope / 2) ? value / envelope : not_a_number();
  }

  /// Calls `use(position - first, index in the rows, weight)` for each frame over each position.
  template <class Use>
  void for_each_term(i64 first, int count, const Use& use) const {
    const auto* window = static_cast<const Real*>(framing_.window);
    const i64 last_frame = framing_.last_frame_over(first + count - 1);
    for (i64 frame = framing_.first_frame_over(first); frame <= last_frame; ++frame) {
      const auto place = static_cast<int>(first - framing_.start_of(frame));
      const i64 index = (line_ * framing_.frames + frame) * framing_.size + place;
      const int begin = kRun == 1 ? 0 : largest(framing_.window_begin - place, 0);
      const int end = kRun == 1 ? 1 : smallest(framing_.window_end - place, count);
      for (int i = begin; i < end; ++i)
        use(i, index + i, window == nullptr ? 1 : window[place + i - framing_.window_begin]);
    }
  }

  /// Over the copies that the padding has of sample t.
  Real sum_in_padding(i64 t, int part) const {
    const i64 length = framing_.length;
    const i64 pad = framing_.pad;
    if (framing_.pad_mode == PadMode::constant || (t > pad && t < length - 1 - pad)) return 0;
    double sum = 0;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      i64 begin = side == 0 ? -pad : length;
      i64 end = begin + pad;
      if (framing_.pad_mode == PadMode::replicate) {
        if (t != framing_.sample_at(begin)) continue;
      } else {
        const i64 copy = framing_.pad_mode == PadMode::circular ? t + (side == 0 ? -length : length)
                                                                : side * 2 * (length - 1) - t;
        begin = largest(begin, copy);
        end = smallest(end, copy + 1);
      }
#pragma unroll 1
      for (i64 position = begin; position < end; ++position) {
        for_each_term(position, 1, [&](int /*i*/, i64 index, Real weight) {
          sum += row_element(index, part) * weight;
        });
      }
    }
    return static_cast<Real>(sum);
  }

  void detect_or_weigh() const {
    const Signals& spectra = step_.call.spectra;
    const i64 signal = line_ / framing_.frames;
    Real* reals = static_cast<Real*>(spectra.data) + signal * spectra.outer_stride +
                  (line_ - signal * framing_.frames) * spectra.inner_stride;
    Point* bins = static_cast<Point*>(step_.rows) + line_ * spectra.length;
    for (i64 k = first_; k < first_ + count_; ++k) {
      const Point bin = bins[k];
      Real& real = reals[k * spectra.stride];
      if (step_.step == FrameStep::detect) {
        real = detected(step_.output, bin);
      } else {
        // As in PyTorch, the magnitude has a gradient of 0 at 0.
        const Real divisor = step_.output == StftOutput::power ? Real{0.5} : modulus(bin);
        bins[k] = divisor == 0 ? Point(0) : Point(bin.re / divisor * real, bin.im / divisor * real);
      }
    }
  }

  const FrameStepArguments& step_;
  const Framing& framing_;
  i64 line_;
  i64 first_;
  int count_;
};

template <class Config>
struct FrameSteps {
  using Arguments = FrameStepArguments;
  using Real = typename Config::Real;
  static constexpr int kPositions = Arguments::kBlockPositions;

#ifdef __CUDACC__
  static constexpr int kThreads = kPositions;
  /// Otherwise the most unrolled step would set the registers of all.
  static constexpr int kOccupancy = 4;

  static void run(const Arguments& step) {
    const i64 item = i64{blockIdx.x} * kThreads + threadIdx.x;
    const i64 line = item / step.positions();
    if (line < step.lines()) FrameRun<Real, 1>(step, line, item - line * step.positions()).run();
  }
#else
  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments step, i64 block) {
    const i64 runs = (step.positions() + kPositions - 1) / kPositions;
    FrameRun<Real, kPositions>(step, block / runs, block % runs * kPositions).run();
  }
#endif
};

}  // namespace structjit::kernels
