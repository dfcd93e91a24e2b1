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

}  // namespace structjit::kernels
