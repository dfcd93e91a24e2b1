#pragma once

#include "common/cuda/warp.hpp"
#include "fft/cuda/arguments.hpp"
#include "fft/cuda/roots.hpp"

namespace structjit::kernels {

/// The DFT of the kCount values that lie kStride apart, in one thread's registers.
template <int kCount, int kStride, class Real>
void transform_registers(Complex<Real>* values) {
  if constexpr (kCount > 1) {
    constexpr int kHalf = kCount / 2;
    constexpr Roots<kHalf, -1, kHalf> kRoots;
    transform_registers<kHalf, 2 * kStride>(values);
    transform_registers<kHalf, 2 * kStride>(values + kStride);
    Complex<Real> joined[kCount];
#pragma unroll
    for (int k = 0; k < kHalf; ++k) {
      const Complex<Real> even = values[2 * k * kStride];
      const Complex<Real> odd = values[(2 * k + 1) * kStride];
      // With the root's larger part taken out, the whole butterfly is six multiply-adds.
      const bool is_steep = 4 * k > kHalf && 4 * k < 3 * kHalf;
      const Complex<Real> turned = is_steep ? times_i(odd) : odd;
      const auto major = static_cast<Real>(is_steep ? kRoots.im[k] : kRoots.re[k]);
      const auto ratio =
          static_cast<Real>(is_steep ? -kRoots.re[k] / kRoots.im[k] : kRoots.im[k] / kRoots.re[k]);
      const Complex<Real> term =
          k == 0 || 2 * k == kHalf
              ? turned
              : Complex<Real>(fma(-ratio, turned.im, turned.re), fma(ratio, turned.re, turned.im));
      joined[k] = {fma(major, term.re, even.re), fma(major, term.im, even.im)};
      joined[k + kHalf] = {fma(-major, term.re, even.re), fma(-major, term.im, even.im)};
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) values[k * kStride] = joined[k];
  }
}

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
  void run(Point (&values)[kRadix], bool is_first) const {
#pragma unroll
    for (int i = 0; i < kRadix / kFirstRadix; ++i)
      transform_registers<kFirstRadix, kRadix / kFirstRadix>(values + i);
#pragma unroll
    for (int round = 1; round < kRounds; ++round) {
      if (round > 1 || !is_first) synchronize();
      exchange(values, round);
      twiddles_[round].apply(values);
      transform_registers<kRadix, 1>(values);
    }
  }

  /// Returns a function from r to the value at minus the position of `values[r]`.
  template <class Value>
  static auto mirror(const Value (&values)[kRadix]) {
    const auto [line, thread] = after();
    auto* own = reinterpret_cast<Value*>(memory_of(line));
    synchronize();
#pragma unroll
    for (int r = 0; r < kRadix; ++r) own[thread + r * kThreadsInLine] = values[r];
    synchronize();
    return [own, t = thread](int r) {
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

  struct alignas(2 * sizeof(Real)) Slot {
    Real re;
    Real im;
  };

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
    constexpr int kPitch = line_pitch(kLength, kRadix, kInterleaved ? kLines : 1);
    return reinterpret_cast<Point*>(line_memory) + line * kPitch;
  }

  static void synchronize() {
    kInterleaved || kThreadsInLine > kWarpThreads ? __syncthreads() : __syncwarp();
  }

  static void exchange(Point (&values)[kRadix], int round) {
    const u32 done = done_before(round - 1);
    const u32 radix = round == 1 ? kFirstRadix : kRadix;
    const u32 butterflies = kRadix / radix;
    // Threads write runs of `done` points. Gaps between those put 16 threads in 16 pairs of banks.
    // A position is a thread's part plus a register's, with no bit in both, so each is spaced
    // alone.
    const auto spaced = [&](u32 position) {
      return position + (done < 16 ? position / largest(done * radix, 16U) * done : 0);
    };
    const auto target = [&](u32 butterfly) {
      return butterfly / done * done * radix + butterfly % done;
    };

    const LinePlace writer = round == 1 ? before() : after();
    Slot* to = reinterpret_cast<Slot*>(memory_of(writer.line)) + spaced(target(writer.thread));
#pragma unroll
    for (u32 r = 0; r < kRadix; ++r) {
      to[spaced(target(r % butterflies * kThreadsInLine) + r / butterflies * done)] = {
          values[r].re, values[r].im};
    }
    synchronize();
    const Slot* from = reinterpret_cast<Slot*>(memory_of(after().line)) + spaced(after().thread);
#pragma unroll
    for (u32 r = 0; r < kRadix; ++r) {
      const Slot slot = from[spaced(r * kThreadsInLine)];
      values[r] = {slot.re, slot.im};
    }
  }

  Powers<Real, kRadix> twiddles_[kRounds];
};

}  // namespace structjit::kernels
