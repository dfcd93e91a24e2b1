#pragma once

#include "butterfly/cpu/worker.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// The whole butterfly product, in one array of `work`.
template <class Config>
class Forward {
  using Work = Worker<Config>;
  using Data = typename Config::Data;
  using Group = typename Work::Group;

 public:
  using Arguments = ButterflyArguments;

  static void run(const Arguments& arguments, i64 grid_block) {
    const Work worker(arguments, grid_block);
    const auto values = worker.array(0);
    worker.for_each_group(
        [&](const Group& group, const Group& next) __attribute__((always_inline)) {
          group.template load<Data>(arguments.input, values);
          for (i64 block = 0; block < arguments.blocks; ++block) {
            Work::with_schedule(block, [&](Schedule schedule) __attribute__((always_inline)) {
#pragma unroll
              for (int round = 0; round < Work::kRounds; ++round) {
                worker.take_round(block, schedule[round], values, values,
                                  [&](int set) __attribute__((always_inline)) {
                                    prefetch_share(worker.arguments, group, next, round, set);
                                  });
              }
            });
          }
          if (arguments.bias.data != nullptr) add_bias(worker, arguments.bias);
          group.template store<Data>(arguments.output, values);
        });
  }

 private:
  /// Spreads the traffic with memory evenly over the arithmetic.
  [[gnu::always_inline]] static void prefetch_share(const Arguments& arguments, const Group& group,
                                                    const Group& next, int round, int set) {
    constexpr int kSets = Work::kSize / Work::kHeld;
    constexpr int kLines = Config::kRows * Work::kSize * sizeof(Data) / kCacheLineBytes;
    constexpr int kEach = (kLines + Work::kRounds * kSets - 1) / (Work::kRounds * kSets);
#pragma unroll
    for (int i = 0; i < kEach * Config::kPrefetch; ++i) {
      const int line = (round * kSets + set) * kEach + i;
      next.template prefetch<Data>(arguments.input, line);
      group.template prefetch<Data>(arguments.output, line);
    }
  }

  [[gnu::always_inline]] static void add_bias(const Work& worker, const Rows& bias) {
    const auto* of_stack =
        static_cast<const typename Config::Twiddle*>(bias.data) + worker.stack * bias.stack_stride;
    for (int position = 0; position < bias.size; ++position) {
      auto& value = worker.array(0)[position];
      value = value + broadcast<typename Work::Value>(widen(of_stack[position * bias.stride]));
    }
  }
};

/// The whole backward pass. The first array of `work` holds the gradient, and each of the others
/// what entered one round. The sums start as zeros.
template <class Config>
class Backward {
  using Work = Worker<Config>;
  using Value = typename Work::Value;
  using Array = typename Work::Array;
  using Element = typename Work::Element;
  using Group = typename Work::Group;
  using Data = typename Config::Data;
  static constexpr int kRounds = Work::kRounds;

 public:
  using Arguments = ButterflyArguments;

  static void run(const Arguments& arguments, i64 grid_block) {
    const Work worker(arguments, grid_block);
    worker.for_each_group([&](const Group& group, const Group&) __attribute__((always_inline)) {
      if constexpr (Config::kGradTwiddle) {
        group.template load<Data>(arguments.input, entering(worker, 0, 0));
        go_forward(worker);
      }
      group.template load<Data>(arguments.grad_output, worker.array(0));
      if (arguments.bias_sums.data != nullptr) add_to_bias_sums(worker, arguments.bias_sums);
      for (i64 block = arguments.blocks - 1; block >= 0; --block) {
        Work::with_schedule(block, [&](Schedule schedule) __attribute__((always_inline)) {
#pragma unroll
          for (int round = kRounds - 1; round >= 0; --round) {
            go_back(worker, block, schedule[round], entering(worker, block, round));
          }
        });
      }
      if (arguments.grad_input.data != nullptr) {
        group.template store<typename Config::GradInput>(arguments.grad_input, worker.array(0));
      }
    });
  }

 private:
  static Array entering(const Work& worker, i64 block, int round) {
    return worker.array(Config::kGradTwiddle ? 1 + block * kRounds + round : 0);
  }

  [[gnu::always_inline]] static void go_forward(const Work& worker) {
    for (i64 block = 0; block < worker.arguments.blocks; ++block) {
      Work::with_schedule(block, [&](Schedule schedule) __attribute__((always_inline)) {
#pragma unroll
        for (int round = 0; round < kRounds; ++round) {
          if (round + 1 == kRounds && block + 1 == worker.arguments.blocks) continue;
          worker.take_round(block, schedule[round], entering(worker, block, round),
                            entering(worker, block, round + 1), [](int) {});
        }
      });
    }
  }

  [[gnu::always_inline]] static void go_back(const Work& worker, i64 block, Round round,
                                             Array entered) {
#pragma nounroll
    for (int set = 0; set < Work::kSize / Work::kHeld; ++set) {
      const int first = insert_zero_bits(set, round.low, Config::kRadixBits);
      const auto add = [&](int stage, int pair, const Value(&g)[4],
                           const Value(&a)[4]) __attribute__((always_inline)) {
        if constexpr (Config::kGradTwiddle) {
          Element* sums = worker.template matrix<Element>(worker.arguments.twiddle_sums, block,
                                                          round, first, stage, pair) +
                          worker.part * worker.arguments.twiddle_sums_part_stride;
          store_lanes<4>(sums, load_lanes<4>(sums) +
                                   sum_each(g[0] * a[0], g[1] * a[1], g[2] * a[2], g[3] * a[3]));
        }
      };
      const Array held = worker.array(0).along_with(first);
      Value inputs[Work::kHeld];
      Value gradients[Work::kHeld];
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) {
        inputs[i] = entered.along_with(first)[i << round.low];
        gradients[i] = held[i << round.low];
      }
      Work::Arithmetic::backward(round, inputs, gradients, worker.matrices(block, round, first),
                                 add);
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) held[i << round.low] = gradients[i];
    }
  }

  [[gnu::always_inline]] static void add_to_bias_sums(const Work& worker, const Rows& target) {
    auto* row = static_cast<Element*>(target.data) + worker.part * target.row_stride +
                worker.stack * target.stack_stride;
    for (int position = 0; position < target.size; ++position) {
      const Value zero(0);
      row[position] =
          row[position] + get_lane(sum_each(worker.array(0)[position], zero, zero, zero), 0);
    }
  }
};

}  // namespace structjit::kernels
