#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/epilogue/user_epilogue.hpp"
#include "kit/ptx/tma.hpp"
#include "monarch/cuda/square_factor.hpp"

namespace structjit::kernels {

/// Either pass of a SquareProgram in one pass over memory, on sm_90. The weights and their
/// gradients stay on chip, shared out over a cluster, and only the middle crosses between its
/// thread blocks.
///
/// A turn has one barrier. It sends one tile to the middle, multiplies the middle of the tile
/// before, stores the result of the one before that, and loads a later tile in that one's place.
template <class Config>
class Square {
  using Data = typename Config::Data;
  using First = SquareFactor<Config, true>;
  using Second = SquareFactor<Config, false>;
  static constexpr bool kBackward = Config::kProgram.backward != 0;
  static constexpr u32 kRows = Config::kProgram.rows();
  static constexpr u32 kStages = Config::kProgram.stages;
  static constexpr u32 kTileBytes = Config::kProgram.tile_bytes();
  static constexpr u32 kFactorThreads = Config::kProgram.factor_threads();
  static constexpr u32 kVectors = First::kVectors;
  static_assert(kStages >= 3 && kFactorThreads == 2 * kVectors);

 public:
  using Arguments = ArgumentsOf<Config, SquareArguments>;
  static constexpr int kThreads = Config::kProgram.threads();
  static constexpr int kOccupancy = Config::kOccupancy;
  static constexpr int kCluster = Config::kProgram.cluster;

  static void run(const Arguments& arguments) {
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) {
        landed(0).initialise(1);
        landed(1).initialise(1);
      }
      fence_mbarrier_init();
      cluster_sync();
    }
    const bool is_first = warp_index() < kFactorThreads / kWarpThreads;
    if constexpr (kBackward) {
      is_first ? Square(arguments).template backward<true>(arguments.first)
               : Square(arguments).template backward<false>(arguments.second);
    } else if constexpr (!Second::kByWgmma) {
      Square(arguments).forward();
    } else if (is_first) {
      setmaxnreg_inc<192>();
      Square(arguments).forward();
    } else {
      setmaxnreg_dec<64>();
      Square(arguments).forward_second();
    }
  }

 private:
  explicit Square(const Arguments& arguments)
      : arguments_(arguments),
        stack_(blockIdx.x / kCluster % arguments.stacks),
        worker_(blockIdx.x / kCluster / arguments.stacks),
        tiles_((static_cast<u32>((arguments.rows + kRows - 1) / kRows) + arguments.workers - 1 -
                worker_) /
               arguments.workers) {}

  /// The first factor's warps.
  void forward() const {
    constexpr u32 kSteps = Config::kProgram.first_size / 16;
    constexpr bool kAlone = !Second::kByWgmma;
    const NamedBarrier<kFactorThreads> barrier{2};
    First::start_weights(arguments_.first.weights, stack_);
    cp_async_commit();
    if constexpr (kAlone) fill_stages<true>(arguments_.first.data);
    const typename Second::Bias bias(kAlone ? arguments_.bias : Rows{}, stack_,
                                     arguments_.wide_bias);

    cp_async_wait<kAlone ? kStages - 2 : 0>();
    barrier.arrive_and_wait();
    OperandFragment weights[8][kSteps];
#pragma unroll
    for (u32 i = 0; i < 8 * kSteps; ++i)
      weights[i / kSteps][i % kSteps] = First::template load_weights<false>(i / kSteps, i % kSteps);
    barrier.arrive_and_wait();
    Second::start_weights(arguments_.second.weights, stack_);
    cp_async_commit();

#pragma unroll 1
    for (u32 turn = 0; turn < tiles_ + 2; ++turn) {
      if (turn == 1) cp_async_wait<kAlone ? 1 : 0>();  // The second factor's weights.
      start_turn();
      if constexpr (kAlone) move<true, Second>(arguments_.first.data, turn);
      if constexpr (First::kByWgmma) fence_proxy_async();
      send<true>(turn, [&](u32 block, u32 step) { return weights[block][step]; });
      if (kAlone && turn - 1 < tiles_) {
        wait_for_middle(turn - 1);
        finish(turn - 1, bias);
      }
    }
  }

  /// With wgmma, the second factor's warps store and load while the first's have the tensor cores.
  void forward_second() const {
    fill_stages<true>(arguments_.first.data);
    const typename Second::Bias bias(arguments_.bias, stack_, arguments_.wide_bias);
#pragma unroll 1
    for (u32 turn = 0; turn < tiles_ + 2; ++turn) {
      start_turn();
      if (turn - 1 < tiles_) wait_for_middle(turn - 1);
      fence_proxy_async();
      // The two warpgroups take opposite orders, so that neither waits for the other's wgmmas.
      const bool moves_first = warp_index() % 8 < 4;
      if (moves_first) move<true, Second>(arguments_.first.data, turn);
      if (turn - 1 < tiles_) finish(turn - 1, bias);
      if (!moves_first) move<true, Second>(arguments_.first.data, turn);
      if constexpr (kCluster > 1) cluster_wait();
    }
  }

  void finish(u32 turn, const typename Second::Bias& bias) const {
    typename Second::Sums sums;
    Second::multiply_middle(sums, 0, turn % 2);
    bias.add_to(sums);
    Second::write(stage<true>(turn), 0, sums);
  }

  template <bool kFirst>
  void backward(const SquareArguments::Factor& given) const {
    using Factor = SquareFactor<Config, kFirst>;
    Factor::start_weights(given.weights, stack_);
    fill_stages<kFirst>(given.data);
    typename Factor::Gradient gradient;
#pragma unroll 1
    for (u32 turn = 0; turn < tiles_ + 2; ++turn) {
      start_turn();
      move<kFirst, Conditional<kFirst, First, void>>(given.data, turn);
      send<kFirst>(turn, [](u32 block, u32 step) {
        return Factor::template load_weights<!kFirst>(block, step);
      });
      const u32 before = turn - 1;
      if (before >= tiles_) continue;
      wait_for_middle(before);
      gradient.add(stage<kFirst>(before), before % 2);
      if constexpr (kFirst) {
        __syncwarp();
#pragma unroll 1
        for (u32 top = 0; top < kRows; top += 8) {
          typename First::Sums sums;
          First::multiply_middle(sums, top, before % 2);
          First::write(stage<true>(before), top, sums);
        }
      }
    }

    constexpr u64 kWeights = Config::kProgram.features() *
                             (kFirst ? Config::kProgram.first_size : Config::kProgram.second_size);
    if (given.partials != nullptr)
      gradient.write_weights(given.partials + blockIdx.x / kCluster * kWeights);
    if (const Rows& sums = arguments_.bias; !kFirst && sums.data != nullptr) {
      gradient.write_rows(
          static_cast<float*>(sums.data) + worker_ * sums.row_stride + stack_ * sums.stack_stride,
          sums.size);
    }
  }

  template <bool kFirst>
  void fill_stages(const Rows& data) const {
#pragma unroll 1
    for (u32 turn = 0; turn < kStages - 2; ++turn) load<kFirst>(data, turn);
  }

  static void start_turn() {
    cp_async_wait<kStages - 3>();
    // The factors' warps come from different code, which __syncthreads does not allow.
    __barrier_sync(0);
    // Not earlier: racecheck loses a block's barrier that lies between the halves of a cluster's.
    if constexpr (kCluster > 1) cluster_arrive();
  }

  /// Stores and loads. Results are in the layout of `Finisher`, which is void for none.
  template <bool kFirst, class Finisher>
  void move(const Rows& data, u32 turn) const {
    if constexpr (!kSame<Finisher, void>) {
      if (turn >= 2) store<Finisher>(turn - 2);
    }
    load<kFirst>(data, turn + kStages - 2);
  }

  template <bool kFirst, class WeightsOf>
  void send(u32 turn, const WeightsOf& weights_of) const {
    if constexpr (kCluster > 1) cluster_wait();
    if (turn >= tiles_) return;
    if constexpr (kCluster > 1) {
      constexpr int kBytes = kTileBytes / kCluster * (kCluster - 1) * (kBackward ? 2 : 1);
      if (threadIdx.x == 0) landed(turn % 2).arrive_expect_tx(kBytes);
    }
#pragma unroll 1
    for (u32 top = 0; top < kRows; top += 8) {
      SquareFactor<Config, kFirst>::send(stage<kFirst>(turn), top, turn % 2, landed(turn % 2),
                                         weights_of);
    }
  }

  static void wait_for_middle(u32 turn) {
    if constexpr (kCluster > 1) landed(turn % 2).wait(turn / 2 % 2);
  }

  static Mbarrier landed(u32 buffer) {
    constexpr u32 kOffset = Config::kProgram.barriers_offset();
    return {dynamic_shared() + kOffset + buffer * Mbarrier::kBytes};
  }

  template <bool kFirst>
  static u32 stage(u32 turn) {
    constexpr u32 kOffset = Config::kProgram.stages_offset(kFirst);
    return dynamic_shared() + kOffset + turn % kStages * kTileBytes;
  }

  i64 top_of(u32 turn) const { return (worker_ + i64{turn} * arguments_.workers) * kRows; }

  /// A thread has the same places in a stage when it loads as when it stores, so no barrier comes
  /// between. It calls `visit(offset in the stage, address, row, feature, whether it exists)`.
  ///
  /// If kShuffled, the first four rows take the even places, which the middle's layout undoes.
  template <class Factor, bool kShuffled, class Visit>
  void for_each_vector(const Rows& tensor, u32 turn, const Visit& visit) const {
    u32 thread = threadIdx.x;
    // Hidden from the compiler, which would otherwise spill to hold all that follows from it.
    if constexpr (Second::kByWgmma) fence_register(thread);
    thread %= kFactorThreads;
    const auto row_in = [&](u32 part) {
      const u32 row = Factor::place_of(part, thread).row;
      return kShuffled ? row % 2 * 4 + row / 2 : row;
    };
    const i64 top = top_of(turn);
    const u32 rows = smallest<i64>(arguments_.rows - top, kRows);
    const u32 features = tensor.size;
    Data* line = static_cast<Data*>(tensor.data) + stack_ * tensor.stack_stride +
                 (top + row_in(0)) * tensor.row_stride;
    const i64 step = (row_in(1) - row_in(0)) * tensor.row_stride;
#pragma unroll
    for (u32 part = 0; part < kRows / 2; ++part, line += step) {
      const u32 feature = Factor::place_of(part, thread).feature;
      visit((part * kFactorThreads + thread) * 16, line + feature, top + row_in(part), feature,
            row_in(part) < rows && feature < features);
    }
  }

  template <bool kFirst>
  void load(const Rows& data, u32 turn) const {
    if (turn < tiles_) {
      for_each_vector<SquareFactor<Config, kFirst>, Second::kByWgmma>(
          data, turn, [&](u32 offset, const Data* from, u32, u32, bool exists) {
            cp_async_16(stage<kFirst>(turn) + offset, from, exists);
          });
    }
    cp_async_commit();
    // Large weights leave too few stages to keep the memory busy.
    if constexpr (!kBackward && kStages <= 4) {
      const u32 thread = threadIdx.x % kFactorThreads;
      const i64 row = top_of(turn + 1) + thread / (kVectors / 8);
      const u32 feature = (blockIdx.x % kCluster * kVectors + thread % (kVectors / 8) * 8) * 8;
      if (thread < kRows * kVectors / 8 && row < arguments_.rows && feature < data.size) {
        prefetch_to_l2(static_cast<const Data*>(data.data) + stack_ * data.stack_stride +
                       row * data.row_stride + feature);
      }
    }
  }

  template <class Finisher>
  void store(u32 turn) const {
    for_each_vector<Finisher, false>(
        arguments_.result, turn, [&](u32 offset, Data* to, u32 row, u32 feature, bool exists) {
          auto pack =
              bit_cast<Pack<Data, 8>>(uint4(*shared_pointer<uint4>(stage<true>(turn) + offset)));
          if constexpr (kHasEpilogue<Config>) {
#pragma unroll
            for (int i = 0; i < 8; ++i) {
              pack.set(i, narrow<Data>(apply_epilogue<Config>(arguments_, widen(pack.get(i)),
                                                              row * arguments_.stacks + stack_,
                                                              feature + i)));
            }
          }
          if (exists) pack.store(to);
        });
  }

  const Arguments& arguments_;
  u32 stack_;
  u32 worker_;
  u32 tiles_;
};

}  // namespace structjit::kernels
