#pragma once

#include "attention/cuda/groups/source.hpp"

namespace structjit::kernels {

/// The warp that picks a block's tiles, walks their lists and fills the Pipeline. The groups see
/// only a stream of steps.
template <class Config>
class Feeder {
  using Pipe = Pipeline<Config>;
  using Steps = typename Pipe::Steps;
  using StepNote = typename Pipe::StepNote;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys;
  using OwnedSource = Source<Config, kOwnsKeys>;
  using MetSource = Source<Config, !kOwnsKeys>;

 public:
  explicit Feeder(const GroupArguments& arguments)
      : given_(arguments), call_(arguments.attention) {}

  void run() {
    const auto count = static_cast<u32>(call_.order.blocks());
    u32 number = 0;
    int tiles_passed = 0;  // See TilePlace::has_next.
    for (u32 index = blockIdx.x; index < count;) {
      // The next ticket is on its way while this tile is fed.
      u32 taken = index;
      const auto take_ticket = [&] {
        if (given_.tickets != nullptr && lane_index() == 0) taken = atomicAdd(given_.tickets, 1);
      };
      if constexpr (!Config::kVarlen) take_ticket();
      TilePlace place(call_.order, index);
      place.tile += tiles_passed;
      const Tile tile = kOwnsKeys ? Tile::of_keys(call_, place) : Tile::of_queries(call_, place);
      const int room = (kOwnsKeys ? tile.keys : tile.queries).room;
      if constexpr (Config::kVarlen) {
        tiles_passed = place.has_next(call_.order, room) ? tiles_passed + call_.order.tiles : 0;
        if (tiles_passed == 0) take_ticket();
      }
      if (tile.tokens.begin < room) {
        // The tile is read from its note from here on, since this warp has few registers.
        typename Pipe::TileNote& note = pipe_.tile_note(number++);
        if (lane_index() == 0) note = {tile, place.split, 0};
        __syncwarp();
        feed_tile(note);
      }
      index = shuffle_from(taken, 0) + (tiles_passed == 0 ? gridDim.x : 0);
    }
    pipe_.tiles.producer_acquire();
    if (lane_index() == 0) pipe_.tile_note(number).steps = 0;
    finish(pipe_.tiles, 0);
  }

 private:
  int heads_met() const { return kOwnsKeys ? call_.group : 1; }

  Steps walk(const typename Pipe::TileNote& note, int query_head) const {
    Steps steps(note.tile, kOwnsKeys ? call_.by_key : call_.by_query, query_head);
    if (!Config::kBackward && call_.order.splits > 1)
      steps.keep_part(note.split, call_.order.splits);
    return steps;
  }

  void feed_tile(typename Pipe::TileNote& note) {
    const int bytes = fill_owned(note.tile);
    const int first_head = note.tile.first_head * heads_met();
    int total = 0;
#pragma unroll 1
    for (int i = 1; i < heads_met(); ++i) total += walk(note, first_head + i).steps();
    Steps steps = walk(note, first_head);
    total += steps.steps();
    if (lane_index() == 0) note.steps = largest(total, 1);
    finish(pipe_.tiles, bytes);

#pragma unroll 1
    for (int i = 0; i < heads_met(); ++i) {
      if (i > 0) steps = walk(note, first_head + i);
      feed_steps(note.tile, first_head + i, steps, total == 0 && i == 0);
    }
  }

  /// Returns the bytes that TMA will bring.
  int fill_owned(const Tile& tile) {
    // A row of the tile spoils only its own results, unless the rows are summed over.
    const Interval clean = Config::kSumsQueries
                               ? tile.band.transposed().seen_by_any({0, tile.band.columns})
                               : Interval{0, kMaxTokens};
    const OwnedSource source(given_, tile, tile.first_head, clean, tile.tokens.end);
    const int first[] = {tile.tokens.begin};
    const bool by_tma = source.template suits_tma<Pipe::kRows>(first);
    pipe_.tiles.producer_acquire();
#pragma unroll
    for (int which = 0; which < Pipe::kOwnedTensors; ++which) {
      source.fill(pipe_.owned(which), which, first, by_tma, pipe_.tiles.full());
    }
    return by_tma ? Pipe::kOwnedTensors * Pipe::Owned::kBytes : 0;
  }

  /// A tile that meets nothing `is_idle`. It gets one step past the end, so that it writes zeros.
  void feed_steps(const Tile& tile, int query_head, const Steps& steps, bool is_idle) {
    const MetSource source(given_, tile,
                           kOwnsKeys || call_.group == 1 ? query_head : query_head / call_.group,
                           tile.band.seen_by_any({0, tile.band.rows}), steps.readable().end);
    const bool has_padding =
        Config::kSumsQueries && tile.tokens.end - tile.tokens.begin < Pipe::kRows;
    const int count = is_idle ? 1 : steps.steps();
    // One warp's instructions follow each other slowly, so each lane prepares one of the next
    // steps.
#pragma unroll 1
    for (int first = 0; first < count; first += kWarpThreads) {
      typename Steps::Step own;
#pragma unroll
      for (int i = 0; i < Steps::kPieces; ++i) own.first[i] = tile.band.columns;
      if (!is_idle) own = steps[smallest<int>(first + lane_index(), count - 1)];
      const u32 masked = __ballot_sync(kWholeWarp, is_idle || has_padding || steps.is_masked(own));
      const u32 by_tma =
          __ballot_sync(kWholeWarp, source.template suits_tma<Steps::kPieceTokens>(own.first));
#pragma unroll 1
      for (int lane = 0; lane < smallest(count - first, kWarpThreads); ++lane) {
        const StepNote note{shuffle_from(own, lane), static_cast<int>(masked >> lane & 1),
                            query_head};
        feed_step(tile, source, note, by_tma >> lane & 1);
      }
    }
  }

  void feed_step(const Tile& tile, const MetSource& source, const StepNote& note, bool by_tma) {
    const int bytes = by_tma ? Pipe::Met::kBytes : 0;
    pipe_.first.producer_acquire();
    source.fill(pipe_.first_met(), 0, note.step.first, by_tma, pipe_.first.full());
    if (lane_index() == 0) pipe_.step_note() = note;
    if constexpr (!kOwnsKeys) finish(pipe_.first, bytes);
    pipe_.second.producer_acquire();
    source.fill(pipe_.second_met(), 1, note.step.first, by_tma, pipe_.second.full());
    finish(pipe_.second, bytes);
    if constexpr (kOwnsKeys) {
      // Both copies are under way while this waits for its loads.
      fill_terms(tile, note);
      finish(pipe_.first, bytes);
    }
  }

  void fill_terms(const Tile& tile, const StepNote& note) const {
    const RowTerms* all = tile.queries.row<const RowTerms>(call_.terms, note.query_head, 0);
    RowTerms terms[Pipe::kStep / kWarpThreads];
#pragma unroll
    for (int line = 0; line < Pipe::kStep; line += kWarpThreads) {
      const int token =
          note.step.first[line / Steps::kPieceTokens] + line % Steps::kPieceTokens + lane_index();
      terms[line / kWarpThreads] = token < tile.band.columns ? all[token] : RowTerms{};
    }
#pragma unroll
    for (int line = 0; line < Pipe::kStep; line += kWarpThreads) {
      pipe_.terms().lse[line + lane_index()] = terms[line / kWarpThreads].lse;
      pipe_.terms().delta[line + lane_index()] = terms[line / kWarpThreads].delta;
    }
  }

  /// `bytes` come by TMA, which may report them before the barrier expects them.
  template <class PipelineType>
  static void finish(PipelineType& pipeline, int bytes) {
    __syncwarp();
    if (lane_index() == 0) pipeline.full().arrive_expect_tx(bytes);
    pipeline.advance();
  }

  const GroupArguments& given_;
  const AttentionArguments& call_;
  Pipe pipe_;
};

}  // namespace structjit::kernels
