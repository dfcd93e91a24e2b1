#pragma once

#include "fft/cuda/factored/rounds.hpp"

namespace structjit::kernels {

/// FactoredLines for one length, whose radices are compiled in. A thread keeps all its butterflies
/// of a round in registers, so the rounds share one array, and need no tables.
template <class Config, class Kind>
class FixedLines {
 public:
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Slot = PointSlot<Real>;
  using Endpoints = RoundEndpoints<Real>;

  FixedLines(const Rounds& rounds, u32 live_lines)
      : reads_directly_(Kind::kMayRead && rounds.at[0].reads_directly),
        writes_directly_(Kind::kMayWrite && rounds.at[kRounds - 1].writes_directly),
        live_lines_(live_lines) {}

  static Slot* points() {
    extern __shared__ __align__(16) char line_memory[];
    return reinterpret_cast<Slot*>(line_memory);
  }

  static Point directed(Point value) { return Kind::kInverse ? Point(value.im, value.re) : value; }

  void transform(const Endpoints& endpoints) const { run_from<0, 1>(endpoints, {}); }

 private:
  static constexpr int kRounds = Config::kRadices.count();
  static constexpr u32 kLength = Config::kLength;
  static constexpr u32 kLines = Config::kLines;
  static constexpr u32 kThreads = Config::kThreads;

  /// The points of a line lie in runs of `run`, which start `pitch` apart.
  struct Spacing {
    u32 run = kLength;
    u32 pitch = kLength;

    constexpr u32 operator()(u32 position) const {
      return position + position / run * (pitch - run);
    }
  };

  /// A thread's butterflies in a round that has kButterflies on each line.
  template <u32 kButterflies>
  struct Share {
    static constexpr u32 kEach = (kLines * kButterflies + kThreads - 1) / kThreads;

    /// Calls `visit(i, line, index)` for each. Lines past the end of the signals are among them.
    template <class Visit>
    static void for_each(const Visit& visit) {
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) {
        const u32 number = threadIdx.x + i * kThreads;
        if ((i + 1) * kThreads > kLines * kButterflies && number >= kLines * kButterflies) break;
        visit(i, Config::kInterleaved || kLines == 1 ? number % kLines : number / kButterflies,
              Config::kInterleaved || kLines == 1 ? number / kLines : number % kButterflies);
      }
    }
  };

  /// The rounds so far have made transforms of kDone points, and left them as `before` says.
  template <int kRound, u32 kDone>
  void run_from(const Endpoints& endpoints, Spacing before) const {
    constexpr u32 kRadix = Config::kRadices.at[kRound];
    constexpr u32 kButterflies = kLength / kRadix;
    constexpr bool kIsLast = kRound + 1 == kRounds;
    constexpr Spacing kAfter =
        kIsLast ? Spacing{} : Spacing{kDone * kRadix, static_cast<u32>(run_pitch(kDone, kRadix))};
    using Own = Share<kButterflies>;
    const bool reads_directly = kRound == 0 && reads_directly_;
    const bool writes_directly = kIsLast && writes_directly_;

    Point values[Own::kEach][kRadix];
    if (reads_directly) {
      Own::for_each([&](u32 i, u32 line, u32 index) {
        // To repeat the last line takes no branch, which would keep the loads apart.
        const Slot* from = endpoints.from.at(min(line, live_lines_ - 1), index);
#pragma unroll
        for (int r = 0; r < int{kRadix}; ++r)
          values[i][r] = directed(from[i64{r * int{kButterflies}} * endpoints.from.stride]);
      });
    } else {
      __syncthreads();
      Own::for_each([&](u32 i, u32 line, u32 index) {
        const Slot* from = points() + line * Config::kPitch + before(index);
#pragma unroll
        for (u32 r = 0; r < kRadix; ++r) values[i][r] = from[before(r * kButterflies)];
      });
    }

    Own::for_each([&](u32 i, u32 /*line*/, u32 index) {
      if constexpr (kRound > 0) {
        Powers<Real, kRadix>(static_cast<Real>(index % kDone) * (Real{-2} / (kDone * kRadix)))
            .apply(values[i]);
      }
      transform_registers<kRadix, 1>(values[i]);
    });

    if (writes_directly) {
      Own::for_each([&](u32 i, u32 line, u32 index) {
        if (line >= live_lines_) return;
        Slot* to = endpoints.to.at(line, index);
#pragma unroll
        for (int r = 0; r < int{kRadix}; ++r) {
          to[i64{r * int{kButterflies}} * endpoints.to.stride] =
              directed(values[i][r] * endpoints.scale);
        }
      });
      return;
    }
    if (!reads_directly) __syncthreads();
    Own::for_each([&](u32 i, u32 line, u32 index) {
      Slot* to = points() + line * Config::kPitch + index / kDone * kAfter.pitch + index % kDone;
#pragma unroll
      for (u32 r = 0; r < kRadix; ++r) to[r * kDone] = values[i][r];
    });
    if constexpr (kIsLast) {
      __syncthreads();
    } else {
      run_from<kRound + 1, kDone * kRadix>(endpoints, kAfter);
    }
  }

  bool reads_directly_;
  bool writes_directly_;
  u32 live_lines_;
};

}  // namespace structjit::kernels
