#pragma once

#include "fft/cuda/arguments.hpp"
#include "fft/cuda/register_transform.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// Which line of a block a thread works on, and its number among that line's threads.
struct LinePlace {
  u32 line;
  u32 thread;
};

/// The DFT of each of a block's kLines lines of kLength points, by Stockham's method.
///
/// Thread t of a line holds the kRadix points t + r * kThreadsInLine, before and after. Each round
/// is a DFT in registers, and between rounds the points cross shared memory. Adjacent threads take
/// adjacent points or, where "interleaved", adjacent lines; that may differ before and after.
template <class Config>
class LineTransform {
 public:
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kLength = Config::kLength;
  static constexpr int kRadix = Config::kRadix;
  static constexpr int kLines = Config::kLines;
  static constexpr int kThreadsInLine = kLength / kRadix;
  static constexpr int kThreads = kLines * kThreadsInLine;

  static LinePlace before() { return place(Config::kInterleavedBefore); }
  static LinePlace after() { return place(Config::kInterleavedAfter); }

  LineTransform() {
#pragma unroll
    for (int round = 1; round < kRounds; ++round) {
      const int done = done_before(round);
      twiddles_[round] = Powers<Real, kRadix>(static_cast<Real>(after().thread % done) *
                                              (Real{-2} / (done * kRadix)));
    }
  }

  /// `is_first` promises that the block has not used its shared memory yet.
  ///
  /// Two things come almost free with the twiddles. Under `kTwisted`, the input is real, and
  /// position t is multiplied by the phase of t / (2 kLength). Under `kScaled`, the outputs are by
  /// `factor`.
  template <bool kTwisted = false, bool kScaled = false>
  void run(Point (&values)[kRadix], bool is_first, Point factor = {}) const {
    constexpr int kButterflies = kRadix / kFirstRadix;
    if constexpr (kTwisted) {
      constexpr Roots<kFirstRadix, 1, 2 * kFirstRadix> kTwist;
#pragma unroll
      for (int r = kButterflies; r < kRadix; ++r)
        values[r] = kTwist.template at<Real>(r / kButterflies) * values[r].re;
    }
#pragma unroll
    for (int i = 0; i < kButterflies; ++i)
      transform_registers<kFirstRadix, kButterflies>(values + i);
    if constexpr (kScaled && kRounds == 1) {
#pragma unroll
      for (Point& value : values) value = value * factor;
    }
    run_from<1, kTwisted, kScaled>(values, is_first, factor);
  }

  /// Puts the line in shared memory, in order, for all its threads to read.
  template <class Value>
  static const Value* share(const Value (&values)[kRadix]) {
    const auto [line, thread] = after();
    auto* own = reinterpret_cast<Value*>(memory_of(line));
    synchronize();
#pragma unroll
    for (int r = 0; r < kRadix; ++r) own[thread + r * kThreadsInLine] = values[r];
    synchronize();
    return own;
  }

  /// Returns a function from r to the value at minus the position of `values[r]`.
  template <class Value>
  static auto mirror(const Value (&values)[kRadix]) {
    return [own = share(values), t = after().thread](int r) {
      return own[r == 0 ? -t % kLength : kLength - r * kThreadsInLine - t];
    };
  }

  /// The sum of `value` over a line's threads, which must not be interleaved.
  static Point total(Point value) {
    constexpr int kWarps = kThreadsInLine / kWarpThreads;
#pragma unroll
    for (int mask = 1; mask < smallest(kThreadsInLine, kWarpThreads); mask *= 2)
      value = value + shuffle_xor(value, mask);
    if constexpr (kWarps > 1) {
      Point* sums = memory_of(after().line);
      synchronize();
      if (threadIdx.x % kWarpThreads == 0) sums[after().thread / kWarpThreads] = value;
      synchronize();
      value = sums[0];
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) value = value + sums[warp];
    }
    return value;
  }

 private:
  static constexpr bool kInterleaved = Config::kInterleavedBefore || Config::kInterleavedAfter;
  static constexpr int kRounds =
      kLength <= kRadix ? 1 : (log2_of(kLength) - 1) / largest(log2_of(kRadix), 1) + 1;
  /// The first round needs no twiddles, so it takes the odd radix.
  static constexpr int kFirstRadix = kLength >> ((kRounds - 1) * log2_of(kRadix));

  using Slot = PointSlot<Real>;

  static LinePlace place(bool interleaved) {
    if (interleaved) return {threadIdx.x % kLines, threadIdx.x / kLines};
    return {threadIdx.x / kThreadsInLine, threadIdx.x % kThreadsInLine};
  }

  /// The length of the transforms that the rounds before this one have made.
  static constexpr int done_before(int round) {
    constexpr int kRadixBits = log2_of(kRadix);
    return round == 0 ? 1 : kFirstRadix << ((round - 1) * kRadixBits);
  }

  static Point* memory_of(u32 line) {
    extern __shared__ __align__(16) char line_memory[];
    constexpr int kPitch =
        Config::kDense ? kLength : line_pitch(kLength, kRadix, kInterleaved ? kLines : 1);
    return reinterpret_cast<Point*>(line_memory) + line * kPitch;
  }

  static void synchronize() {
    kInterleaved || kThreadsInLine > kWarpThreads ? __syncthreads() : __syncwarp();
  }

  template <int kRound, bool kTwisted, bool kScaled>
  void run_from(Point (&values)[kRadix], bool is_first, Point factor) const {
    if constexpr (kRound < kRounds) {
      if (!is_first) synchronize();
      exchange(values, kRound);
      Powers<Real, kRadix> twiddles = twiddles_[kRound];
      if constexpr (kTwisted) twiddles = twiddles.template advanced<2 * done_before(kRound + 1)>();
      twiddles.template apply<kScaled && kRound + 1 == kRounds>(values, factor);
      transform_registers<kRadix, 1>(values);
      run_from<kRound + 1, kTwisted, kScaled>(values, false, factor);
    }
  }

  static void exchange(Point (&values)[kRadix], int round) {
    const u32 done = done_before(round - 1);
    const u32 radix = round == 1 ? kFirstRadix : kRadix;
    const u32 butterflies = kRadix / radix;
    // Threads write runs of `done` points. Gaps between those put 16 threads in 16 pairs of banks.
    // A position is a thread's part plus a register's, with no bit in both, so each is spaced
    // alone.
    const auto spaced = [&](u32 position) {
      return position +
             (done < 16 && !Config::kDense ? position / largest(done * radix, 16U) * done : 0);
    };
    const auto target = [&](u32 butterfly) {
      return butterfly / done * done * radix + butterfly % done;
    };

    const LinePlace writer = round == 1 ? before() : after();
    Slot* to = reinterpret_cast<Slot*>(memory_of(writer.line)) + spaced(target(writer.thread));
#pragma unroll
    for (u32 r = 0; r < kRadix; ++r) {
      to[spaced(target(r % butterflies * kThreadsInLine) + r / butterflies * done)] = values[r];
    }
    synchronize();
    const Slot* from = reinterpret_cast<Slot*>(memory_of(after().line)) + spaced(after().thread);
#pragma unroll
    for (u32 r = 0; r < kRadix; ++r) values[r] = from[spaced(r * kThreadsInLine)];
  }

  Powers<Real, kRadix> twiddles_[kRounds];
};

}  // namespace structjit::kernels
