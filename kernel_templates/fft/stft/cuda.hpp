#pragma once

#include "fft/cuda/register_transform.hpp"
#include "fft/stft/bins.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// The one-sided spectra of kFrames successive frames of a real signal. A frame's samples are taken
/// in pairs, as a line of complex points, and transformed by Stockham's method with kRadices.
///
/// In the first round adjacent threads take adjacent points, which come straight from the signal.
/// In the later ones they take adjacent lines, which kPitch keeps in different banks for any radix.
/// Shared memory holds the lines, and then the window.
template <class Config>
class Stft {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Slot = PointSlot<Real>;
  static constexpr u32 kSize = Config::kSize;
  static constexpr u32 kPoints = kSize / 2;
  static constexpr u32 kFrames = Config::kFrames;
  static constexpr u32 kPitch = Config::kPitch;
  static constexpr u32 kFirstRadix = Config::kRadices.at[0];

 public:
  using Arguments = StftArguments;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;
  static_assert(kThreads % kFrames == 0);

  static void run(const Arguments& call) {
    const auto groups = static_cast<u32>((call.framing.frames + kFrames - 1) / kFrames);
    const u32 signal = blockIdx.x / groups;
    const i64 first = i64{blockIdx.x - signal * groups} * kFrames;
    const Group group{signal, first,
                      static_cast<u32>(smallest<i64>(call.framing.frames - first, kFrames))};
    first_round(call, group);
    rounds_from<1, kFirstRadix>();
    write(call, group);
  }

 private:
  struct Group {
    i64 signal;
    i64 first_frame;
    u32 frames;  ///< The lines after these repeat the last one.
  };

  static constexpr u32 kFirstButterflies = kPoints / kFirstRadix;
  static constexpr u32 kFirstEach = (kFrames * kFirstButterflies + kThreads - 1) / kThreads;
  using FirstValues = Point[kFirstEach][kFirstRadix];

  static Slot* line(u32 number) {
    extern __shared__ __align__(16) char line_memory[];
    return reinterpret_cast<Slot*>(line_memory) + number * kPitch;
  }

  /// The first round's butterflies write an odd distance apart, which avoids bank conflicts.
  static constexpr u32 spaced(u32 position) {
    return position + (kFirstRadix % 2 == 0 ? position / kFirstRadix : 0);
  }

  /// Fills a thread's registers with `point(line, first, offset)`, whose position is the sum of
  /// the last two. The offset is a constant.
  template <class Read>
  static void gather(FirstValues& values, const Group& group, const Read& point) {
#pragma unroll
    for (u32 i = 0; i < kFirstEach; ++i) {
      const u32 task = threadIdx.x + i * kThreads;
      const u32 number = smallest(task / kFirstButterflies, group.frames - 1);
#pragma unroll
      for (u32 r = 0; r < kFirstRadix; ++r)
        values[i][r] = point(number, task % kFirstButterflies, r * kFirstButterflies);
    }
  }

  /// Sets the first `count` of at most kMost reals, from line `first` on, to `fetch(i)` times
  /// `gain`. A batch is fetched before any of it is stored, so that its loads overlap.
  template <u32 kMost, class Fetch>
  static void fill_lines(u32 first, u32 count, const Fetch& fetch, Real gain = 1) {
    constexpr u32 kBatch = smallest<u32>((kMost + kThreads - 1) / kThreads, 8);
#pragma unroll 1
    for (u32 start = threadIdx.x; start < count; start += kBatch * kThreads) {
      Real fetched[kBatch];
#pragma unroll
      for (u32 j = 0; j < kBatch; ++j)
        fetched[j] = fetch(smallest(start + j * kThreads, count - 1));
#pragma unroll
      for (u32 j = 0; j < kBatch; ++j) {
        const u32 i = start + j * kThreads;
        if (i < count)
          reinterpret_cast<Real*>(line(first + i / kSize))[i % kSize] = fetched[j] * gain;
      }
    }
  }

  static void read(const Arguments& call, const Group& group, FirstValues& values) {
    const Framing& framing = call.framing;
    const Real* samples =
        static_cast<const Real*>(call.samples.data) + group.signal * call.samples.outer_stride;
    const i64 start = framing.start_of(group.first_frame);
    if (call.samples.stride != 1 || !framing.is_interior(group.first_frame, group.frames)) {
      fill_lines<kFrames * kSize>(0, group.frames * kSize, [&](u32 i) -> Real {
        const i64 t = framing.sample_at(start + i / kSize * framing.hop + i % kSize);
        return t < 0 ? 0 : samples[t * call.samples.stride];
      });
      __syncthreads();
      gather(values, group, [](u32 number, u32 first, u32 offset) -> Point {
        return line(number)[first + offset];
      });
      return;
    }
    const Real* from = samples + start;
    const auto pair = [&](u32 number, u32 first, u32 offset) {
      return from + (number * framing.hop + 2 * first) + 2 * offset;
    };
    if (reinterpret_cast<u64>(from) % sizeof(Point) == 0 && framing.hop % 2 == 0) {
      gather(values, group, [&](u32 number, u32 first, u32 offset) {
        Pack<Real, 2> pack;
        pack.load(pair(number, first, offset));
        return Point(pack.get(0), pack.get(1));
      });
    } else {
      gather(values, group, [&](u32 number, u32 first, u32 offset) {
        const Real* parts = pair(number, first, offset);
        return Point(parts[0], parts[1]);
      });
    }
  }

  static void first_round(const Arguments& call, const Group& group) {
    FirstValues values;
    read(call, group, values);
    // It also takes out the factor of 2 that `separated` leaves.
    const auto gain = static_cast<Real>(call.scale / 2);
    fill_lines<kSize>(kFrames, kSize, [&](u32 t) { return call.framing.weight<Real>(t); }, gain);
    __syncthreads();

#pragma unroll
    for (u32 i = 0; i < kFirstEach; ++i) {
      const u32 task = threadIdx.x + i * kThreads;
      if (task >= kFrames * kFirstButterflies) break;
      const u32 index = task % kFirstButterflies;
#pragma unroll
      for (u32 r = 0; r < kFirstRadix; ++r) {
        const Point weights = line(kFrames)[index + r * kFirstButterflies];
        values[i][r] = {values[i][r].re * weights.re, values[i][r].im * weights.im};
      }
      transform_registers<kFirstRadix, 1>(values[i]);
      Slot* to = line(task / kFirstButterflies) + index * spaced(kFirstRadix);
#pragma unroll
      for (u32 r = 0; r < kFirstRadix; ++r) to[r] = values[i][r];
    }
    __syncthreads();
  }

  /// The rounds so far have made transforms of kDone points.
  template <int kRound, u32 kDone>
  static void rounds_from() {
    if constexpr (kDone < kPoints) {
      constexpr u32 kRadix = Config::kRadices.at[kRound];
      constexpr u32 kButterflies = kPoints / kRadix;
      constexpr u32 kThreadsInLine = kThreads / kFrames;
      constexpr u32 kEach = (kButterflies + kThreadsInLine - 1) / kThreadsInLine;
      const auto place = [](u32 position) { return kRound == 1 ? spaced(position) : position; };
      Slot* const points = line(threadIdx.x % kFrames);
      Point values[kEach][kRadix];
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) {
        const u32 index = threadIdx.x / kFrames + i * kThreadsInLine;
        if (index >= kButterflies) break;
        const Slot* from = points + place(index);
#pragma unroll
        for (u32 r = 0; r < kRadix; ++r) values[i][r] = from[place(r * kButterflies)];
      }
      __syncthreads();
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) {
        const u32 index = threadIdx.x / kFrames + i * kThreadsInLine;
        if (index >= kButterflies) break;
        const u32 twiddle = index % kDone;
        Powers<Real, kRadix>(static_cast<Real>(twiddle) * (Real{-2} / (kDone * kRadix)))
            .apply(values[i]);
        transform_registers<kRadix, 1>(values[i]);
        Slot* to = points + ((index - twiddle) * kRadix + twiddle);
#pragma unroll
        for (u32 r = 0; r < kRadix; ++r) to[r * kDone] = values[i][r];
      }
      __syncthreads();
      rounds_from<kRound + 1, kDone * kRadix>();
    }
  }

  /// A thread keeps one pair of mirrored frequencies, and so one twiddle, from frame to frame.
  static void write(const Arguments& call, const Group& group) {
    using Element = Conditional<Config::kOutput == StftOutput::complex, Point, Real>;
    constexpr u32 kPairs = kPoints / 2 + 1;
    constexpr u32 kAbreast = largest<u32>(kThreads / kPairs, 1);
    const u32 first = threadIdx.x / kPairs;
    if (first >= kAbreast) return;
    const Signals& spectra = call.spectra;
    Element* start = static_cast<Element*>(spectra.data) + group.signal * spectra.outer_stride +
                     (group.first_frame + first) * spectra.inner_stride;
    const bool is_aligned = reinterpret_cast<u64>(spectra.data) % sizeof(Element) == 0;
#pragma unroll 1
    for (u32 k = threadIdx.x % kPairs; k < kPairs; k += kThreads) {
      const Point twiddle = phase(static_cast<Real>(k) * (Real{-1} / kPoints));
      const Real gain = k == 0 ? static_cast<Real>(call.edge_scale) : 1;
      const u32 mirror = k == 0 ? 0 : kPoints - k;
      Element* low = start + k * spectra.stride;
      Element* high = start + (kPoints - k) * spectra.stride;
#pragma unroll 2
      for (u32 number = first; number < group.frames; number += kAbreast) {
        const auto bins = separated<Real>(line(number)[k], line(number)[mirror], twiddle);
        store(low, bins.low * gain, is_aligned);
        store(high, bins.high * gain, is_aligned);
        low += kAbreast * spectra.inner_stride;
        high += kAbreast * spectra.inner_stride;
      }
    }
  }

  static void store(Real* to, Point value, bool /*is_aligned*/) {
    *to = detected(Config::kOutput, value);
  }

  static void store(Point* to, Point value, bool is_aligned) {
    if (is_aligned) {
      Pack<Real, 2> pack;
      pack.set(0, value.re);
      pack.set(1, value.im);
      pack.store(&to->re);
    } else {
      *to = value;
    }
  }
};

}  // namespace structjit::kernels
