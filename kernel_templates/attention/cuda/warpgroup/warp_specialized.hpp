#pragma once

#include "attention/cuda/scores.hpp"
#include "attention/cuda/warpgroup/dq_accumulator.hpp"
#include "attention/cuda/warpgroup/pipeline.hpp"
#include "attention/cuda/warpgroup/tile_loader.hpp"
#include "attention/cuda/warpgroup/tile_scheduler.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// The producer warp. It picks a block's tiles, walks their block
/// lists and fills the Pipeline. The consumers see only a stream of steps.
template <class Config>
class Producer {
  using Pipe = Pipeline<Config>;
  using Steps = typename Pipe::Steps;
  using StepInfo = typename Pipe::StepInfo;
  static constexpr bool kKvResident = Config::kKvResident;
  /// The next tile is claimed this many steps before the end, which hides the wait for it. Any
  /// sooner, and it would be held back while other blocks leave its head behind, or run dry.
  static constexpr int kTicketLead = 6;
  using ResidentLoader = TileLoader<Config, kKvResident>;
  using StreamedLoader = TileLoader<Config, !kKvResident>;

 public:
  explicit Producer(const WarpgroupArgumentsOf<Config>& arguments)
      : given_(arguments), call_(arguments.attention) {}

  void run() {
    TileScheduler<Config> scheduler(call_);
    u32 number = 0;
    for (u32 index = blockIdx.x;;) {
      next_ = index;
      // The tile is read from shared memory from here on, since this warp has few registers.
      typename Pipe::TileInfo& info = pipe_.tile_info(number);
      const bool exists = scheduler.with_place(index, [&](const TilePlace& place) {
        const Tile tile =
            kKvResident ? Tile::of_keys(call_, place) : Tile::of_queries(call_, place);
        if (lane_index() == 0) info = {tile, place.own_split(), 0};
      });
      if (!exists) break;
      __syncwarp();
      produce_tile(info);
      ++number;
      index = shuffle_from(next_, 0) + gridDim.x;
    }
    pipe_.tiles.producer_acquire();
    if (lane_index() == 0) pipe_.tile_info(number).steps = 0;
    commit(pipe_.tiles, 0);
  }

 private:
  int streamed_heads() const { return kKvResident ? call_.group : 1; }

  Steps walk(const typename Pipe::TileInfo& info, int query_head) const {
    Steps steps(info.tile, kKvResident ? call_.by_key : call_.by_query, query_head);
    if (!Config::kBackward && info.split.parts > 1)
      steps.keep_part(info.split.part, info.split.parts);
    return steps;
  }

  void produce_tile(typename Pipe::TileInfo& info) {
    const int bytes = load_resident(info.tile);
    const int first_head = info.tile.first_head * streamed_heads();
    int total = 0;
#pragma unroll 1
    for (int i = 1; i < streamed_heads(); ++i) total += walk(info, first_head + i).steps();
    Steps steps = walk(info, first_head);
    total += steps.steps();
    if (lane_index() == 0) info.steps = largest(total, 1);
    steps_before_ticket_ = largest(total - kTicketLead, 0);
    commit(pipe_.tiles, bytes);

#pragma unroll 1
    for (int head = first_head, first = 0;;) {
      const int left = total == 0 ? 1 : steps.steps() - first;
      produce_steps(info.tile, head, steps, first, smallest(left, kWarpThreads), total == 0);
      first = left > kWarpThreads ? first + kWarpThreads : 0;
      if (first == 0 && (total == 0 || ++head == first_head + streamed_heads())) return;
      // It is made again so that it holds no registers meanwhile.
      steps = walk(info, head);
    }
  }

  /// Returns the bytes that TMA will bring.
  int load_resident(const Tile& tile) {
    // A NaN in a resident row spoils only its own results, unless dQ sums over the rows.
    const Interval clean = Config::kAccumulatesDq
                               ? tile.band.transposed().seen_by_any({0, tile.band.columns})
                               : Interval{0, kMaxTokens};
    const int head = kKvResident ? tile.first_head / call_.replicas : tile.first_head;
    const ResidentLoader loader(given_, tile, head, clean, tile.tokens.end);
    const int first[] = {tile.tokens.begin};
    const bool by_tma = loader.template suits_tma<Pipe::kRows>(first);
    pipe_.tiles.producer_acquire();
    loader.load(pipe_.resident_keys(), 0, first, by_tma, pipe_.tiles.full());
    if constexpr (Config::kGradResident)
      loader.load(pipe_.resident_values(), 1, first, by_tma, pipe_.tiles.full());
    return by_tma ? Pipe::kResidentBytes : 0;
  }

  /// A lone warp is bound by latency, so each lane prepares one of `count` steps.
  ///
  /// A tile `is_empty` if the mask hides all its columns. It gets one fully masked step past the
  /// end, so that its epilogue writes zeros.
  void produce_steps(const Tile& tile, int query_head, const Steps& steps, int first, int count,
                     bool is_empty) {
    const StreamedLoader loader(
        given_, tile, kKvResident || call_.group == 1 ? query_head : query_head / call_.group,
        tile.band.seen_by_any({0, tile.band.rows}), steps.readable().end);
    const bool has_padding = (Config::kAccumulatesDq || Config::kHasScoreMod) &&
                             tile.tokens.end - tile.tokens.begin < Pipe::kRows;
    typename Steps::Step own;
#pragma unroll
    for (int i = 0; i < Steps::kPieces; ++i) own.first[i] = tile.band.columns;
    if (!is_empty && lane_index() < count) own = steps[first + lane_index()];
    const auto pieces =
        PartialPieces<Steps::kPieces>::of(PartialLine<Config>(call_, tile, query_head), own);
    const u32 masked = __ballot_sync(kWholeWarp, is_empty || has_padding || steps.is_masked(own));
    const u32 by_tma =
        __ballot_sync(kWholeWarp, loader.template suits_tma<Steps::kPieceTokens>(own.first));
#pragma unroll 1
    for (int lane = 0; lane < count; ++lane) {
      StepInfo info{};
      info.step = shuffle_from(own, lane);
      info.masked = masked >> lane & 1;
      info.query_head = query_head;
      if constexpr (Config::kHasMaskMod) info.pieces = shuffle_from(pieces, lane);
      produce_step(tile, loader, info, by_tma >> lane & 1);
    }
  }

  void produce_step(const Tile& tile, const StreamedLoader& loader, const StepInfo& info,
                    bool by_tma) {
    if (steps_before_ticket_-- == 0 && given_.tile_counter != nullptr && lane_index() == 0)
      next_ = atomicAdd(given_.tile_counter, 1);
    int bytes = by_tma ? Pipe::StreamedKeys::kBytes : 0;
    pipe_.k_or_q.producer_acquire();
    loader.load(pipe_.k_or_q_tile(), 0, info.step.first, by_tma, pipe_.k_or_q.full());
    if constexpr (Config::kBiasTiles) bytes += load_bias(tile, info);
    if (lane_index() == 0) pipe_.step_info() = info;
    if constexpr (!kKvResident) commit(pipe_.k_or_q, bytes);
    pipe_.v_or_do.producer_acquire();
    loader.load(pipe_.v_or_do_tile(), 1, info.step.first, by_tma, pipe_.v_or_do.full());
    commit(pipe_.v_or_do, by_tma ? Pipe::StreamedValues::kBytes : 0);
    if constexpr (kKvResident) {
      // Both copies are under way while this waits for its loads.
      load_lse_delta(tile, info);
      commit(pipe_.k_or_q, bytes);
    }
  }

  /// Returns the bytes that TMA will bring.
  int load_bias(const Tile& tile, const StepInfo& info) const {
    using BiasTile = typename Pipe::BiasTile;
    if (!given_.has_bias_map) return 0;
    const int batch = call_.bias.batch_stride != 0 ? static_cast<int>(tile.queries.batch) : 0;
    const int head = call_.bias.head_stride != 0 ? info.query_head : 0;
    // The step of an empty tile starts anywhere.
    const int first = info.step.first[0] / Pipe::kStep * Pipe::kStep;
    const int query = kKvResident ? first : tile.tokens.begin;
    const int key = kKvResident ? tile.tokens.begin : first;
    if (elect_one()) {
#pragma unroll
      for (int index = 0; index < BiasTile::kLength; index += BiasTile::kChunk) {
        // The map's elements are of two bytes.
        tma_load(pipe_.bias_tile().unswizzled(0, index), given_.bias_map, batch, head, query,
                 (key + index) * int{sizeof(typename Config::Bias)} / 2, pipe_.k_or_q.full());
      }
    }
    __syncwarp();
    return BiasTile::kBytes;
  }

  void load_lse_delta(const Tile& tile, const StepInfo& info) const {
    const LseDelta* all = tile.queries.row<const LseDelta>(call_.lse_delta, info.query_head, 0);
    LseDelta lse_delta[Pipe::kStep / kWarpThreads];
#pragma unroll
    for (int line = 0; line < Pipe::kStep; line += kWarpThreads) {
      const int token =
          info.step.first[line / Steps::kPieceTokens] + line % Steps::kPieceTokens + lane_index();
      lse_delta[line / kWarpThreads] = token < tile.band.columns ? all[token] : LseDelta{};
    }
#pragma unroll
    for (int line = 0; line < Pipe::kStep; line += kWarpThreads) {
      pipe_.lse_delta().lse[line + lane_index()] = lse_delta[line / kWarpThreads].lse;
      pipe_.lse_delta().delta[line + lane_index()] = lse_delta[line / kWarpThreads].delta;
    }
    const bool is_huge =
        FragmentScores<Config>::template needs_exact_scores<Pipe::kStep / kWarpThreads>(
            [&](int i) { return lse_delta[i].lse; });
    if (lane_index() == 0) pipe_.step_info().has_huge_lse = is_huge;
  }

  /// The producer commit. `bytes` come by TMA, which may report them before the mbarrier expects
  /// them.
  template <class PipelineType>
  static void commit(PipelineType& pipeline, int bytes) {
    __syncwarp();
    if (lane_index() == 0) pipeline.full().arrive_expect_tx(bytes);
    pipeline.advance();
  }

  const WarpgroupArgumentsOf<Config>& given_;
  const AttentionArguments& call_;
  Pipe pipe_;
  u32 next_;  ///< The next tile's index, less the size of the grid.
  int steps_before_ticket_;
};

/// A persistent, warp-specialised block. Each consumer warpgroup runs a `Consumer` on 64 rows, and
/// one more warp is the Producer. If there are several consumers, that warp has a warpgroup of its
/// own, so that it can hand its registers to them by setmaxnreg.
template <class Config, class Consumer>
struct WarpSpecialized {
  using Arguments = WarpgroupArgumentsOf<Config>;
  static constexpr int kWarpgroups = Config::kWarpgroups;
  static constexpr bool kTradesRegisters = Config::kProducerRegisters > 0;
  static constexpr int kThreads =
      kWarpgroups * kWarpgroupThreads + (kTradesRegisters ? kWarpgroupThreads : kWarpThreads);
  static constexpr int kOccupancy = Config::kOccupancy;

  static constexpr int consumer_registers() {
    const int at_launch = 65536 / (kThreads * kOccupancy) / 8 * 8;
    return (at_launch * (kWarpgroups + 1) - Config::kProducerRegisters) / kWarpgroups / 8 * 8;
  }

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    if (threadIdx.x == 0) Pipeline<Config>().initialise();
    if (threadIdx.x == kThreads - 1) {
      for (const TensorMap(&pair)[2] : arguments.maps) {
        prefetch_tensor_map(pair[0]);
        prefetch_tensor_map(pair[1]);
      }
    }
    __syncthreads();
    if (warp >= Pipeline<Config>::kConsumerWarps) {
      if constexpr (kTradesRegisters) setmaxnreg_dec<Config::kProducerRegisters>();
      const int spare = warp - Pipeline<Config>::kConsumerWarps;
      if (spare == 0) {
        Producer<Config>(arguments).run();
      } else if (spare <= kWarpgroups) {
        if constexpr (Config::kAccumulatesDq)
          DqAccumulator<Config>(spare - 1).run_writer(arguments.dq_accum);
      }
    } else {
      if constexpr (kTradesRegisters) setmaxnreg_inc<consumer_registers()>();
      Consumer(arguments, warp).run();
    }
  }
};

/// Where a consumer's warp lies in the tile.
struct WarpPlace {
  int warp;

  int warpgroup() const { return warp / 4; }
  int warpgroup_row() const { return warpgroup() * kWgmmaM; }
  int row() const { return warp * kMmaM; }
};

}  // namespace structjit::kernels
