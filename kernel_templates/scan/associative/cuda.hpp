#pragma once

#include "kit/cuda/entry.hpp"
#include "scan/associative/block_prefix.hpp"
#include "scan/recurrence.hpp"

namespace structjit::kernels {

/// One pass of a user's scan. A block walks the tiles of one segment of its units: see Tiling. For
/// each, a thread reduces its chunks to runs, the block finds the prefix before each chunk, and the
/// thread takes its steps again from there. If `kReduces`, it only writes the segment's total.
template <class Config>
class AssociativeScan {
  using Tile = Tiling<Config>;
  using Math = Combiner<Config>;
  using Data = typename Math::Data;
  using Base = typename Math::Base;
  using Output = typename Math::Output;
  using Run = typename Math::Run;

  static constexpr int kChunks = Config::kChunks;
  static constexpr int kSpan = Config::kSpan;
  static constexpr int kValues = Config::kValues;

 public:
  using Arguments = AssociativeArguments;
  static constexpr int kThreads = Tile::kThreads;
  /// Left to choose, ptxas saves registers by putting off some loads until the first has arrived.
  static constexpr int kRegisters = 48 + kValues * kChunks * kSpan;
  static constexpr int kOccupancy =
      Config::kPacked && !Math::kAdjoint && kSame<Base, float> ? 65536 / kThreads / kRegisters : 0;

  static void run(const Arguments& arguments) {
    const u32 groups = Config::kSplit ? gridDim.x / (arguments.segments - Config::kReduces) : 0;
    const int segment = Config::kSplit ? blockIdx.x / groups : 0;
    const i64 group = blockIdx.x - segment * groups;
    AssociativeScan(arguments, group * Tile::kUnits + Tile::unit()).walk(segment);
  }

 private:
  template <class T>
  using Fragments = Fragment<Config, T, Config::kPacked>[kValues];

  /// What a thread has read of one tile.
  struct Steps {
    Window window;
    Fragments<Data> x;
    Fragments<Base> previous;
    Fragments<Data> grad_y;

    typename Math::Step at(int chunk, int i) const {
      typename Math::Step step;
#pragma unroll
      for (int value = 0; value < kValues; ++value) {
        step.x[value] = x[value].get(chunk, i)[0];
        step.previous[value] = previous[value].get(chunk, i)[0];
        step.grad_y[value] = grad_y[value].get(chunk, i)[0];
      }
      step.starts_sequence = chunk * Tile::kChunkSteps + i == window.end - 1;
      return step;
    }

    /// The window, with as much of it constant as can be.
    template <bool kIsWhole>
    Window bounds() const {
      return {window.origin, 0, kIsWhole ? Tile::kTileSteps : window.end};
    }

    template <bool kIsWhole>
    bool holds(int chunk, int i) const {
      return bounds<kIsWhole>().holds(chunk * Tile::kChunkSteps + i);
    }
  };

  /// A unit past the last sequence has no steps.
  AssociativeScan(const Arguments& arguments, i64 unit)
      : arguments_(arguments),
        unit_(unit),
        exists_(Tile::kUnits == 1 || unit < arguments.sequences),
        sequence_(arguments, exists_ ? unit : 0),
        math_(arguments.captures) {}

  void walk(int segment) {
    BlockPrefix<Config> prefix(math_);
    if (!Config::kReduces && segment > 0) join_earlier_segments(prefix, segment);
    const bool all_exist =
        Tile::kUnits == 1 || unit_ - Tile::unit() + Tile::kUnits <= arguments_.sequences;
    const i64 begin = segment * arguments_.segment_steps;
    const i64 end = smallest(begin + arguments_.segment_steps, arguments_.length);
    i64 first = begin;
    // A whole tile tests no step, so the arithmetic of its chunks interleaves.
#pragma unroll 1
    for (; all_exist && first + Tile::kTileSteps <= end; first += Tile::kTileSteps)
      take_tile<true>(prefix, first, end);
#pragma unroll 1
    for (; first < end; first += Tile::kTileSteps) take_tile<false>(prefix, first, end);
    if constexpr (!Config::kReduces) {
      math_.flush();
    } else if (exists_ && Tile::time_thread() == 0) {
      totals()[segment] = prefix.total();
    }
  }

  template <bool kIsWhole>
  void take_tile(BlockPrefix<Config>& prefix, i64 first, i64 end) {
    const i64 length = kIsWhole || exists_ ? arguments_.length : 0;
    Steps steps{Window::at(first + Tile::first_step(), length)};
    load<kIsWhole>(steps);
    Run runs[kChunks];
    reduce<kIsWhole>(steps, runs);
    // Any sooner, and it would compete with this tile's own loads.
    if (kIsWhole && Config::kPrefetch > 0 && first + Tile::kTileSteps < end) prefetch(steps.window);
    const bool is_first = prefix.is_empty() && Tile::time_thread() == 0;
    const int held = static_cast<int>(clamp<i64>(length - first, 0, Tile::kTileSteps));
    prefix.template scan_chunks<kIsWhole>(runs, (held + kSpan - 1) / kSpan);
    if constexpr (!Config::kReduces) finish<kIsWhole>(steps, runs, is_first);
  }

  Run* totals() const { return static_cast<Run*>(arguments_.totals) + unit_ * arguments_.segments; }

  void join_earlier_segments(BlockPrefix<Config>& prefix, int segment) const {
    const int share = (segment + Tile::kTimeThreads - 1) / Tile::kTimeThreads;
    const int begin = Tile::time_thread() * share;
    const int end = exists_ ? smallest(begin + share, segment) : 0;
    Run own{};
    if (begin < end) own = totals()[begin];
#pragma unroll 1
    for (int i = begin + 1; i < end; ++i) own = math_.join(own, totals()[i]);
    prefix.template scan_threads<false>(own, exists_ ? (segment + share - 1) / share : 0);
  }

  /// Calls `visit(fragment, start, operand)` for each input.
  template <class Visit>
  void for_each_input(Steps& steps, const Visit& visit) const {
#pragma unroll
    for (int value = 0; value < kValues; ++value) {
      const ScanOperand& x = arguments_.x[value];
      visit(steps.x[value], sequence_.template start<Data>(x), x);
      if constexpr (Math::kAdjoint) {
        const ScanOperand& previous = arguments_.previous[value];
        const ScanOperand& grad_y = arguments_.grad_y[value];
        visit(steps.previous[value], sequence_.template start<Base>(previous), previous);
        if (grad_y.data != nullptr)
          visit(steps.grad_y[value], sequence_.template start<Data>(grad_y), grad_y);
      }
    }
  }

  template <bool kIsWhole>
  void load(Steps& steps) const {
    for_each_input(steps, [&](auto& fragment, const auto* start, const ScanOperand& operand) {
      fragment.load(start, operand, steps.template bounds<kIsWhole>(), {});
    });
  }

  void prefetch(const Window& current) const {
    Steps next{current.shifted(Tile::kTileSteps)};
    for_each_input(next, [&](auto& fragment, const auto* start, const ScanOperand& operand) {
      fragment.prefetch(start, operand, next.window);
    });
  }

  template <bool kIsWhole>
  void reduce(const Steps& steps, Run (&runs)[kChunks]) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      runs[chunk] = Run{};
#pragma unroll
      for (int i = 0; i < kSpan; ++i) {
        if (!steps.template holds<kIsWhole>(chunk, i)) continue;
        const Run own = math_.run_of(steps.at(chunk, i));
        runs[chunk] = i == 0 ? own : math_.join(runs[chunk], own);
      }
    }
  }

  template <bool kIsWhole>
  void finish(const Steps& steps, Run (&prefixes)[kChunks], bool is_first) {
    Fragments<Output> outputs;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < kSpan; ++i) {
        if (!steps.template holds<kIsWhole>(chunk, i)) continue;
        const auto output =
            math_.advance(prefixes[chunk], chunk == 0 && i == 0 && is_first, steps.at(chunk, i));
#pragma unroll
        for (int value = 0; value < kValues; ++value)
          outputs[value].set(chunk, i, Vector<Base, 1>(output[value]));
      }
    }
    const Window window = steps.template bounds<kIsWhole>();
#pragma unroll
    for (int value = 0; value < kValues; ++value) {
      const ScanOperand& output = arguments_.output[value];
      if (!Math::kAdjoint || output.data != nullptr)
        outputs[value].store(sequence_.template start<Output>(output), output, window);
    }
  }

  const Arguments& arguments_;
  i64 unit_;
  bool exists_;
  SequenceIn<Config::kAxes> sequence_;
  Math math_;
};

}  // namespace structjit::kernels
