#pragma once

#include "iir/cascade.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels::iir {

/// The plain loop, with a thread for each sequence.
template <class Config>
class Walk {
  using Data = typename Config::Data;
  using Value = Vector<Data, 1>;
  using Filter = Cascade<Config, Value, false>;

 public:
  using Arguments = iir::Arguments;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kPack = kPackBytes / sizeof(Data);

  /// The place in a pack of one of its steps.
  static constexpr int in_pack(int step) { return Config::kBackward ? kPack - 1 - step : step; }
  /// The offset of the pack that starts with this step.
  static constexpr i64 pack_offset(i64 time) { return Config::kBackward ? 1 - kPack - time : time; }

  static void run(const Arguments& arguments) {
    const i64 number = i64{blockIdx.x} * kThreads + threadIdx.x;
    if (number < arguments.sequences) take<4>(arguments, Sequence(arguments, number));
  }

  /// It loads `kPacks` packs ahead of the steps that it takes.
  template <int kPacks>
  static void take(const Arguments& arguments, const Sequence& sequence) {
    constexpr int kSteps = kPacks * kPack;
    const Data* input = sequence.start<Data>(arguments.input);
    Data* output = sequence.start<Data>(arguments.output);
    Filter filter;
    filter.load(arguments, sequence);
#pragma unroll
    for (int delay = 0; delay < Filter::kDelays; ++delay)
      filter.state[delay] = Value(Filter::read_delay(arguments.initial, sequence, delay));

    Pack<Data, kPack> ahead[kPacks];
    const auto load = [&](i64 time) {
      if (time + kSteps > arguments.length) return;
#pragma unroll
      for (int p = 0; p < kPacks; ++p, time += kPack) {
        if (arguments.is_packed) {
          ahead[p].load(input + pack_offset(time));
        } else {
#pragma unroll
          for (int i = 0; i < kPack; ++i)
            ahead[p].set(in_pack(i), input[(time + i) * arguments.input.step]);
        }
      }
    };
    load(0);
    i64 time = 0;
#pragma unroll 1
    while (time + kSteps <= arguments.length) {
      Pack<Data, kPack> packs[kPacks];
#pragma unroll
      for (int p = 0; p < kPacks; ++p) packs[p] = ahead[p];
      load(time + kSteps);
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
#pragma unroll
        for (int i = 0; i < kPack; ++i)
          packs[p].set(in_pack(i), filter.step(Value(packs[p].get(in_pack(i))))[0]);
      }
#pragma unroll
      for (int p = 0; p < kPacks; ++p, time += kPack) {
        if (arguments.is_packed) {
          packs[p].store(output + pack_offset(time));
        } else {
#pragma unroll
          for (int i = 0; i < kPack; ++i)
            output[(time + i) * arguments.output.step] = packs[p].get(in_pack(i));
        }
      }
    }
#pragma unroll 1
    for (; time < arguments.length; ++time) {
      const Value sample(input[time * arguments.input.step]);
      output[time * arguments.output.step] = filter.step(sample)[0];
    }
    filter.write_state(arguments.final_state, sequence);
  }
};

}  // namespace structjit::kernels::iir
