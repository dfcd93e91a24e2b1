#pragma once

#include "attention/tile.hpp"

namespace structjit::kernels {

/// Where a Walk with no block mask counts its steps from.
enum class Origin { first_seen, first_column, zero };

/// The mainloop's range: the columns that a tile attends to, `kStepTokens` at a time. `kBlock` is
/// the size of the mask's blocks, or 0 for no block mask. A tile must lie within one block of rows.
///
/// A step is gathered from pieces, each a run of tokens within one kept block.
template <int kStepTokens, int kBlock, Origin kOrigin = Origin::first_seen>
class Walk {
 public:
  /// The largest power of two that divides both sizes, if there are blocks.
  static constexpr int kPieceTokens =
      kBlock == 0 ? kStepTokens : (kStepTokens | kBlock) & -(kStepTokens | kBlock);
  static constexpr int kPieces = kStepTokens / kPieceTokens;

  struct Step {
    /// The first token of each piece. One that fills out the last step starts at `readable().end`.
    int first[kPieces];
  };

  /// `head` is a head of queries, and `lists` are those of the tile's kind of row.
  Walk(const Tile& tile, const BlockLists& lists, int head)
      : readable_(tile.band.seen_by_any(tile.tokens)),
        unmasked_(tile.band.seen_by_all(tile.tokens)) {
    if (readable_.is_empty()) return;
    if constexpr (kBlock == 0) {
      if constexpr (kOrigin == Origin::first_column) origin_ = tile.band.first_column;
      first_piece_ = u32(readable_.begin - origin()) / kPieceTokens;
      end_piece_ = (readable_.end - origin() + kPieceTokens - 1) / kPieceTokens;
    } else if (tile.tokens.begin / kBlock < lists.row_blocks) {
      const int* span = lists.spans + tile.queries.batch * lists.batch_stride +
                        head * lists.head_stride + tile.tokens.begin / kBlock * 2;
      const int start = clamp(span[0], 0, lists.capacity);
      entries_ = lists.entries + start;
      end_piece_ = clamp(span[1], 0, smallest(lists.capacity - start, kMaxBlocks)) * kBlockPieces;
      if (readable_.begin >= kPieceTokens)
        first_piece_ = pieces_before(readable_.begin - kPieceTokens + 1);
      end_piece_ = pieces_before(readable_.end);
    }
  }

  /// Split-KV: keeps one of `parts` nearly equal runs of the steps.
  void keep_part(int part, int parts) {
    const int each = (steps() + parts - 1) / parts * kPieces;
    first_piece_ = smallest(first_piece_ + part * each, end_piece_);
    end_piece_ = smallest(first_piece_ + each, end_piece_);
  }

  /// The same with batch invariance, where a part is one segment.
  void keep_segment(int part) {
    const int first = (first_piece_ / kSegmentSteps + part) * kSegmentSteps;
    first_piece_ = clamp(first, first_piece_, end_piece_);
    end_piece_ = clamp(first + kSegmentSteps, first_piece_, end_piece_);
  }
  bool ends_segment(int number) const {
    return number == steps() - 1 || (first_piece_ + number + 1) % kSegmentSteps == 0;
  }

  int steps() const { return (end_piece_ - first_piece_ + kPieces - 1) / kPieces; }

  /// Tokens outside this may hold anything, or not exist. They must be read as zero.
  Interval readable() const { return readable_; }

  Step operator[](int number) const {
    Step step;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int piece = first_piece_ + number * kPieces + i;
      step.first[i] = i == 0 || piece < end_piece_ ? first_token(piece) : readable_.end;
    }
    return step;
  }

  /// Whether some row does not see some token of the step, so that Band::seen_by must be applied.
  bool is_masked(const Step& step) const {
    // The pieces ascend.
    return step.first[0] < unmasked_.begin ||
           step.first[kPieces - 1] + kPieceTokens > unmasked_.end;
  }

 private:
  static constexpr int kBlockPieces = largest(kBlock / kPieceTokens, 1);
  static constexpr int kMaxBlocks = kMaxTokens / largest(kBlock, 1);

  static constexpr int kSegmentSteps = kSegmentKeys / kStepTokens;

  int origin() const { return kOrigin == Origin::first_seen ? readable_.begin : origin_; }

  int first_token(u32 piece) const {
    if constexpr (kBlock == 0) {
      return origin() + piece * kPieceTokens;
    } else {
      const int block = smallest<u32>(entries_[piece / kBlockPieces], kMaxBlocks);
      return block * kBlock + piece % kBlockPieces * kPieceTokens;
    }
  }

  /// The number of the first piece that starts at `token` or later. It is usually at either end.
  int pieces_before(int token) const {
    int low = first_piece_;
    int high = end_piece_;
    if (low == high || first_token(high - 1) < token) return high;
    if (first_token(low) >= token) return low;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (first_token(middle) < token) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  Interval readable_;
  Interval unmasked_;
  const int* entries_ = nullptr;
  int origin_ = 0;
  int first_piece_ = 0;
  int end_piece_ = 0;
};

}  // namespace structjit::kernels
