#pragma once

#include "kit/gemm/warp_mma.hpp"
#include "kit/ptx/cp_async.hpp"
#include "monarch/cuda/arguments.hpp"

namespace structjit::kernels {

/// Calls `visit` with this warp's share of the numbers below kCount.
template <u32 kCount, u32 kWarps, int kUnrolled, class Visit>
void share_among_warps(const Visit& visit) {
  const u32 warp = threadIdx.x / kWarpThreads % kWarps;
#pragma unroll kUnrolled
  for (u32 first = 0; first < kCount; first += kWarps) {
    if (kCount % kWarps == 0 || first + warp < kCount) visit(first + warp);
  }
}

/// A few rows in shared memory, feature by feature. So any permutation of the features is only a
/// choice of addresses.
///
/// Rows arrive in groups of eight units by one octet, in the room that those features will have.
/// The warp that copied a group then transposes it where it is.
template <class Config, int kFeatures>
class FeatureTile {
  using Data = typename Config::Data;
  static constexpr int kOctets = Config::kProgram.octets;
  static constexpr int kWarps = Config::kProgram.warps;
  static constexpr u32 kStride = Config::kProgram.stride;
  static constexpr int kZeros = Config::kProgram.zeros_offset();
  static constexpr int kPlaneBytes = plane_bytes(kFeatures);

 public:
  explicit FeatureTile(int offset) : address_(dynamic_shared() + offset) {}

  /// The word of a unit that holds this lane's two rows.
  u32* word_at(u32 feature, int octet) const {
    return shared_pointer<u32>(at(feature, octet) + lane_index() % 4 * 4);
  }

  /// Four blocks of 8 features by 8 rows. Each lane names one of their 32 units.
  template <bool kTransposed>
  OperandFragment load_features(u32 feature, bool exists, u32 octet) const {
    return ldmatrix_x4<kTransposed>(exists ? at(feature, octet) : dynamic_shared() + kZeros);
  }

  /// Rows from `rows` on read as zeros.
  template <RowLayout kLayout>
  void start_load(const SlicedRows& from, int slice, i64 first_row, i64 rows) const {
    using Units = UnitsOf<kLayout>;
    if (first_row >= rows) return;
    const u32 present = smallest<i64>(rows - first_row, kUnit * kOctets);
    Units::template for_each_group<8>([&](u32 first_unit, u32 octet) {
      const u32 unit = first_unit + lane_index() % 8;
#pragma unroll
      for (u32 half = 0; half < kUnit; half += 4) {
        const u32 row = kUnit * octet + half + lane_index() / 8;
        cp_async_16(arrival<Units>(unit, row, octet),
                    Units::find(from, slice, first_row + row, unit),
                    row < present && Units::has(unit));
      }
    });
  }

  /// After this thread's copies have ended. Other warps see the tile after a barrier.
  template <RowLayout kLayout>
  void finish_load() const {
    using Units = UnitsOf<kLayout>;
    __syncwarp();
    Units::template for_each_group<8>([&](u32 first_unit, u32 octet) {
      OperandFragment fragments[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 unit = first_unit + 4 * half + lane_index() / 8;
        fragments[half] = ldmatrix_x4<true>(arrival<Units>(unit, lane_index(), octet));
      }
      __syncwarp();
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        *word_at(Units::first_feature(first_unit + i) + lane_index() / 4, octet) =
            fragments[i / 4].words[i % 4];
      }
    });
  }

  /// A lane gets one unit of one row, a pair of features from each of four transpositions. Each
  /// lane starts from another pair, so that the features of one transposition lie in different
  /// banks.
  template <RowLayout kLayout>
  void store(const SlicedRows& to, int slice, i64 first_row, i64 rows) const {
    using Units = UnitsOf<kLayout>;
    const u32 present = smallest<i64>(rows - first_row, kUnit * kOctets);
    Units::template for_each_group<4>([&](u32 first_unit, u32 octet) {
      const u32 taker = lane_index() % 8 / 2;
      const u32 within = (lane_index() / 8 + taker) % 4 * 2 + lane_index() % 2;
      const OperandFragment pairs = load_features<true>(
          Units::first_feature(first_unit + taker) + within, Units::has(first_unit + taker), octet);
      const u32 unit = first_unit + lane_index() % 4;
      const u32 row = kUnit * octet + lane_index() / 4;
      const auto in_order = bit_cast<uint4>(rotated(pairs, -lane_index()));
      auto* address = reinterpret_cast<uint4*>(Units::find(to, slice, first_row + row, unit));
      if (Units::has(unit) && row < present) __stwb(address, in_order);
    });
  }

 private:
  template <RowLayout kLayout>
  struct UnitsOf {
    static constexpr u32 kCount = kLayout.units;
    static constexpr u32 kRun = kLayout.run;

    static bool has(u32 unit) { return kCount % 8 == 0 || unit < kCount; }

    static u32 first_feature(u32 unit) {
      return kUnit * (kLayout.turned != 0 ? unit % kRun * (kCount / kRun) + unit / kRun : unit);
    }

    static Data* find(const SlicedRows& all, int slice, i64 row, u32 unit) {
      const u32 within =
          kRun == kCount ? unit * kUnit : unit / kRun * all.pitch + unit % kRun * kUnit;
      return static_cast<Data*>(all.data) + row * all.row_stride +
             (slice * all.slice_stride + within);
    }

    /// The warps share out groups of kSize units by one octet.
    template <u32 kSize, class Visit>
    static void for_each_group(const Visit& visit) {
      constexpr u32 kGroups = (kCount + kSize - 1) / kSize;
      share_among_warps<kGroups * kOctets, kWarps, 4>(
          [&](u32 item) { visit(item % kGroups * kSize, item / kGroups); });
    }
  };

  u32 at(u32 feature, u32 octet) const {
    const u32 permutation = kStride == 0 ? 0 : feature / largest(kStride, 1U) % kUnit;
    return address_ + 16 * (feature ^ permutation) + octet * kPlaneBytes;
  }

  /// A row of a group must stay within 128 aligned bytes, or each of its units would be a request
  /// of its own to the L2 cache.
  template <class Units>
  u32 arrival(u32 unit, u32 row, u32 octet) const {
    const u32 host = Units::first_feature(unit / kUnit * kUnit + row % kUnit);
    return address_ + 16 * (host + (unit ^ row) % kUnit) + octet * kPlaneBytes;
  }

  /// Word i of the result is word i + `by`, modulo 4.
  static OperandFragment rotated(OperandFragment fragment, u32 by) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const OperandFragment old = fragment;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fragment.words[i] = (by & bit) != 0 ? old.words[(i + bit) % 4] : old.words[i];
    }
    return fragment;
  }

  u32 address_;
};

}  // namespace structjit::kernels
