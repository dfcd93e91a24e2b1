#pragma once

#include "butterfly/cuda/worker.hpp"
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

/// The backward of one pass. It takes the input forward again in registers, and the gradient back.
/// Each thread sums its own matrices' gradients over all its rows, so there are no atomics.
template <class Config>
class Backward {
  using Work = Worker<Config>;
  using Value = typename Work::Value;
  using Element = typename Work::Element;
  using Values = Value[Work::kHeld];
  using Mover = Exchange<Value, Config::kRadixBits, Tile<Config>::kThreads>;
  using Arithmetic = typename Work::Arithmetic;
  using Sum = Lanes<Element, 1>;
  static constexpr int kRounds = Work::kRounds;

 public:
  using Arguments = ButterflyArguments;
  static constexpr int kThreads = Tile<Config>::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    const Work worker(arguments);
    RowReader<Config, typename Config::Input, Work::kFirstLow> inputs(arguments, worker,
                                                                      arguments.input);
    RowReader<Config, typename Config::Output, Work::kLastLow> grad_outputs(arguments, worker,
                                                                            arguments.grad_output);
    ThreadTwiddles<Config> twiddles(arguments, worker);
    Sums sums{};
#pragma unroll 1
    for (i64 row = worker.first_row(); row < arguments.rows; row += worker.row_step(arguments)) {
      Values entering[kRounds]{};
      Values gradients;
      if (Config::kGradTwiddle) inputs.read(row, entering[0]);
      grad_outputs.read(row, gradients);
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) {
#pragma unroll
        for (int lane = 0; lane < Config::kRows; ++lane)
          sums.bias[i] = sums.bias[i] + one_row(gradients[i], lane);
      }

      if constexpr (Config::kGradTwiddle) {
        go_forward(twiddles, entering);
      } else if (kRounds > 1) {
        Mover::wait(Work::kFirstLow, Work::kLastLow);
      }
      go_back(twiddles, entering, gradients, sums);
      if (arguments.grad_input.data != nullptr) {
        RowFragment<Config, typename Config::GradInput, Work::kFirstLow>().set(gradients).store(
            worker, arguments.grad_input, row, arguments.rows);
      }
    }
    if (Config::kGradTwiddle) write_twiddle_sums(arguments, worker, sums);
    if (arguments.bias_sums.data != nullptr) write_bias_sums(arguments.bias_sums, worker, sums);
  }

 private:
  struct Sums {
    Sum twiddle[kRounds][largest(Config::kRadixBits, 1)][largest(Arithmetic::kPairs, 1)][4];
    Sum bias[Work::kHeld];
  };

  static Sum one_row(const Value& value, int lane) { return broadcast<Sum>(get_lane(value, lane)); }

  static void go_forward(ThreadTwiddles<Config>& twiddles, Values (&entering)[kRounds]) {
    constexpr Schedule kSchedule = Work::schedule();
#pragma unroll
    for (int round = 1; round < kRounds; ++round) {
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) entering[round][i] = entering[round - 1][i];
      Arithmetic::forward(kSchedule[round - 1], entering[round],
                          twiddles.of_round(kSchedule, round - 1));
      Mover::move(entering[round], kSchedule[round - 1].low, kSchedule[round].low);
    }
  }

  static void go_back(ThreadTwiddles<Config>& twiddles, const Values (&entering)[kRounds],
                      Values& gradients, Sums& sums) {
    constexpr Schedule kSchedule = Work::schedule();
#pragma unroll
    for (int round = kRounds - 1; round >= 0; --round) {
      const auto add = [&](int stage, int pair, const Value(&g)[4], const Value(&a)[4]) {
#pragma unroll
        for (int i = 0; i < 4 * Config::kRows; ++i) {
          Sum& sum = sums.twiddle[round][stage][pair][i % 4];
          sum = multiply_add(one_row(g[i % 4], i / 4), one_row(a[i % 4], i / 4), sum);
        }
      };
      const auto matrix_of = twiddles.of_round(kSchedule, round);
      if (round + 1 < kRounds)
        Mover::move(gradients, kSchedule[round + 1].low, kSchedule[round].low);
      Arithmetic::backward(kSchedule[round], entering[round], gradients, matrix_of, add);
    }
  }

  static void write_twiddle_sums(const Arguments& arguments, const Work& worker, const Sums& sums) {
    constexpr Schedule kSchedule = Work::schedule();
#pragma unroll
    for (int step = 0; step < Config::kStages; ++step) {
      const int round = step / largest(Config::kRadixBits, 1);
      const int first = worker.tile.first_afresh(kSchedule[round].low);
      const int stage = step - kSchedule[round].first_step;
#pragma unroll
      for (int pair = 0; pair < Arithmetic::kPairs; ++pair) {
        Pack<Element, 4> matrix;
#pragma unroll
        for (int i = 0; i < 4; ++i) matrix.set(i, get_lane(sums.twiddle[round][stage][pair][i], 0));
        matrix.store(worker.template matrix<Element>(arguments.twiddle_sums, kSchedule[round],
                                                     first, stage, pair) +
                     worker.part() * arguments.twiddle_sums_part_stride);
      }
    }
  }

  static void write_bias_sums(const Rows& target, const Work& worker, const Sums& sums) {
    auto* row = static_cast<Element*>(target.data) + worker.part() * target.row_stride +
                worker.stack * target.stack_stride;
#pragma unroll
    for (int i = 0; i < Work::kHeld; ++i) {
      const int position =
          worker.tile.first(Work::kLastLow) + Tile<Config>::offset(Work::kLastLow, i);
      if (position < target.size) row[position] = get_lane(sums.bias[i], 0);
    }
  }
};

}  // namespace structjit::kernels
