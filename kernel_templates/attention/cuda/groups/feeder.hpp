#pragma once

#include "attention/cuda/groups/pipeline.hpp"
#include "common/cuda/async_copy.hpp"
#include "common/cuda/tma.hpp"

namespace structjit::kernels {

/// The warp that picks a block's tiles, walks their lists and fills the Pipeline. The groups see
/// only a stream of steps.
template <class Config>
class Feeder {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Steps = typename Pipe::Steps;
  using Step = typename Steps::Step;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys;

 public:
  explicit Feeder(const GroupArguments& arguments)
      : given_(arguments), call_(arguments.attention) {}

  void run() {
    const auto count = static_cast<u32>(call_.order.blocks());
    u32 number = 0;
    for (u32 index = blockIdx.x; index < count;) {
      // The next ticket is on its way while this tile is fed.
      u32 taken = index;
      if (given_.tickets != nullptr && lane_index() == 0) taken = atomicAdd(given_.tickets, 1);
      if (feed_tile(TilePlace(call_.order, index), pipe_.tile_note(number))) ++number;
      index = shuffle_from(taken, 0) + gridDim.x;
    }
    pipe_.tiles.wait_until_emptied();
    if (is_elected()) {
      pipe_.tile_note(number).steps = 0;
      pipe_.tiles.filled().arrive();
    }
  }

 private:
  /// One head of one sequence of a tensor. Tokens outside `clean` may hold NaN, or be another
  /// sequence's, and must arrive as zeros.
  struct Source {
    const TensorMap& map;
    const HeadTensor& tensor;
    const SequenceTokens& sequence;
    int extent;
    int head;
    Interval clean;
  };

  int heads_met() const { return kOwnsKeys ? call_.group : 1; }

  Steps walk(const Tile& tile, int split, int query_head) const {
    Steps steps(tile, kOwnsKeys ? call_.by_key : call_.by_query, query_head);
    if (!Config::kBackward && call_.order.splits > 1) steps.keep_part(split, call_.order.splits);
    return steps;
  }

  /// Returns false if the tile lies past its sequence's end.
  bool feed_tile(const TilePlace& place, typename Pipe::TileNote& note) {
    const Tile own = kOwnsKeys ? Tile::of_keys(call_, place) : Tile::of_queries(call_, place);
    if (own.tokens.begin >= (kOwnsKeys ? own.keys : own.queries).room) return false;
    const int first_head = own.first_head * heads_met();
    int total = 0;
#pragma unroll 1
    for (int i = 0; i < heads_met(); ++i) total += walk(own, place.split, first_head + i).steps();
    if (lane_index() == 0) note = {own, place.split, largest(total, 1)};
    __syncwarp();

    // From here on the tile is read from its note, since this warp has few registers.
    const Tile& tile = note.tile;
    feed_owned(tile);
#pragma unroll 1
    for (int head = first_head; head < first_head + heads_met(); ++head) {
      const Steps steps = walk(tile, note.split, head);
      // A tile that meets nothing gets one step past the end, so that its zeros are written.
      const bool is_idle = total == 0 && head == first_head;
#pragma unroll 1
      for (int number = 0; number < (is_idle ? 1 : steps.steps()); ++number) {
        Step step;
#pragma unroll
        for (int& first : step.first) first = tile.band.columns;
        if (!is_idle) step = steps[number];
        const bool has_padding =
            Config::kSumsQueries && tile.tokens.end - tile.tokens.begin < Pipe::kRows;
        feed_step(tile, {step, is_idle || has_padding || steps.is_masked(step), head},
                  steps.readable());
      }
    }
    return true;
  }

  void feed_owned(const Tile& tile) {
    const int first[] = {tile.tokens.begin};
    pipe_.tiles.wait_until_emptied();
    int bytes = 0;
#pragma unroll 1
    for (int which = 0; which < Pipe::kOwnedTensors; ++which) {
      // A row of the tile spoils only its own results, unless the rows are summed over.
      const Interval clean = Config::kSumsQueries && which == 0
                                 ? tile.band.transposed().seen_by_any({0, tile.band.columns})
                                 : Interval{0, kMaxTokens};
      const Source source{given_.owned[which],
                          tensor_of(kOwnsKeys, which),
                          kOwnsKeys ? tile.keys : tile.queries,
                          (kOwnsKeys ? call_.keys : call_.queries).extent,
                          tile.first_head,
                          clean};
      bytes += fill(pipe_.owned(which), source, first, tile.tokens.end, pipe_.tiles.filled());
    }
    finish(pipe_.tiles, bytes);
  }

  void feed_step(const Tile& tile, const typename Pipe::StepNote& note, Interval readable) {
    const auto source = [&](int which) {
      return Source{given_.met[which],
                    tensor_of(!kOwnsKeys, which),
                    kOwnsKeys ? tile.queries : tile.keys,
                    (kOwnsKeys ? call_.queries : call_.keys).extent,
                    kOwnsKeys ? note.query_head : note.query_head / call_.group,
                    tile.band.seen_by_any({0, tile.band.rows})};
    };
    pipe_.first.wait_until_emptied();
    if (lane_index() == 0) pipe_.step_note() = note;
    const int bytes =
        fill(pipe_.first_met(), source(0), note.step.first, readable.end, pipe_.first.filled());
    if constexpr (!kOwnsKeys) finish(pipe_.first, bytes);
    pipe_.second.wait_until_emptied();
    finish(pipe_.second, fill(pipe_.second_met(), source(1), note.step.first, readable.end,
                              pipe_.second.filled()));
    if constexpr (kOwnsKeys) {
      // Both copies are under way while this waits for its loads.
      feed_terms(tile, note, readable);
      finish(pipe_.first, bytes);
    }
  }

  void feed_terms(const Tile& tile, const typename Pipe::StepNote& note, Interval readable) const {
    const RowTerms* all = tile.queries.row<const RowTerms>(call_.terms, note.query_head, 0);
    RowTerms terms[Pipe::kStep / kWarpThreads];
#pragma unroll
    for (int line = 0; line < Pipe::kStep; line += kWarpThreads) {
      const int token =
          note.step.first[line / Steps::kPieceTokens] + line % Steps::kPieceTokens + lane_index();
      terms[line / kWarpThreads] = readable.holds(token) ? all[token] : RowTerms{};
    }
#pragma unroll
    for (int line = 0; line < Pipe::kStep; line += kWarpThreads) {
      pipe_.terms().lse[line + lane_index()] = terms[line / kWarpThreads].lse;
      pipe_.terms().delta[line + lane_index()] = terms[line / kWarpThreads].delta;
    }
  }

  const HeadTensor& tensor_of(bool keys, int which) const {
    if (keys) return which == 0 ? call_.k : call_.v;
    return which == 0 ? call_.q : call_.grad_out;
  }

  /// `bytes` are still to come by TMA. It may report them before the barrier expects them.
  template <class RingType>
  static void finish(RingType& ring, int bytes) {
    __syncwarp();
    if (is_elected()) ring.filled().arrive_expecting(bytes);
    ring.advance();
  }

  /// Fills a panel with pieces that start at the tokens `first`. Those from `end` on are not
  /// needed. Returns the bytes that TMA will bring.
  template <class PanelType, int kPieces>
  static int fill(PanelType panel, const Source& source, const int (&first)[kPieces], int end,
                  Barrier filled) {
    constexpr int kTokens = PanelType::kLines / kPieces;
    const HeadTensor& tensor = source.tensor;
    // TMA gives zeros only past the end of the whole tensor.
    const bool ends_tensor = source.sequence.first + source.clean.end >= source.extent;
    bool by_tma = tensor.token_stride != 0 && source.extent > 0;
#pragma unroll
    for (const int token : first) {
      by_tma &= token >= end || (token >= source.clean.begin &&
                                 (ends_tensor || token + kTokens <= source.clean.end));
    }
    if (!by_tma) [[unlikely]] {
      fill_by_lanes(panel, source, first, end);
      return 0;
    }
    if (is_elected()) {
#pragma unroll
      for (int i = 0; i < kPieces * PanelType::kLength; i += PanelType::kChunk) {
        const int piece = i / PanelType::kLength;
        const int index = i % PanelType::kLength;
        start_box(panel.unpermuted(piece * kTokens, index), source.map,
                  tensor.batch_stride != 0 ? source.sequence.batch : 0,
                  tensor.head_stride != 0 ? source.head : 0,
                  first[piece] < end ? source.sequence.first + first[piece] : source.extent, index,
                  filled);
      }
    }
    return PanelType::kBytes;
  }

  template <class PanelType, int kPieces>
  static void fill_by_lanes(PanelType panel, const Source& source, const int (&first)[kPieces],
                            int end) {
    constexpr int kTokens = PanelType::kLines / kPieces;
    constexpr int kPack = 16 / sizeof(Data);
    constexpr int kLanesInLine = 4;
    const Interval wanted = source.clean.within({0, end});
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll 1
      for (int line = lane_index() / kLanesInLine; line < kTokens;
           line += kWarpThreads / kLanesInLine) {
        const int token = first[piece] + line;
        const Data* row =
            source.sequence.template row<const Data>(source.tensor, source.head, token);
#pragma unroll
        for (int start = 0; start < PanelType::kLength; start += kLanesInLine * kPack) {
          const int index = start + lane_index() % kLanesInLine * kPack;
          start_copy(panel.at(piece * kTokens + line, index), row + index,
                     wanted.holds(token) && index < Config::kHeadDim);
        }
      }
    }
    commit_copies();
    wait_for_copies<0>();
    publish_to_async_units();
  }

  const GroupArguments& given_;
  const AttentionArguments& call_;
  Pipe pipe_;
};

}  // namespace structjit::kernels
