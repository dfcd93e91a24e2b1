#pragma once

#include "iir/cascade.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels::iir {

/// The plain loop, with a sequence in each vector lane. Lanes past the last sequence repeat it.
template <class Config>
class FilterLanes {
  using Data = typename Config::Data;
  static constexpr int kLanes = Config::kLanes;
  using Value = Vector<Data, kLanes>;
  using Filter = Cascade<Config, Value, false>;

  /// Moves tiles of kLanes steps between memory and a Value for each step.
  struct Rows {
    Data* starts[kLanes];
    i64 step;
    int count;
    bool are_adjacent = true;

    void place(int lane, Data* start) {
      starts[lane] = start;
      are_adjacent &= start == starts[0] + lane;
    }

    bool runs_along_time(int steps) const { return steps == kLanes && step == kDirection; }

    Data* lowest(int lane, i64 time) const {
      return starts[lane] + kDirection * time - (Config::kBackward ? kLanes - 1 : 0);
    }

    void load(i64 time, int steps, Value* tile) const {
      if (are_adjacent) {
        for (int i = 0; i < steps; ++i) tile[i] = load_lanes<kLanes>(starts[0] + (time + i) * step);
      } else if (runs_along_time(steps)) {
        Value rows[kLanes];
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane)
          rows[lane] = load_lanes<kLanes>(lowest(lane, time));
        transpose<kLanes>(rows);
#pragma unroll
        for (int i = 0; i < kLanes; ++i) tile[i] = rows[in_memory(i)];
      } else {
#pragma nounroll
        for (int i = 0; i < steps; ++i) {
          Value gathered;
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane)
            gathered[lane] = starts[lane][(time + i) * step];
          tile[i] = gathered;
        }
      }
    }

    void store(i64 time, int steps, const Value* tile) const {
      if (are_adjacent) {
        for (int i = 0; i < steps; ++i) store_lanes<kLanes>(starts[0] + (time + i) * step, tile[i]);
      } else if (runs_along_time(steps)) {
        Value rows[kLanes];
#pragma unroll
        for (int i = 0; i < kLanes; ++i) rows[in_memory(i)] = tile[i];
        transpose<kLanes>(rows);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          if (lane < count) store_lanes<kLanes>(lowest(lane, time), rows[lane]);
        }
      } else {
        for (int lane = 0; lane < count; ++lane) {
#pragma unroll 4
          for (int i = 0; i < steps; ++i) starts[lane][(time + i) * step] = tile[i][lane];
        }
      }
    }
  };

  static constexpr int kDirection = Config::kBackward ? -1 : 1;
  static constexpr int in_memory(int step) { return Config::kBackward ? kLanes - 1 - step : step; }

 public:
  using Arguments = iir::Arguments;

  static void run(const Arguments& arguments, i64 block) {
    const int count = smallest<i64>(arguments.sequences - block * kLanes, kLanes);
    Rows input{{}, arguments.input.step, count};
    Rows output{{}, arguments.output.step, count};
    Filter filter{};
#pragma nounroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const Sequence sequence(arguments, block * kLanes + smallest(lane, count - 1));
      input.place(lane, sequence.start<Data>(arguments.input));
      output.place(lane, sequence.start<Data>(arguments.output));
      filter.load(arguments, sequence, [=](Value& value, Data number) { value[lane] = number; });
      for (int delay = 0; delay < Filter::kDelays; ++delay)
        filter.state[delay][lane] = Filter::read_delay(arguments.initial, sequence, delay);
    }

    // Nothing indexes this copy by a variable, so it can stay in registers.
    Filter running = filter;
    for (i64 time = 0; time < arguments.length; time += kLanes) {
      const int steps = smallest<i64>(arguments.length - time, kLanes);
      Value tile[kLanes];
      input.load(time, steps, tile);
#pragma nounroll
      for (int i = 0; i < steps; ++i) tile[i] = running.step(tile[i]);
      output.store(time, steps, tile);
    }
    filter = running;
#pragma nounroll
    for (int lane = 0; lane < count; ++lane)
      filter.write_state(arguments.final_state, Sequence(arguments, block * kLanes + lane), lane);
  }
};

}  // namespace structjit::kernels::iir
