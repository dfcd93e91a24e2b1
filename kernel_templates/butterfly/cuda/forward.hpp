#pragma once

#include "butterfly/cuda/row_fragment.hpp"
#include "butterfly/cuda/thread_twiddles.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/tile/exchange.hpp"

namespace structjit::kernels {

/// One pass of a butterfly product. If kAllBlocks, a tile is a whole row, and the pass takes it
/// through every block.
template <class Config>
class Forward {
  using Work = Worker<Config>;
  using Value = typename Work::Value;
  using Values = Value[Work::kHeld];
  using Mover = Exchange<Value, Config::kRadixBits, Tile<Config>::kThreads>;
  static_assert(!(Config::kAllBlocks && Config::kResident));

 public:
  using Arguments = ButterflyArguments;
  static constexpr int kThreads = Tile<Config>::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    const Work worker(arguments);
    RowReader<Config, typename Config::Input, Work::kFirstLow> reader(arguments, worker,
                                                                      arguments.input);
    ThreadTwiddles<Config> twiddles(arguments, worker);
#pragma unroll 1
    for (i64 row = worker.first_row(); row < arguments.rows; row += worker.row_step(arguments)) {
      Values values;
      reader.read(row, values);
      // Each block starts in the layout in which the one before it ends.
#pragma unroll 1
      for (i64 block = 0;; block += 2) {
        take_block(Work::schedule(), twiddles, block, values);
        if (!Config::kAllBlocks || block + 1 == arguments.blocks) {
          write<Work::kLastLow>(arguments, worker, row, values);
          break;
        }
        take_block(Work::schedule(true), twiddles, block + 1, values);
        if (block + 2 == arguments.blocks) {
          write<Work::kFirstLow>(arguments, worker, row, values);
          break;
        }
      }
      if (Work::kRounds > 1) Mover::wait(Work::kLastLow, Work::kFirstLow);
    }
  }

 private:
  static void take_block(Schedule schedule, ThreadTwiddles<Config>& twiddles, i64 block,
                         Values& values) {
#pragma unroll
    for (int round = 0; round < Work::kRounds; ++round) {
      const auto matrix_of = twiddles.of_round(schedule, round, block);
      if (round > 0) Mover::move(values, schedule[round - 1].low, schedule[round].low);
      Work::Arithmetic::forward(schedule[round], values, matrix_of);
    }
  }

  template <int kLow>
  static void write(const Arguments& arguments, const Work& worker, i64 row, Values& values) {
    const Rows& bias = arguments.bias;
    if (bias.data != nullptr) {
      const int first = worker.tile.first_afresh(kLow);
      const auto* of_stack = static_cast<const typename Config::Twiddle*>(bias.data) +
                             worker.stack * bias.stack_stride;
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) {
        const int position = first + Tile<Config>::offset(kLow, i);
        if (position < bias.size)
          values[i] = values[i] + broadcast<Value>(widen(of_stack[position * bias.stride]));
      }
    }
    RowFragment<Config, typename Config::Output, kLow>().set(values).store(worker, arguments.output,
                                                                           row, arguments.rows);
  }
};

}  // namespace structjit::kernels
