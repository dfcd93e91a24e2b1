#pragma once

#include "kit/gemm/warp_mma.hpp"
#include "kit/ptx/memory.hpp"
#include "monarch/cuda/arguments.hpp"

// What a block-diagonal factor does with FeatureTiles. Its weights are operand A of mma.sync, and
// the tiles' octets are B.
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

/// The features on one side of a factor, kSize for each of its blocks.
template <FactorShape kShape, int kSize>
struct FactorSide {
  static constexpr int kPatches = patches_in(kSize);

  static bool has(u32 index) { return kSize % kPatch == 0 || index < kSize; }

  static u32 feature(u32 block, u32 index) {
    return kShape.interleaved != 0 ? index * kShape.blocks + block : block * kSize + index;
  }

  /// Each lane names a feature of the block, and an octet.
  template <bool kTransposed, class Tile>
  static OperandFragment load(const Tile& tile, u32 block, u32 index, u32 octet) {
    return tile.template load_features<kTransposed>(feature(block, index), has(index), octet);
  }
};

/// The weights of a slice, in global memory or, if the program keeps them, in shared memory.
template <class Config, FactorShape kShape>
class Factor {
  using Data = typename Config::Data;
  using Inputs = FactorSide<kShape, kShape.inputs>;
  using Outputs = FactorSide<kShape, kShape.outputs>;
  static constexpr bool kKept = Config::kProgram.keeps_weights != 0;
  static constexpr bool kPacked = Config::kProgram.packs(kShape);
  static constexpr bool kTransposed = kShape.transposed != 0;
  static constexpr u32 kWarps = Config::kProgram.warps;
  static constexpr u32 kBlocks = kShape.blocks;
  static constexpr u32 kFragments = kShape.patches() * kPatchBytes / sizeof(OperandFragment);
  static constexpr int kAtOnce = Config::kProgram.warp_octets;

 public:
  /// Starts any copy to `offset` of shared memory.
  Factor(const FactorWeights& weights, int slice, int offset, const void* bias = nullptr,
         i64 bias_stride = 0)
      : global_(static_cast<const uint4*>(weights.data) + u64{kFragments} * slice),
        shared_(dynamic_shared() + offset),
        bias_(bias == nullptr ? nullptr
                              : static_cast<const Data*>(bias) +
                                    slice * kBlocks * kShape.outputs * bias_stride),
        bias_stride_(bias_stride) {
    if constexpr (kKept && kBlocks > 0) {
      for (u32 i = threadIdx.x; i < kFragments; i += kWarps * kWarpThreads) {
        if constexpr (kPacked) {
          cp_async_16(shared_ + i * sizeof(OperandFragment), global_ + i, true);
        } else {
          start_unit(weights, slice, i);
        }
      }
    }
  }

  /// A warp takes all of a block's inputs for a few octets before it writes, so `to` may be `from`.
  template <class Tile>
  void multiply(const Tile& from, const Tile& to) const {
    // A branch further in would keep the weights' loads from starting together.
    bias_ == nullptr ? multiply_blocks<false>(from, to) : multiply_blocks<true>(from, to);
  }

 private:
  /// A patch that was not packed has the rows that it has in memory, swizzled for ldmatrix.
  u32 address_of(u32 patch, u32 row, u32 unit) const {
    return shared_ + patch * kPatchBytes + (row * 4 + (unit ^ row / 2 % 4)) * sizeof(uint4);
  }

  void start_unit(const FactorWeights& weights, int slice, u32 number) const {
    const u32 patch = number / (4 * kPatch);
    const u32 first_input = patch % Inputs::kPatches * kPatch;
    const u32 first_output = patch / Inputs::kPatches % Outputs::kPatches * kPatch;
    const u32 block = slice * kBlocks + patch / (Inputs::kPatches * Outputs::kPatches);
    const u32 row = (kTransposed ? first_input : first_output) + number / 4 % kPatch;
    const u32 column = (kTransposed ? first_output : first_input) + number % 4 * kUnit;
    cp_async_16(
        address_of(patch, number / 4 % kPatch, number % 4),
        static_cast<const Data*>(weights.data) + block * weights.block_stride +
            row * weights.row_stride + column,
        Inputs::has(kTransposed ? row : column) && Outputs::has(kTransposed ? column : row));
  }

  template <bool kBiased, class Tile>
  void multiply_blocks(const Tile& from, const Tile& to) const {
    constexpr u32 kGroups = Config::kProgram.octets / kAtOnce;
    constexpr bool kIsLight = kShape.patches() == kBlocks && Config::kProgram.summed.blocks == 0;
    share_among_warps<kBlocks * kGroups, kWarps, kIsLight ? 2 : 1>([&](u32 item) {
      multiply_block<kBiased>(from, to, item / kGroups, item % kGroups * kAtOnce);
    });
  }

  OperandFragment weights_at(u32 block, int m, int step) const {
    const u32 patch = (block * Outputs::kPatches + m / 2) * Inputs::kPatches + step / 2;
    if constexpr (!kPacked) {
      const u32 output = m % 2 * 2 + lane_index() / 8 % 2;
      const u32 input = step % 2 * 2 + lane_index() / 16;
      return ldmatrix_x4<kTransposed>(
          address_of(patch, (kTransposed ? input : output) * kUnit + lane_index() % 8,
                     kTransposed ? output : input));
    }
    const u32 index = (patch * 4 + m % 2 * 2 + step % 2) * kWarpThreads + lane_index();
    return bit_cast<OperandFragment>(kKept ? shared_pointer<uint4>(shared_)[index]
                                           : __ldg(global_ + index));
  }

  template <bool kBiased, class Tile>
  void multiply_block(const Tile& from, const Tile& to, u32 block, int first_octet) const {
    OperandFragment inputs[Inputs::kPatches][kAtOnce];
#pragma unroll
    for (int i = 0; i < Inputs::kPatches * kAtOnce; ++i) {
      inputs[i / kAtOnce][i % kAtOnce] = Inputs::template load<true>(
          from, block, i / kAtOnce * kPatch + lane_index(), first_octet + i % kAtOnce);
    }
    __syncwarp();
#pragma unroll
    for (int m = 0; m < (kShape.outputs + kMmaM - 1) / kMmaM; ++m) {
      AccFragment<kUnit * kAtOnce> sums{};
#pragma unroll
      for (int step = 0; step < (kShape.inputs + 15) / 16; ++step) {
        const OperandFragment left = weights_at(block, m, step);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          mma_m16n8k16<Data>(sums.at + 4 * i, left, inputs[step / 2][i].words + step % 2 * 2);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32 index = kMmaM * m + sums.row_of(2 * half);
        if (!Outputs::has(index)) continue;
        const u32 feature = Outputs::feature(block, index);
        const float bias = kBiased ? widen(bias_[feature * bias_stride_]) : -0.0F;  // -0 is free.
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const float* pair = sums.at + 4 * i + 2 * half;
          *to.word_at(feature, first_octet + i) = pack_pair<Data>(pair[0] + bias, pair[1] + bias);
        }
      }
    }
  }

  const uint4* global_;
  u32 shared_;
  const Data* bias_;
  i64 bias_stride_;
};

/// A factor's gradient, summed in registers over all the tiles of a thread block.
template <class Config, FactorShape kShape>
class FactorGradient {
  using Inputs = FactorSide<kShape, kShape.inputs>;
  using Outputs = FactorSide<kShape, kShape.outputs>;
  static constexpr u32 kWarps = Config::kProgram.warps;
  static constexpr u32 kPatches = kShape.patches();
  static constexpr int kOwn = (kPatches + kWarps - 1) / kWarps;

 public:
  template <class OutputTile, class InputTile>
  void add(const OutputTile& outputs, const InputTile& inputs) {
    constexpr int kOctets = Config::kProgram.octets;
    static_assert(kOctets % 2 == 0);
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const Patch patch(own);
      if (!patch.exists) continue;
#pragma unroll 1
      for (int octet = 0; octet < kOctets; octet += 2) {
        const u32 line = lane_index() % 8;
        const u32 minor = lane_index() / 8 % 2;
        const u32 major = lane_index() / 16;
        OperandFragment rows[2];
        OperandFragment columns[2];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          rows[i] = Outputs::template load<false>(
              outputs, patch.block, patch.down * kPatch + 16 * i + 8 * minor + line, octet + major);
          columns[i] = Inputs::template load<false>(
              inputs, patch.block, patch.across * kPatch + 16 * i + 8 * major + line,
              octet + minor);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          mma_m16n8k16<typename Config::Data>(sums_[own][i / 4].at + i % 4 * 4, rows[i / 4],
                                              columns[i / 2 % 2].words + i % 2 * 2);
        }
      }
    }
  }

  /// `to` is [blocks, outputs, inputs].
  void write(float* to) const {
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const Patch patch(own);
#pragma unroll
      for (int i = 0; i < kPatch; i += 2) {
        const u32 row = patch.down * kPatch + i / 16 * 16 + AccFragment<kPatch>::row_of(i % 16);
        const u32 column = patch.across * kPatch + AccFragment<kPatch>::column_of(i % 16);
        if (!patch.exists || !Outputs::has(row) || !Inputs::has(column)) continue;
        float* first = to + (patch.block * kShape.outputs + row) * kShape.inputs + column;
        const float* pair = sums_[own][i / 16].at + i % 16;
        if constexpr (kShape.inputs % 2 == 0) {
          *reinterpret_cast<float2*>(first) = {pair[0], pair[1]};
        } else {
          first[0] = pair[0];
          if (Inputs::has(column + 1)) first[1] = pair[1];
        }
      }
    }
  }

 private:
  struct Patch {
    bool exists;
    u32 block;
    u32 down;
    u32 across;

    explicit Patch(int own) {
      const u32 number = own * kWarps + threadIdx.x / kWarpThreads;
      exists = kPatches % kWarps == 0 || number < kPatches;
      block = number / Inputs::kPatches / Outputs::kPatches;
      down = number / Inputs::kPatches % Outputs::kPatches;
      across = number % Inputs::kPatches;
    }
  };

  AccFragment<kPatch> sums_[kOwn][2] = {};
};

}  // namespace structjit::kernels
