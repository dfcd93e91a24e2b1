#pragma once

#include "butterfly/cuda/twiddles.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/epilogue/user_epilogue.hpp"

namespace structjit::kernels {

/// One pass of a butterfly product. If kAllBlocks, a tile is a whole row, and the pass takes it
/// through every block.
template <class Config>
class Forward {
  using Work = Worker<Config>;
  using Value = typename Work::Value;
  using Values = Value[Work::kHeld];
  using Mover = typename Work::template Mover<1>;
  static_assert(!(Config::kAllBlocks && Config::kResident));

 public:
  using Arguments = ArgumentsOf<Config, ButterflyArguments>;
  static constexpr int kThreads = Tile<Config>::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;
  static constexpr int kCluster = Work::kCluster;

  static void run(const Arguments& arguments) {
    const Work worker(arguments);
    RowReader<Config, typename Config::Input, Work::kFirstLow> reader(arguments, worker,
                                                                      arguments.input);
    ThreadTwiddles<Config> twiddles(arguments, worker);
    Mover mover;
#pragma unroll 1
    for (i64 row = worker.first_row(); row < arguments.rows; row += worker.row_step(arguments)) {
      Values values;
      reader.read(row, values);
      // Each block starts in the layout in which the one before it ends.
#pragma unroll 1
      for (i64 block = 0;; block += 2) {
        take_block(Work::schedule(), twiddles, block, mover, values);
        if (!Config::kAllBlocks || block + 1 == arguments.blocks) {
          write<Work::kLastLow>(arguments, worker, row, values);
          break;
        }
        take_block(Work::schedule(true), twiddles, block + 1, mover, values);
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
                         Mover& mover, Values& values) {
#pragma unroll
    for (int round = 0; round < Work::kRounds; ++round) {
      const auto matrix_of = twiddles.of_round(schedule, round, block);
      if (round > 0) mover.move(values, schedule[round - 1].low, schedule[round].low);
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
    if constexpr (kHasEpilogue<Config>) {
      const int first = worker.tile.first_afresh(kLow);
#pragma unroll
      for (int lane = 0; lane < Config::kRows; ++lane) {
        const u32 own = (worker.own_row(row) + lane) * arguments.stacks + worker.stack;
#pragma unroll
        for (int i = 0; i < Work::kHeld; ++i) {
          const int position = first + Tile<Config>::offset(kLow, i);
          if (i % 8 == 0 && is_past_epilogue<Config>(arguments, own, position)) break;
          set_lane(values[i], lane,
                   apply_epilogue<Config>(arguments, get_lane(values[i], lane), own, position));
        }
      }
    }
    RowFragment<Config, typename Config::Output, kLow>().set(values).store(worker, arguments.output,
                                                                           row, arguments.rows);
  }
};

/// The backward of one pass. It takes the input forward again in registers, and the gradient back.
/// Each thread sums its own matrices' gradients over all its rows, so there are no atomics.
///
/// If kRecalls, each move has a buffer of its own, where a round's inputs wait for the way back,
/// and the twiddles are DenseTwiddles.
template <class Config>
class Backward {
  using Work = Worker<Config>;
  using Value = typename Work::Value;
  using Element = typename Work::Element;
  using Values = Value[Work::kHeld];
  using Arithmetic = Radix<Value, Config::kRadixBits, Config::kBase4 || Config::kRecalls>;
  using Sum = Lanes<Element, 1>;
  static constexpr int kRounds = Work::kRounds;
  using Mover = typename Work::template Mover<Config::kRecalls ? kRounds - 1 : 1>;
  using OwnTwiddles = Conditional<Config::kRecalls, DenseTwiddles<Config, Mover::kSharedBytes>,
                                  ThreadTwiddles<Config>>;
  static constexpr bool kOverlaps = Config::kRecalls && Work::kCluster > 1 && !Config::kDecreasing;

 public:
  using Arguments = ButterflyArguments;
  static constexpr int kThreads = Tile<Config>::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;
  static constexpr int kCluster = Work::kCluster;

  static void run(const Arguments& arguments) {
    const Work worker(arguments);
    RowReader<Config, typename Config::Input, Work::kFirstLow> inputs(arguments, worker,
                                                                      arguments.input);
    RowReader<Config, typename Config::Output, Work::kLastLow> grad_outputs(arguments, worker,
                                                                            arguments.grad_output);
    OwnTwiddles twiddles(arguments, worker);
    Mover mover;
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

      const auto store = [&](const Values& values) {
        if (arguments.grad_input.data == nullptr) return;
        RowFragment<Config, typename Config::GradInput, Work::kFirstLow>().set(values).store(
            worker, arguments.grad_input, row, arguments.rows);
      };
      if constexpr (kOverlaps) {
        go_round_last(twiddles, mover, entering, gradients, sums, store);
        continue;
      } else if constexpr (Config::kGradTwiddle) {
        go_forward<kRounds - 1>(twiddles, mover, entering);
      } else if (kRounds > 1) {
        Mover::wait(Work::kFirstLow, Work::kLastLow);
      }
      go_back<kRounds - 1>(twiddles, mover, entering, gradients, sums);
      store(gradients);
    }
    if constexpr (Config::kRecalls) {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) twiddles.factor(round, sums.twiddle[round]);
    }
    if (Config::kGradTwiddle) write_twiddle_sums(arguments, worker, sums);
    if (arguments.bias_sums.data != nullptr) write_bias_sums(arguments.bias_sums, worker, sums);
  }

 private:
  struct Sums {
    Sum twiddle[kRounds][largest(Config::kRadixBits, 1)][largest(Arithmetic::kPairs, 1)][4];
    Sum bias[Work::kHeld];
  };

  static constexpr int buffer_before(int round) { return Config::kRecalls ? round - 1 : 0; }

  static Sum one_row(const Value& value, int lane) { return broadcast<Sum>(get_lane(value, lane)); }

  static void take_forward(OwnTwiddles& twiddles, int round, Values (&entering)[kRounds]) {
#pragma unroll
    for (int i = 0; i < Work::kHeld; ++i) entering[round + 1][i] = entering[round][i];
    Arithmetic::forward(Work::schedule()[round], entering[round + 1],
                        twiddles.of_round(Work::schedule(), round));
  }

  static auto adder(Sums& sums, int round) {
    return [&sums, round](int stage, int pair, const Value(&g)[4], const Value(&a)[4]) {
#pragma unroll
      for (int i = 0; i < 4 * Config::kRows; ++i) {
        Sum& sum = sums.twiddle[round][stage][pair][i % 4];
        sum = multiply_add(one_row(g[i % 4], i / 4), one_row(a[i % 4], i / 4), sum);
      }
    };
  }

  template <int kLast>
  static void go_forward(OwnTwiddles& twiddles, Mover& mover, Values (&entering)[kRounds]) {
    constexpr Schedule kSchedule = Work::schedule();
#pragma unroll
    for (int round = 1; round <= kLast; ++round) {
      take_forward(twiddles, round - 1, entering);
      mover.move(entering[round], kSchedule[round - 1].low, kSchedule[round].low,
                 buffer_before(round));
    }
  }

  template <int kLast>
  static void go_back(OwnTwiddles& twiddles, Mover& mover, Values (&entering)[kRounds],
                      Values& gradients, Sums& sums) {
    constexpr Schedule kSchedule = Work::schedule();
#pragma unroll
    for (int round = kLast; round >= 0; --round) {
      const auto matrix_of = twiddles.of_round(kSchedule, round);
      if (round < kLast) {
        mover.move(gradients, kSchedule[round + 1].low, kSchedule[round].low,
                   buffer_before(round + 1));
        if (Config::kRecalls && round > 0) {
          mover.recall(entering[round], kSchedule[round - 1].low, kSchedule[round].low,
                       buffer_before(round));
        }
      }
      Arithmetic::backward(kSchedule[round], entering[round], gradients, matrix_of,
                           adder(sums, round));
    }
  }

  /// The last round lies across the cluster. Its gradients come back while the other rounds go
  /// forward, and its inputs go there while those rounds go back.
  template <class Store>
  static void go_round_last(OwnTwiddles& twiddles, Mover& mover, Values (&entering)[kRounds],
                            Values& given, Sums& sums, const Store& store) {
    constexpr Schedule kSchedule = Work::schedule();
    constexpr int kLast = kRounds - 1;
    Values gradients;
#pragma unroll
    for (int i = 0; i < Work::kHeld; ++i) gradients[i] = given[i];
    Arithmetic::backward(kSchedule[kLast], entering[kLast], gradients,
                         twiddles.of_round(kSchedule, kLast),
                         [](int, int, const Value(&)[4], const Value(&)[4]) {});
    mover.send(gradients, kSchedule[kLast].low, kSchedule[kLast - 1].low);
    go_forward<kLast - 1>(twiddles, mover, entering);
    take_forward(twiddles, kLast - 1, entering);
    mover.receive(gradients);
    mover.send(entering[kLast], kSchedule[kLast - 1].low, kSchedule[kLast].low);
    go_back<kLast - 1>(twiddles, mover, entering, gradients, sums);
    store(gradients);
    mover.receive(entering[kLast]);
    Arithmetic::backward(kSchedule[kLast], entering[kLast], given,
                         twiddles.of_round(kSchedule, kLast), adder(sums, kLast));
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
