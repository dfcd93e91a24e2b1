#pragma once

#include "kit/cuda/entry.hpp"
#include "scan/cuda/block_scan.hpp"
#include "scan/cuda/fragment.hpp"
#include "scan/recurrence.hpp"

namespace structjit::kernels {

/// One thread's access to the memory of its unit: see Tiling.
template <class Config>
class Unit {
  using Tile = Tiling<Config>;
  using Math = Recurrence<Config, Config::kWidth>;
  using Data = typename Math::Data;
  using Coefficient = typename Math::Coefficient;
  using Gradient = typename Math::Gradient;
  using Value = typename Math::Value;

  static constexpr int kChunks = Config::kChunks;
  static constexpr int kSpan = Config::kSpan;
  static constexpr bool kPackedC = Config::kPacked && Config::kCoefficients == Coefficients::dense;
  using DataFragment = Fragment<Config, Data, Config::kPacked>;
  using CoefficientFragment = Fragment<Config, Coefficient, kPackedC>;

 public:
  /// What a thread has read of one tile.
  struct Steps {
    Value factors[kChunks][kSpan];
    DataFragment inputs;
    DataFragment y;
    Fragment<Config, Data, false, 1> y_beyond;  ///< The step after each chunk.
  };

  /// A unit past the last sequence has no steps, and writes nothing.
  Unit(const ScanArguments& arguments, i64 number)
      : arguments_(arguments),
        exists_(Tile::kUnits == 1 || number * Config::kWidth < arguments.sequences),
        sequence_(arguments, exists_ ? number * Config::kWidth : 0) {
    if constexpr (Config::kVarlen) {
      range_ = StepRange::of<true>(arguments, exists_ ? number * Config::kWidth : 0);
    }
    if constexpr (Config::kPacked && Config::kTimeLast) {
      i64 offset = sequence_.offset(arguments.output.strides);
      if constexpr (Config::kVarlen) offset += Config::kDescending ? -range_.begin : range_.begin;
      lead_ = (Config::kDescending ? -(offset + arguments.length) : offset) & arguments.phase_mask;
    }
    if constexpr (Math::kConstant) {
      constant_factor_ = Math::factor(gather([&](int channel) {
        return widen(*sequence_.template start<Coefficient>(arguments.c, channel));
      }));
    }
  }

  Window window(i64 tile) const {
    return Window::at(tile * Tile::kTileSteps + Tile::first_step() - lead_, exists_ ? length() : 0);
  }

  /// The same in all threads that exchange data, which must all ask.
  bool has_tile(i64 tile) const {
    if constexpr (!Config::kVarlen) return tile < arguments_.pieces;
    return Tile::vote(exists_ && tile * Tile::kTileSteps - lead_ < length());
  }

  Value read(const ScanState& state) const {
    if (state.data == nullptr || !exists_) return Value(0);
    return gather([&](int channel) { return sequence_.template read<Data>(state, channel); });
  }

  void write(const ScanState& state, Value value) const {
    if (state.data == nullptr || !exists_ || Tile::time_thread() != 0) return;
#pragma unroll
    for (int channel = 0; channel < Config::kWidth; ++channel) {
      sequence_.template write<Data>(state, get_lane(value, channel), channel);
    }
  }

  /// Also prefetches the tile that is `tiles_ahead` further on, unless that is 0.
  Steps load(const Window& window, int tiles_ahead = 0) const {
    const Data zero = narrow<Data>(Wide<Data>(0));
    Steps steps;
    CoefficientFragment stored;
    if constexpr (!Math::kConstant) {
      stored.load(start<Coefficient>(arguments_.c), arguments_.c, window,
                  Math::neutral_coefficient());
    }
    steps.inputs.load(start<Data>(arguments_.input), arguments_.input, window, zero);
    if constexpr (Config::kGradC) {
      steps.y.load(start<Data>(arguments_.y), arguments_.y, window, zero);
      steps.y_beyond.load(start<Data>(arguments_.y), arguments_.y, window.shifted(kSpan), zero);
    }
    if (tiles_ahead > 0) prefetch(window, tiles_ahead);

    for_each_step([&](int chunk, int i, int step) {
      if constexpr (Math::kConstant) {
        steps.factors[chunk][i] = window.holds(step) ? constant_factor_ : Value(1);
      } else {
        steps.factors[chunk][i] = Math::factor(stored.get(chunk, i));
      }
    });
    // With no state to multiply, the first coefficient may be anything, even NaN.
    if (!Config::kBackward && arguments_.entering.data == nullptr && window.begin >= 0) {
      for_each_step([&](int chunk, int i, int step) {
        if (step == window.begin) steps.factors[chunk][i] = Value(0);
      });
    }
    return steps;
  }

  void prefetch(const Window& current, int tiles_ahead) const {
    const Window window = current.shifted(tiles_ahead * Tile::kTileSteps);
    if constexpr (!Math::kConstant) {
      CoefficientFragment().prefetch(start<Coefficient>(arguments_.c), arguments_.c, window);
    }
    DataFragment().prefetch(start<Data>(arguments_.input), arguments_.input, window);
    if constexpr (Config::kGradC) {
      DataFragment().prefetch(start<Data>(arguments_.y), arguments_.y, window);
    }
  }

  /// Takes the steps from the state before each chunk, and stores their results.
  void finish(const Window& window, const Steps& steps, Value (&states)[kChunks]) {
    DataFragment outputs;
    Fragment<Config, Gradient, kPackedC> gradients;
    Value gradient_sum(0);
    const bool has_initial = arguments_.initial.data != nullptr;
    Value initial(0);
    if (Config::kGradC && window.end <= kChunks * Tile::kChunkSteps) {
      initial = read(arguments_.initial);
    }

    for_each_step([&](int chunk, int i, int step) {
      const Value factor = steps.factors[chunk][i];
      const Value output = Math::emit(states[chunk], factor, steps.inputs.get(chunk, i));
      outputs.set(chunk, i, output);
      if constexpr (Config::kGradC) {
        const bool is_last = step == window.end - 1;
        const Value y = i + 1 < kSpan ? steps.y.get(chunk, i + 1) : steps.y_beyond.get(chunk, 0);
        Value gradient = Math::coefficient_gradient(is_last ? initial : y, factor, output);
        if (is_last && !has_initial) gradient = Value(0);
        if constexpr (Math::kConstant) {
          if (window.holds(step)) gradient_sum = gradient_sum + gradient;
        } else {
          gradients.set(chunk, i, gradient);
        }
      }
    });

    outputs.store(start<Data>(arguments_.output), arguments_.output, window);
    if constexpr (Config::kGradC && Math::kConstant) {
      gradient_sum_.add(gradient_sum);
    } else if constexpr (Config::kGradC) {
      gradients.store(start<Gradient>(arguments_.grad_c), arguments_.grad_c, window);
    }
  }

  /// Each warp writes its own part of a constant coefficient's gradient.
  void write_gradient_sum(i64 first_part) const {
    Value sum = gradient_sum_.total();
#pragma unroll
    for (int distance = 1; distance < Tile::kLanes; distance *= 2) {
      sum = sum + shuffle_xor(sum, distance * Tile::kLaneStride);
    }
    if (!exists_ || Tile::lane() != 0) return;
    const i64 offset = (first_part + Tile::warp()) * arguments_.grad_c.time_stride;
#pragma unroll
    for (int channel = 0; channel < Config::kWidth; ++channel) {
      sequence_.template start<Gradient>(arguments_.grad_c, channel)[offset] =
          get_lane(sum, channel);
    }
  }

 private:
  i64 length() const { return Config::kVarlen ? range_.end - range_.begin : arguments_.length; }

  template <class T>
  T* start(const ScanOperand& operand) const {
    T* row = sequence_.template start<T>(operand);
    return Config::kVarlen ? row + range_.begin * operand.time_stride : row;
  }

  template <class Read>
  static Value gather(const Read& read_channel) {
    Value value;
#pragma unroll
    for (int channel = 0; channel < Config::kWidth; ++channel) {
      set_lane(value, channel, read_channel(channel));
    }
    return value;
  }

  /// Calls `visit(chunk, index in the chunk, step in the window)`, in order of time.
  template <class Visit>
  static void for_each_step(const Visit& visit) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < kSpan; ++i) visit(chunk, i, chunk * Tile::kChunkSteps + i);
    }
  }

  const ScanArguments& arguments_;
  bool exists_;
  SequenceIn<Config::kAxes> sequence_;
  StepRange range_;  ///< Only with offsets.
  int lead_ = 0;     ///< Empty steps before the first, which bring packs onto aligned addresses.
  Value constant_factor_;
  CompensatedSum<Value> gradient_sum_;
};

/// The linear recurrence, or its backward pass. For each tile, every thread folds its steps into
/// runs, the block turns those into the state before each chunk, and the thread takes its steps
/// again from there. A block walks all the tiles of its units or, if `kSplit`, takes just one.
template <class Config>
class Scan {
  using Tile = Tiling<Config>;
  using Math = Recurrence<Config, Config::kWidth>;
  using Value = typename Math::Value;
  using Run = typename Math::Run;
  using Steps = typename Unit<Config>::Steps;

  static_assert(!(Config::kVarlen && Config::kSplit));
  static constexpr int kChunks = Config::kChunks;
  static constexpr bool kSumsGradient = Config::kGradC && Math::kConstant;
  using TileScan = BlockScan<Config, kChunks>;
  using Storage = typename TileScan::Storage;

 public:
  using Arguments = ScanArguments;
  static constexpr int kThreads = Tile::kThreads;
  /// Split blocks wait for each other, so small ones keep to 64 registers, and more are resident.
  static constexpr bool kIsSmall = kSame<typename Config::Data, float> && Config::kTimeLast &&
                                   Config::kPacked && !Config::kBackward &&
                                   kChunks * Config::kSpan <= 16;
  static constexpr int kOccupancy = Config::kSplit && kIsSmall ? 1024 / kThreads : 0;

  static void run(const Arguments& arguments) {
    if constexpr (Config::kSplit) {
      take_one_tile(arguments);
    } else {
      walk_tiles(arguments);
    }
  }

 private:
  static void walk_tiles(const Arguments& arguments) {
    __shared__ Storage storage[2];
    Unit<Config> unit(arguments, i64{blockIdx.x} * Tile::kUnits + Tile::unit());
    Value state = unit.read(arguments.entering);
#pragma unroll 1
    for (i64 tile = 0; unit.has_tile(tile); ++tile) {
      const Window window = unit.window(tile);
      const Steps steps = unit.load(window);
      const TileScan scan = summarize(storage[tile & 1], steps, state);
      // Any sooner, and it would compete with this tile's own loads.
      if (Config::kPrefetch > 0) unit.prefetch(window, Config::kPrefetch);
      Value starts[kChunks];
      state = distribute(scan, scan.safe(), steps, state, starts);
      unit.finish(window, steps, starts);
    }
    unit.write(arguments.leaving, state);
    if constexpr (kSumsGradient) unit.write_gradient_sum(0);
  }

  static void take_one_tile(const Arguments& arguments) {
    __shared__ Storage storage;
    const u32 ticket = take_ticket(static_cast<u32*>(arguments.exchange));
    // Blocks go through the groups of units first, which gives the tile before theirs more time.
    const u32 groups = gridDim.x / static_cast<u32>(arguments.pieces);
    const i64 group = ticket % groups;
    const int tile = ticket / groups;

    Unit<Config> unit(arguments, group * Tile::kUnits + Tile::unit());
    Value state = tile == 0 ? unit.read(arguments.entering) : Value(0);
    const Window window = unit.window(tile);
    const Steps steps =
        unit.load(window, Config::kPrefetch > 0 ? (Config::kPrefetch - 1) / groups + 1 : 0);
    const TileScan scan = summarize(storage, steps, state);

    const LookBack<Config> look_back(arguments, group, tile);
    bool safe = scan.safe();
    if (tile > 0) {
      look_back.post_run(scan);
      state = look_back.wait_for_state(scan, safe);
    }
    Value starts[kChunks];
    state = distribute(scan, safe, steps, state, starts);
    look_back.post_state(state);

    unit.finish(window, steps, starts);
    if (tile == arguments.pieces - 1) unit.write(arguments.leaving, state);
    if constexpr (kSumsGradient) unit.write_gradient_sum(i64{tile} * Tile::kWarps);
  }

  static TileScan summarize(Storage& storage, const Steps& steps, Value state) {
    typename Math::Guard guard;
    guard.watch_state(state);
    Run runs[kChunks];
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      guard.start_new_run();
#pragma unroll
      for (int i = 0; i < Config::kSpan; ++i) {
        const Value factor = steps.factors[chunk][i];
        const Value input = steps.inputs.get(chunk, i);
        guard.watch_next_gain(factor);
        runs[chunk] = i == 0 ? Run::step(factor, input) : runs[chunk].then_step(factor, input);
      }
    }
    return TileScan(storage, runs, guard);
  }

  static Value distribute(const TileScan& scan, bool safe, const Steps& steps, Value state,
                          Value (&starts)[kChunks]) {
    if (__builtin_expect(safe, true)) return scan.distribute(state, starts);
    return scan.distribute_serially(state, starts, [&](int chunk, Value advanced) {
#pragma unroll
      for (int i = 0; i < Config::kSpan; ++i) {
        advanced = Math::advance(advanced, steps.factors[chunk][i], steps.inputs.get(chunk, i));
      }
      return advanced;
    });
  }
};

}  // namespace structjit::kernels
