#pragma once

#include "iir/cuda/state_scan.hpp"
#include "iir/cuda/walk.hpp"
#include "kit/ptx/mma.hpp"
#include "kit/scan/mailbox.hpp"

namespace structjit::kernels::iir {

/// A block filters one tile of a sequence, and a thread one span of the tile.
///
/// 1. Each thread finds the state that its span would end in from a start of 0.
/// 2. A Brent-Kung scan joins those with the powers of the transition matrix. Between its sweeps,
///    the tile gets its own start by a decoupled look-back over a fixed distance.
/// 3. Each thread runs the cascade from its true state.
///
/// Step 3 has twice the data's digits too. On a constant or an impulse the plain loop's error is a
/// few roundings, which may happen to cancel, and only a result that is rounded once stays within
/// it. An FIR filter forgets its start within a span, so it can repeat that loop's own roundings.
template <class Config>
class Scan {
  using Data = typename Config::Data;
  using Number = Precise<Data>;
  using Value = Vector<Data, 1>;
  /// Most GPUs are faster on pairs of floats than on doubles.
  using Working =
      Conditional<Config::kFir, Value, Conditional<Config::kFloatPairs, DoubleWord<float>, Number>>;
  using Filter = Cascade<Config, Working, !Config::kFir>;
  using Loop = Walk<Config>;

  static constexpr int kDelays = Filter::kDelays;
  static constexpr int kSpan = Config::kSpan;
  static constexpr int kReach = Config::kReach;
  static constexpr int kPack = Loop::kPack;
  static constexpr int kSpanPacks = kSpan / kPack;
  static constexpr int kTileSteps = Config::kThreads * kSpan;
  /// The steps that the block moves with one pack for each thread.
  static constexpr int kStripe = Config::kThreads * kPack;
  static constexpr int kStripeOffset = Config::kBackward ? -kStripe : kStripe;
  static constexpr bool kIsShort = kDelays <= 8 && (Config::kFir || kSame<Working, Double>);
  static constexpr int kTileLevels = log2_of(Config::kThreads);

  static_assert(kSpanPacks % 8 == 0 && kSpan >= Config::kOrder && kReach > 1);
  static_assert(Config::kThreads >= kDelays && Config::kLevels == kTileLevels + log2_of(kReach));

  using Spans = StateScan<Config, Config::kThreads, 0>;
  using Tiles = StateScan<Config, kReach, kTileLevels>;

  /// Packs are swizzled, so that threads reach both adjacent ones and their own without conflicts.
  struct alignas(128) Tile {
    Data samples[kTileSteps];
    Data coefficients[Filter::kCoefficients];

    Data* pack(u32 number) { return samples + (number ^ (number / kSpanPacks % 8)) * kPack; }
    /// The pack `round * kThreads + threadIdx.x`, with what the rounds share kept apart.
    Data* striped_pack(u32 round) {
      const u32 span = round * kThreads / kSpanPacks % 8 + threadIdx.x / kSpanPacks;
      return samples + (threadIdx.x ^ (span % 8)) * kPack + round * kThreads * kPack;
    }
    Data* span_pack(u32 span, u32 number) {
      return samples + span * kSpan + (number ^ (span % 8)) * kPack;
    }
    Data* own_pack(u32 number) { return span_pack(threadIdx.x, number); }
    Data& sample(u32 step) { return pack(step / kPack)[Loop::in_pack(step % kPack)]; }
  };

  /// What a tile posts: its end state from a start of 0, and then its true one.
  struct Status {
    Mailbox<Number> aggregate[kDelays];
    Mailbox<Number> inclusive[kDelays];
  };

 public:
  using Arguments = iir::Arguments;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    __shared__ Tile tile;
    __shared__ Spans spans;
    __shared__ Tiles earlier;

    // Blocks go through the sequences first, which gives the tile before theirs more time.
    const u32 ticket = take_ticket(static_cast<u32*>(arguments.exchange));
    const u32 sequences = arguments.sequences;
    const int number = ticket / sequences;
    const Sequence sequence(arguments, ticket % sequences);
    const i64 first = i64{number} * kTileSteps;
    const int steps = smallest<i64>(arguments.length - first, kTileSteps);
    const bool is_last = first + kTileSteps >= arguments.length;
    const auto& table =
        static_cast<const Table<Config>*>(arguments.tables.data)[sequence.offset(arguments.tables)];
    const bool is_serial = !Config::kFir && table.is_serial;
    Data* output = sequence.start<Data>(arguments.output) + first * arguments.output.step;

    load(arguments, sequence.start<Data>(arguments.input) + first * arguments.input.step, steps,
         tile);
#pragma unroll 1
    for (int i = threadIdx.x; i < Filter::kCoefficients; i += kThreads)
      tile.coefficients[i] = Filter::read_coefficient(arguments, sequence, i);
    if (number == 0 && threadIdx.x < kDelays)
      spans.at(0, threadIdx.x) =
          Number(Filter::read_delay(arguments.initial, sequence, threadIdx.x));
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
    if (is_serial) {
      if (number == 0 && threadIdx.x == 0) Loop::template take<1>(arguments, sequence);
      return;
    }

    if constexpr (Config::kFir) {
      run_last_steps(tile, spans);
    } else if constexpr (Config::kMma) {
      multiply_responses(table, tile, spans);
    } else {
      sum_responses(table, tile, spans);
    }
    __syncthreads();
    spans.sweep_up(table);

    Status* status =
        reinterpret_cast<Status*>(static_cast<char*>(arguments.exchange) + kPackBytes) + ticket;
    if (number > 0) {
      if (threadIdx.x < kDelays)
        status->aggregate[threadIdx.x].post(spans.at(kThreads, threadIdx.x));
      look_back(status, sequences, number, earlier);
      earlier.sweep_up(table);
      if (threadIdx.x < kDelays) spans.at(0, threadIdx.x) = earlier.at(kReach, threadIdx.x);
      __syncthreads();
    }
    if (!is_last && threadIdx.x < kDelays) {
      spans.finish_last(table);
      status->inclusive[threadIdx.x].post(spans.at(kThreads, threadIdx.x));
    }
    spans.sweep_down(table);

    const Filter filter = run_from_state(steps, tile, spans);
    if (is_last && threadIdx.x == largest(steps - 1, 0) / kSpan)
      filter.write_state(arguments.final_state, Sequence(arguments, ticket % sequences));
    __syncthreads();
    store(arguments, output, steps, tile);
  }

 private:
  /// Packs are only on their way when it returns. No result depends on the steps past the end.
  static void load(const Arguments& arguments, const Data* input, int steps, Tile& tile) {
    if (arguments.is_packed) {
      const int own = threadIdx.x * kPack;
      input += Loop::pack_offset(own);
#pragma unroll
      for (int i = 0; i < kSpanPacks; ++i) {
        if (i * kStripe < steps - own)
          cp_async_16(shared_address(tile.striped_pack(i)), input + i * kStripeOffset, true);
      }
    } else {
#pragma unroll 16
      for (int i = 0; i < kSpan; ++i) {
        const int step = i * kThreads + threadIdx.x;
        tile.sample(step) = step < steps ? input[step * arguments.input.step] : 0;
      }
    }
  }

  static void store(const Arguments& arguments, Data* output, int steps, Tile& tile) {
    if (arguments.is_packed) {
      const int own = threadIdx.x * kPack;
      output += Loop::pack_offset(own);
#pragma unroll
      for (int i = 0; i < kSpanPacks; ++i) {
        Pack<Data, kPack> pack;
        pack.load(tile.striped_pack(i));
        if (i * kStripe < steps - own) pack.store(output + i * kStripeOffset);
      }
    } else {
#pragma unroll 8
      for (int step = threadIdx.x; step < steps; step += kThreads)
        output[step * arguments.output.step] = tile.sample(step);
    }
  }

  /// Calls `visit(step, sample)` for the steps of this thread's span, from a pack on.
  template <int kFirstPack = 0, class Visit>
  static void for_each_sample(Tile& tile, const Visit& visit) {
#pragma unroll(kDelays <= 8 ? 4 : 1)
    for (int number = kFirstPack; number < kSpanPacks; ++number) {
      Pack<Data, kPack> pack;
      pack.load(tile.own_pack(number));
#pragma unroll
      for (int i = 0; i < kPack; ++i) visit(number * kPack + i, pack.get(Loop::in_pack(i)));
    }
  }

  static Filter cascade_in(const Tile& tile) {
    Filter filter;
#pragma unroll
    for (int i = 0; i < Filter::kCoefficients; ++i)
      filter.coefficients[i] = Working(tile.coefficients[i]);
    return filter;
  }

  /// These alone make an FIR filter's true state.
  static void run_last_steps(Tile& tile, Spans& spans) {
    Filter filter = cascade_in(tile);
#pragma unroll
    for (Working& delay : filter.state) delay = Working(0);
    for_each_sample<(kSpan - kDelays) / kPack>(
        tile, [&](int, Data sample) { filter.step(Working(sample)); });
#pragma unroll
    for (int delay = 0; delay < kDelays; ++delay)
      spans.at(threadIdx.x + 1, delay) = Number(filter.state[delay][0]);
  }

  /// A span's end state from a start of 0 is the sum of its samples' impulse responses.
  static void sum_responses(const Table<Config>& table, Tile& tile, Spans& spans) {
    constexpr int kGroup = 8;
    struct alignas(16) Pair {
      Number at[2];
    };
#pragma unroll
    for (int first = 0; first < kDelays; first += kGroup) {
      Number sums[kGroup];
#pragma unroll
      for (Number& sum : sums) sum = Number(0.0);
      for_each_sample(tile, [&](int step, Data sample) {
#pragma unroll
        for (int i = 0; i < kGroup && first + i < kDelays; i += 2) {
          const Pair pair = *reinterpret_cast<const Pair*>(table.responses[step] + first + i);
          sums[i] = multiply_add(pair.at[0], Number(sample), sums[i]);
          sums[i + 1] = multiply_add(pair.at[1], Number(sample), sums[i + 1]);
        }
      });
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (first + i < kDelays) spans.at(threadIdx.x + 1, first + i) = settled(sums[i]);
      }
    }
  }

  /// The same as a GEMM of a warp's spans and the responses, on the float64 tensor cores.
  static void multiply_responses(const Table<Config>& table, Tile& tile, Spans& spans) {
    const u32 row = threadIdx.x % 32 / 4;
    const u32 quad_lane = threadIdx.x % 4;
    const u32 first_span = threadIdx.x / 32 * 32 + row;
#pragma unroll 1
    for (u32 first = 0; first < kDelays; first += 8) {
      double sums[2][4] = {};
#pragma unroll
      for (u32 round = 0; round < kSpanPacks / 4; ++round) {
        // K may come in any order. In this one, two adjacent spans share no bank.
        const u32 number = round / 2 * 8 + 2 * quad_lane + round % 2;
        Pack<Data, kPack> packs[4];
#pragma unroll
        for (u32 m = 0; m < 4; ++m) packs[m].load(tile.span_pack(first_span + 8 * m, number));
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          const double response =
              table.responses[number * kPack + i][min(first + row, kDelays - 1)][0];
#pragma unroll
          for (u32 m = 0; m < 2; ++m) {
            mma_m16n8k4(sums[m], packs[2 * m].get(Loop::in_pack(i)),
                        packs[2 * m + 1].get(Loop::in_pack(i)), response);
          }
        }
      }
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        const u32 delay = first + 2 * quad_lane + i % 2;
        if (delay < kDelays)
          spans.at(first_span + i / 2 * 8 + 1, delay) = Number(sums[i / 4][i % 4]);
      }
    }
  }

  /// Gathers the true state of the tile kReach before, or of the first, and the later aggregates.
  static void look_back(const Status* own, i64 sequences, int number, Tiles& earlier) {
    const int farthest = smallest(number, kReach);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < kReach * kDelays; i += kThreads) {
      const int distance = i / kDelays + 1;
      const int delay = i % kDelays;
      Number state(0.0);
      if (distance <= farthest) {
        const Status& status = own[-distance * sequences];
        const auto& mailbox = (distance == farthest ? status.inclusive : status.aggregate)[delay];
        while (!mailbox.peek(state)) {
        }
      }
      earlier.at(kReach + 1 - distance, delay) = state;
    }
    __syncthreads();
  }

  static Working to_working(Number state) {
    if constexpr (Config::kFir) {
      return Value(static_cast<Data>(state[0]));
    } else if constexpr (Config::kFloatPairs) {
      return split(state);
    } else {
      return state;
    }
  }

  static Filter run_from_state(int steps, Tile& tile, Spans& spans) {
    Filter filter = cascade_in(tile);
#pragma unroll
    for (int delay = 0; delay < kDelays; ++delay)
      filter.state[delay] = to_working(spans.at(threadIdx.x, delay));
    const int first = threadIdx.x * kSpan;
    if (first + kSpan <= steps) {
#pragma unroll(kIsShort ? 2 : 1)
      for (int number = 0; number < kSpanPacks; ++number) {
        Pack<Data, kPack> pack;
        pack.load(tile.own_pack(number));
        struct alignas(kPackBytes) Results {
          Data at[kPack];
        } results;
#pragma unroll
        for (int i = 0; i < kPack; ++i)
          results.at[Loop::in_pack(i)] = filter.step(Working(pack.get(Loop::in_pack(i))))[0];
        *reinterpret_cast<uint4*>(tile.own_pack(number)) = bit_cast<uint4>(results);
      }
    } else {
#pragma unroll 1
      for (int step = first; step < steps; ++step)
        tile.sample(step) = filter.step(Working(tile.sample(step)))[0];
    }
    return filter;
  }
};

}  // namespace structjit::kernels::iir
