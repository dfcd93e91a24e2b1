#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/epilogue/user_epilogue.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/ptx/warp.hpp"
#include "monarch/cuda/arguments.hpp"
#include "monarch/cuda/factor.hpp"

namespace structjit::kernels {

/// A block makes one patch, and a thread one word of it. A patch is four A fragments: two steps of
/// K for its upper half, and then two for its lower half.
template <class Config>
struct Patches {
  using Arguments = PatchArguments;
  static constexpr int kThreads = Arguments::kThreads;

  static void run(const Arguments& arguments) {
    u32 patch = blockIdx.x;
    const Arguments::Factor* factor = arguments.factors;
    for (; patch >= factor->patches; ++factor) patch -= factor->patches;
    const Matrices& weights = factor->weights;
    const u32 across = patches_in(weights.columns);
    const u32 down = patches_in(weights.rows);

    const int word = threadIdx.x % 4;
    const int lane = threadIdx.x / 4 % kWarpThreads;
    const int fragment = threadIdx.x / 4 / kWarpThreads;
    const int row = patch / across % down * kPatch + fragment / 2 * 16 + word % 2 * 8 + lane / 4;
    const int column = patch % across * kPatch + fragment % 2 * 16 + word / 2 * 8 + lane % 4 * 2;
    const auto bits_at = [&](int c) -> u32 {
      if (row >= weights.rows || c >= weights.columns) return 0;
      return static_cast<const u16*>(weights.data)[weights.offset(patch / across / down, row, c)];
    };
    static_cast<u32*>(factor->packed)[u64{patch} * kThreads + threadIdx.x] =
        bits_at(column) | bits_at(column + 1) << 16;
  }
};

/// Runs a TileProgram on tile after tile of rows, for small blocks and 16-bit types.
template <class Config>
class RowTiles {
  using Data = typename Config::Data;
  static constexpr RowLayout kMain = Config::kProgram.main;
  static constexpr RowLayout kOther = Config::kProgram.other;
  static constexpr RowLayout kResult = Config::kProgram.result;
  static constexpr FactorShape kBefore = Config::kProgram.before;
  static constexpr FactorShape kSummed = Config::kProgram.summed;
  static constexpr FactorShape kAfter = Config::kProgram.after;
  static constexpr int kRows = kUnit * Config::kProgram.octets;
  using MainTile = FeatureTile<Config, Config::kProgram.main_features()>;
  using OtherTile = FeatureTile<Config, kOther.units * kUnit>;

 public:
  using Arguments = ArgumentsOf<Config, RowTileArguments>;
  static constexpr int kThreads = Config::kProgram.warps * kWarpThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    constexpr int kZeros = Config::kProgram.zeros_offset();
    if (threadIdx.x == 0) *shared_pointer<uint4>(dynamic_shared() + kZeros) = {};
    if constexpr (kSummed.blocks == 0) {
      walk(arguments, [](const MainTile& /*main*/, const OtherTile& /*other*/) {});
    } else {
      FactorGradient<Config, kSummed> gradient;
      walk(arguments, [&](const MainTile& main, const OtherTile& other) {
        Config::kProgram.main_is_output != 0 ? gradient.add(main, other)
                                             : gradient.add(other, main);
      });
      constexpr u64 kWeights = kSummed.blocks * kSummed.outputs * kSummed.inputs;
      if (arguments.partials != nullptr) gradient.write(arguments.partials + blockIdx.x * kWeights);
    }
  }

 private:
  /// A turn commits one cp.async group for the other tile, if the program has one, and then one
  /// for the main tile. The turns before the first fill the stages.
  template <class AddGradient>
  static void walk(const Arguments& arguments, const AddGradient& add_gradient) {
    constexpr TileProgram kProgram = Config::kProgram;
    constexpr bool kHasOther = kSummed.blocks > 0;
    constexpr int kMainStages = kProgram.main_stages;
    constexpr int kOtherStages = largest(kProgram.other_stages, 1);
    const auto main_in = [](u32 turn) {
      return MainTile(Config::kProgram.main_offset() +
                      turn % kMainStages * Config::kProgram.main_bytes());
    };
    const auto other_in = [](u32 turn) {
      return OtherTile(Config::kProgram.other_offset() +
                       turn % kOtherStages * Config::kProgram.other_bytes());
    };
    const MainTile spare(kProgram.spare_offset());
    const bool sums = kHasOther && arguments.partials != nullptr;
    const bool writes = kAfter.blocks > 0 && arguments.result.data != nullptr;

    const int slice = blockIdx.x % arguments.slices;
    const u32 worker = blockIdx.x / arguments.slices;
    const u32 tiles = (arguments.rows + kRows - 1) / kRows;
    const auto row_in = [&](u32 turn) {
      const u32 tile = worker + turn * arguments.workers;
      return i64{arguments.descends && tile < tiles ? tiles - 1 - tile : tile} * kRows;
    };
    const auto start_other = [&](int turn) {
      if constexpr (kHasOther) {
        if (sums && turn >= 0)
          other_in(turn).template start_load<kOther>(arguments.other, slice, row_in(turn),
                                                     arguments.rows);
        cp_async_commit();
      }
    };
    const auto start_main = [&](int turn) {
      main_in(turn).template start_load<kMain>(arguments.main, slice, row_in(turn), arguments.rows);
      cp_async_commit();
    };

    const Factor<Config, kBefore> before(arguments.before, slice, 0);
    const Factor<Config, kAfter> after(arguments.after, slice, kBefore.patches() * kPatchBytes,
                                       kHasOther ? nullptr : arguments.bias, arguments.bias_stride);
#pragma unroll 1
    for (int turn = -kMainStages; turn < 0; ++turn) {
      start_other(turn + kOtherStages);
      start_main(turn + kMainStages);
    }
#pragma unroll 1
    for (int turn = 0; row_in(turn) < arguments.rows; ++turn) {
      const MainTile loaded = main_in(turn);
      const MainTile middle = kProgram.before.moves() ? spare : loaded;
      const MainTile last = kProgram.has_spare() ? spare : loaded;
      cp_async_wait<(kMainStages - 1) * (kHasOther ? 2 : 1)>();
      loaded.template finish_load<kMain>();
      if constexpr (kMainStages == 1)
        prefetch(arguments.main, slice, row_in(turn + 1), arguments.rows);
      if constexpr (kBefore.blocks > 0) {
        __syncthreads();
        before.multiply(loaded, middle);
      }
      if constexpr (kHasOther) {
        cp_async_wait<2 * kOtherStages - 1>();
        if (sums) other_in(turn).template finish_load<kOther>();
        __syncthreads();
        if (sums) add_gradient(middle, other_in(turn));
      }
      __syncthreads();
      start_other(turn + kOtherStages);
      if constexpr (kAfter.blocks > 0) {
        if (writes) after.multiply(middle, last);
        __syncthreads();
        if (writes) {
          last.template store<kResult>(arguments.result, slice, row_in(turn), arguments.rows,
                                       [&](uint4 unit, u32 row, u32 feature) {
                                         return finish(arguments, unit, row, feature);
                                       });
        }
        __syncthreads();
      }
      start_main(turn + kMainStages);
    }
    cp_async_wait<0>();
  }

  /// An epilogue takes the rounded values. Among the accumulators its reads of a row would each
  /// fetch a sector of their own, since the second factor's features interleave.
  static uint4 finish(const Arguments& arguments, uint4 unit, u32 row, u32 feature) {
    if constexpr (kHasEpilogue<Config>) {
      auto pack = bit_cast<Pack<Data, kUnit>>(unit);
#pragma unroll
      for (int i = 0; i < kUnit; ++i)
        pack.set(i, narrow<Data>(
                        apply_epilogue<Config>(arguments, widen(pack.get(i)), row, feature + i)));
      return bit_cast<uint4>(pack);
    } else {
      return unit;
    }
  }

  /// With one stage, this keeps the memory busy while the block multiplies.
  static void prefetch(const SlicedRows& from, int slice, i64 first_row, i64 rows) {
    constexpr u32 kUnits = kMain.units;
    constexpr u32 kUnitsInLine = 8;
    constexpr u32 kLines = (kUnits + kUnitsInLine - 1) / kUnitsInLine;
    for (u32 i = threadIdx.x; i < kLines * kRows && first_row + i / kLines < rows; i += kThreads) {
      prefetch_to_l2(static_cast<const Data*>(from.data) +
                     (first_row + i / kLines) * from.row_stride +
                     (slice * kUnits + i % kLines * kUnitsInLine) * kUnit);
    }
  }
};

}  // namespace structjit::kernels
