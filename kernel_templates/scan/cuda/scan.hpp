#pragma once

#include "kit/cuda/entry.hpp"
#include "scan/cuda/block_scan.hpp"
#include "scan/cuda/unit.hpp"

namespace structjit::kernels {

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
    for (i64 tile = 0; tile < arguments.pieces; ++tile) {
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
