#pragma once

#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/ptx/barrier.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"
#include "monarch/cuda/square_arguments.hpp"

namespace structjit::kernels {

/// What a warp does with one factor of a SquareProgram. It has a strip of 16 rows or columns in
/// each of a group of 8 blocks. The weights are operand A of mma.sync, and 8 rows of data are B.
///
/// So a lane's accumulators hold the same element of 8 blocks, which is a vector of 16 bytes both
/// to the other factor and in an interleaved row. No permutation takes a pass of its own.
///
/// A factor lies between the middle and an outer tile, which is part of x, y or a gradient.
template <class Config, bool kFirst>
class SquareFactor {
  using Data = typename Config::Data;
  using Other = SquareFactor<Config, !kFirst>;
  friend Other;
  static constexpr bool kInterleaved = kFirst == (Config::kProgram.interleaves_first != 0);
  static constexpr u32 kCluster = Config::kProgram.cluster;
  static constexpr u32 kSize = kFirst ? Config::kProgram.first_size : Config::kProgram.second_size;
  static constexpr u32 kAllBlocks = Config::kProgram.features() / kSize;
  static constexpr u32 kBlocks = kAllBlocks / kCluster;
  static constexpr u32 kGroups = kBlocks / 8;
  static constexpr u32 kSteps = kSize / 16;
  static constexpr u32 kThreads = Config::kProgram.factor_threads();
  static constexpr u32 kTileBytes = Config::kProgram.tile_bytes();
  static constexpr u32 kWeightsOffset = Config::kProgram.weights_offset(kFirst);
  static constexpr u32 kMiddleOffset = Config::kProgram.middle_offset(kFirst);
  using Weights = SmemTile<Data, kBlocks * kSize, kSize>;
  // For wgmma, each line is one row of data for one block.
  using Middle = SmemOperand<SmemTile<Data, 8 * kBlocks, kSize, 8>, true>;
  using Input = SmemOperand<SmemTile<Data, 8 * kBlocks, kSize>, true>;

 public:
  using Sums = AccFragment<8>[8];

  /// Four strips make a wgmma, which reads the data once for all of them.
  static constexpr bool kByWgmma = Config::kProgram.by_wgmma() && kSize == kWgmmaM;

  /// Of 16 bytes, in a row of an outer tile.
  static constexpr u32 kVectors = kBlocks * kSize / 8;

  struct Place {
    u32 row;
    u32 feature;
  };

  /// What vector `part` * kThreads + `thread` of an outer tile holds.
  static Place place_of(u32 part, u32 thread) {
    if (kFirst && kByWgmma) {
      const u32 row = thread / 8 % 8;
      return {row, first_feature((part * kThreads / 8 + thread / 64 * 8) + (thread % 8 ^ row))};
    }
    const u32 row = 2 * part + thread / kVectors;
    return {row, first_feature(swizzled(row, thread % kVectors))};
  }

  static void start_weights(const Matrices& all, u32 stack) {
    constexpr u32 kInLine = kSize / 8;
    const Data* first = static_cast<const Data*>(all.data) +
                        (i64{stack} * kAllBlocks + rank() * kBlocks) * all.stride;
#pragma unroll 4
    for (u32 i = threadIdx.x % kThreads; i < Weights::kLines * kInLine; i += kThreads) {
      const u32 line = i / kInLine;
      cp_async_16(
          weights().at(line, i % kInLine * 8),
          first + line / kSize * all.stride + line % kSize * all.row_stride + i % kInLine * 8,
          true);
    }
  }

  template <bool kTransposed>
  static OperandFragment load_weights(u32 block, u32 step) {
    const u32 lane = lane_index();
    const u32 top = (8 * group() + block) * kSize;
    return ldmatrix_x4<kTransposed>(
        kTransposed ? weights().at(top + 16 * step + lane / 16 * 8 + lane % 8,
                                   16 * strip() + lane / 8 % 2 * 8)
                    : weights().at(top + 16 * strip() + lane % 16, 16 * step + lane / 16 * 8));
  }

  /// Multiplies 8 rows of an outer tile, and writes them to the other factor's middle, in whichever
  /// thread block has it. `weights_of(block, step)` gives a fragment.
  template <class WeightsOf>
  static void send(u32 tile, u32 top, u32 buffer, Mbarrier landed, const WeightsOf& weights_of) {
    Sums sums{};
    if constexpr (kByWgmma) {
      multiply_by_wgmma(sums, [&](u32 block, u32 first) {
        const OperandFragment own[] = {weights_of(block, 0), weights_of(block, 1),
                                       weights_of(block, 2), weights_of(block, 3)};
        wgmma(sums[block], own, Input{{Input{{tile}}.smem.unswizzled(8 * first, 0)}}, 8 * block,
              false);
      });
    } else if constexpr (kInterleaved) {
#pragma unroll
      for (u32 step = 0; step < kSteps; ++step) {
        u32 words[8][2];
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
          const u32 row = top + lane_index() / 4;
          const u32 index = 16 * step + 8 * half + lane_index() % 4 * 2;
          pair_up(words, half, in_tile(tile, row, index), in_tile(tile, row, index + 1));
        }
#pragma unroll
        for (u32 block = 0; block < 8; ++block)
          mma_m16n8k16<Data>(sums[block].at, weights_of(block, step), words[block]);
      }
    } else {
      // The swizzle leaves whole eights of vectors alone, so those are constant offsets.
      multiply(sums, weights_of, [&](u32 first) {
        return in_tile(tile, top + lane_index() % 8, 0, first % 8 + lane_index() / 8) +
               first / 8 * 128;
      });
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 taker = (2 * strip() + i / 2) / Other::kGroups;
      // For wgmma, adjacent blocks start in the same bank, so odd ones send their other row first.
      const u32 swaps = Other::kByWgmma ? lane_index() / 4 % 2 : 0;
      const uint4 vector = swaps != 0 ? across_blocks(sums, i ^ 1) : across_blocks(sums, i);
      const u32 to =
          Other::in_middle(buffer, top + own_row(i ^ swaps), own_index(i / 2) % Other::kBlocks,
                           rank() * kGroups + group());
      if (kCluster == 1 || taker == rank()) {
        *shared_pointer<uint4>(to) = vector;
      } else if constexpr (kCluster > 1) {
        store_remote(to, taker, vector, landed);
      }
    }
  }

  /// The four lanes of a quad have the same 16 features, so each keeps a quarter of their bias.
  class Bias {
   public:
    Bias(const Rows& given, u32 stack, bool wide) : exists_(given.size > 0) {
      wide ? read<float>(given, stack) : read<Data>(given, stack);
    }

    void add_to(Sums& sums) const {
      if (!exists_) return;
#pragma unroll
      for (u32 i = 0; i < 16; ++i) {
        const float bias = shuffle_from(own_[i % 4], lane_index() / 4 * 4 + i / 4);
        sums[i / 2].at[i % 2 * 2] += bias;
        sums[i / 2].at[i % 2 * 2 + 1] += bias;
      }
    }

   private:
    template <class T>
    void read(const Rows& given, u32 stack) {
      const T* all = static_cast<const T*>(given.data) + stack * given.stack_stride;
      T values[4] = {};
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        const u32 feature = own_feature(lane_index() % 4 * 2 + i / 2, i % 2);
        if (feature < given.size) values[i] = all[feature * given.stride];
      }
#pragma unroll
      for (u32 i = 0; i < 4; ++i) own_[i] = widen(values[i]);
    }

    bool exists_;
    float own_[4] = {};
  };

  /// Multiplies 8 rows of the middle.
  static void multiply_middle(Sums& sums, u32 top, u32 buffer) {
    if constexpr (kByWgmma) {
      multiply_by_wgmma(sums, [&](u32 block, u32 first) {
        const SmemOperand<Weights, true> own{{weights().unswizzled(first * kSize, 0)}};
        wgmma(sums[block], own, block * kSize, Middle{{middle(buffer).at(8 * first, 0)}}, 8 * block,
              false);
      });
    } else {
#pragma unroll
      for (AccFragment<8>& block : sums) block.clear();
      multiply(
          sums, [](u32 block, u32 step) { return load_weights<kFirst>(block, step); },
          [&](u32 first) {
            const u32 vector = first + lane_index() / 8;
            return in_middle(buffer, top + lane_index() % 8, 8 * group() + vector / (2 * kSteps),
                             vector % (2 * kSteps));
          });
    }
  }

  /// Writes the warp's part of 8 rows of an outer tile.
  static void write(u32 tile, u32 top, const Sums& sums) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      if constexpr (kInterleaved) {
        *shared_pointer<uint4>(in_tile(tile, top + own_row(i), own_index(i / 2))) =
            across_blocks(sums, i);
      } else {
        OperandFragment rounded;
#pragma unroll
        for (u32 word = 0; word < 4; ++word) {
          const float* pair = sums[2 * i + word / 2].at + word % 2 * 2;
          rounded.words[word] = pack_pair<Data>(pair[0], pair[1]);
        }
        stmatrix_x4<true>(in_tile(tile, top + lane_index() % 8, 2 * i + lane_index() / 16,
                                  2 * strip() + lane_index() / 8 % 2),
                          rounded);
      }
    }
  }

  /// The warp's part of the weights' gradient, and of the sum of the outer tiles' rows. It reads
  /// the same part of an outer tile that `write` does.
  class Gradient {
   public:
    /// 16 rows.
    void add(u32 tile, u32 buffer) {
      const u32 lane = lane_index();
      u32 outer[8][4];
      if constexpr (kInterleaved) {
#pragma unroll
        for (u32 word = 0; word < 4; ++word) {
          const u32 row = word / 2 * 8 + own_row(0);
          pair_up(outer, word, in_tile(tile, row, own_index(word % 2)),
                  in_tile(tile, row + 1, own_index(word % 2)));
        }
      }
#pragma unroll
      for (u32 block = 0; block < 8; ++block) {
        const OperandFragment left =
            kInterleaved ? bit_cast<OperandFragment>(outer[block])
                         : ldmatrix_x4<true>(in_tile(tile, lane / 16 * 8 + lane % 8, block,
                                                     2 * strip() + lane / 8 % 2));
#pragma unroll
        for (u32 step = 0; step < kSteps; ++step) {
          const OperandFragment right = ldmatrix_x4<true>(
              in_middle(buffer, lane % 16, 8 * group() + block, 2 * step + lane / 16));
          mma_m16n8k16<Data>(weights_[block].at + 8 * step, left, right.words);
          mma_m16n8k16<Data>(weights_[block].at + 8 * step + 4, left, right.words + 2);
        }
        if constexpr (!kFirst) {
          const u32 ones[2] = {pack_pair<Data>(1, 1), pack_pair<Data>(1, 1)};
          float sums[4] = {};
          mma_m16n8k16<Data>(sums, left, ones);
          rows_[block][0] += sums[0];
          rows_[block][1] += sums[2];
        }
      }
    }

    /// `to` is [blocks, outer features, features of the middle].
    void write_weights(float* to) const {
      to += ((rank() * kBlocks + 8 * group()) * kSize + 16 * strip()) * kSize;
#pragma unroll
      for (u32 block = 0; block < 8; ++block, to += kSize * kSize) {
        const AccFragment<kSize>& sums = weights_[block];
#pragma unroll
        for (int i = 0; i < sums.kCount; i += 2) {
          *reinterpret_cast<float2*>(to + sums.row_of(i) * kSize + sums.column_of(i)) = {
              sums.at[i], sums.at[i + 1]};
        }
      }
    }

    void write_rows(float* to, i64 size) const {
#pragma unroll
      for (u32 i = 0; i < 16; ++i) {
        const u32 feature = own_feature(i / 2, i % 2);
        if (lane_index() % 4 == 0 && feature < size) to[feature] = rows_[i / 2][i % 2];
      }
    }

   private:
    AccFragment<kSize> weights_[8] = {};
    float rows_[8][2] = {};
  };

 private:
  /// Where a vector lies in its row, and the reverse. No access has a bank conflict.
  static u32 swizzled(u32 row, u32 vector) {
    if (!kInterleaved) return vector ^ row % 8;
    return vector ^ (row % 8 * kGroups % 8 | row % 8 * kGroups / 8) ^ vector / 8 % kGroups;
  }

  static u32 first_feature(u32 vector) {
    if (!kInterleaved) return (rank() * kVectors + vector) * 8;
    return vector / kGroups * kAllBlocks + (rank() * kGroups + vector % kGroups) * 8;
  }

  /// `start(block, first)` starts the wgmmas of one of the group's blocks, the first of which has
  /// that number.
  template <class Start>
  static void multiply_by_wgmma(Sums& sums, const Start& start) {
    const u32 first = warp_index() % (kThreads / kWarpThreads) / 4 * 8;
    wgmma_fence();
#pragma unroll
    for (u32 block = 0; block < 8; ++block) start(block, first);
    wgmma_commit_group();
    wgmma_wait_group<0>();
#pragma unroll
    for (AccFragment<8>& block : sums) fence_operand(block);
  }

  static u32 rank() { return blockIdx.x % kCluster; }
  static u32 warp() { return threadIdx.x % kThreads / kWarpThreads; }
  static u32 group() { return kByWgmma ? warp() / 4 : warp() % kGroups; }
  static u32 strip() { return kByWgmma ? warp() % 4 : warp() / kGroups; }
  static Middle middle(u32 buffer) {
    return {{dynamic_shared() + kMiddleOffset + buffer * kTileBytes}};
  }
  static Weights weights() { return {dynamic_shared() + kWeightsOffset}; }

  // Where a lane's accumulators lie: within a block, and among the 8 rows.
  static u32 own_index(u32 half) { return 16 * strip() + 8 * half + lane_index() / 4; }
  static u32 own_row(u32 i) { return lane_index() % 4 * 2 + i % 2; }

  /// The outer feature that a lane has in the upper or lower half of the strip.
  static u32 own_feature(u32 block, u32 half) {
    block += rank() * kBlocks + 8 * group();
    return kInterleaved ? own_index(half) * kAllBlocks + block : block * kSize + own_index(half);
  }

  /// Interleaved, a vector has one feature of each of the group's blocks.
  static u32 in_tile(u32 tile, u32 row, u32 index) {
    return tile + (row * kVectors + swizzled(row, index * kGroups + group())) * 16;
  }
  static u32 in_tile(u32 tile, u32 row, u32 block, u32 vector) {
    return tile + (row * kVectors + swizzled(row, (8 * group() + block) * kSize / 8 + vector)) * 16;
  }

  /// What a warp sends with one instruction is contiguous. For wgmma that holds only of a quad, and
  /// only since the even rows come first.
  static u32 in_middle(u32 buffer, u32 row, u32 block, u32 vector) {
    if (kByWgmma) return middle(buffer).at(8 * block + row % 2 * 4 + row / 2, 8 * vector);
    const u32 run = ((row / 8 * 2 + row % 2) * kSize / 8 + vector) * kGroups + block / 8;
    return middle(buffer).smem.address + (run * 32 + (block % 8 ^ row % 2) * 4 + row % 8 / 2) * 16;
  }

  /// Sets one word for each block, to that block's elements of two interleaved vectors.
  template <int kWords>
  static void pair_up(u32 (&words)[8][kWords], u32 word, u32 low, u32 high) {
    const OperandFragment lows = *shared_pointer<OperandFragment>(low);
    const OperandFragment highs = *shared_pointer<OperandFragment>(high);
#pragma unroll
    for (u32 block = 0; block < 8; ++block) {
      words[block][word] = __byte_perm(lows.words[block / 2], highs.words[block / 2],
                                       block % 2 == 0 ? 0x5410 : 0x7632);
    }
  }

  static uint4 across_blocks(const Sums& sums, u32 i) {
    return {pack_pair<Data>(sums[0].at[i], sums[1].at[i]),
            pack_pair<Data>(sums[2].at[i], sums[3].at[i]),
            pack_pair<Data>(sums[4].at[i], sums[5].at[i]),
            pack_pair<Data>(sums[6].at[i], sums[7].at[i])};
  }

  /// For K-major data. `address_of(first)` gives the lane's row of one of four vectors, which are
  /// counted through the group's blocks.
  template <class WeightsOf, class AddressOf>
  static void multiply(Sums& sums, const WeightsOf& weights_of, const AddressOf& address_of) {
#pragma unroll
    for (u32 first = 0; first < kSize; first += 4) {
      const OperandFragment data = ldmatrix_x4<false>(address_of(first));
#pragma unroll
      for (u32 i = 0; i < 2; ++i) {
        const u32 block = (first / 2 + i) / kSteps;
        mma_m16n8k16<Data>(sums[block].at, weights_of(block, (first / 2 + i) % kSteps),
                           data.words + 2 * i);
      }
    }
  }
};

}  // namespace structjit::kernels
