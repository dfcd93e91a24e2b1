#pragma once

#include "kit/basics.hpp"
#include "kit/reciprocal.hpp"
#include "kit/user/arguments.hpp"

// What the host passes to the attention kernels. The library includes this file too.
namespace structjit::kernels {

/// No sequence is longer, so this is also the bound of a window that has none. Sums of a few
/// positions and bounds fit in an int.
inline constexpr int kMaxTokens = 1 << 29;

// The GPU kernels that take each row alone: the threads of a block, and the rows of its tile.
inline constexpr int kRowKernelThreads = 128;
inline constexpr int kMergeRows = 4;
inline constexpr int kPreprocessRows = 32;
inline constexpr int kCopyRows = 16;
inline constexpr int kSinkThreads = 1024;

/// A narrow head takes more rows, so that each thread has as many loads in flight.
constexpr int staged_rows(int head_dim, int value_dim) {
  const int widest = head_dim > value_dim ? head_dim : value_dim;
  return widest >= 128 ? kCopyRows : kCopyRows * (128 / widest);
}

/// With batch invariance, a softmax is taken over each segment of this many keys, counted from the
/// sequence's first, and those are merged in order. So splitting the keys changes no bit.
inline constexpr int kSegmentKeys = 1024;

/// The part of a head's dimension that each of `slices` warps takes, with its padding.
constexpr int slice_depth(int head_dim, int slices) {
  return (head_dim + 16 * slices - 1) / (16 * slices) * 16;
}

/// [batch, heads, tokens, d], or the same without d. A varlen batch has a `batch_stride` of 0.
struct HeadTensor {
  void* data;  ///< Null if the tensor is absent.
  i64 batch_stride;
  i64 head_stride;
  i64 token_stride;
  i64 stride;

  template <class T>
  [[nodiscard]] T* row(i64 batch, int head, int token) const {
    return static_cast<T*>(data) + batch * batch_stride + head * head_stride + token * token_stride;
  }
};

/// One number for each sequence, which the host has not seen.
struct SequenceNumbers {
  const int* data;  ///< Null if there are none.
  i64 stride;
};

/// One number for each head of queries.
struct HeadNumbers {
  float* data;  ///< Null if there are none.
  i64 stride;
};

/// The queries, or the keys, of all the sequences.
struct TokenAxis {
  int extent;  ///< Of the tensors.
  /// What the grid is cut for. It is `extent`, or with varlen a hint (max_seqlen) that may be too
  /// small.
  int longest;
  SequenceNumbers offsets;  ///< Of a varlen batch: cu_seqlens.
  SequenceNumbers lengths;
};

/// Where the keys of each sequence lie in pools of pages. The `batch_stride` of K and V then steps
/// from page to page.
struct PageTable {
  const int* pages;  ///< [batch, pages of a sequence].
  i64 batch_stride;
  i64 stride;
  int pool_pages;
  int page_size;
  Reciprocal of_page_size;
};

struct Dropout {
  const i64* seed;
  u32 threshold;  ///< The rate, in units of 2^-32.
};

/// For each batch, head and block of rows, the blocks of columns that it keeps, in ascending order.
struct BlockLists {
  const int* spans;  ///< A start in `entries` and a count, for each block of rows.
  i64 batch_stride;
  i64 head_stride;
  const int* entries;
  int capacity;  ///< Of `entries`.
  int row_blocks;
};

/// As FlexAttention sorts blocks. Only a mask with a function has partial ones.
enum class BlockKind : unsigned char { empty, full, partial };

// What stands for a slot, if a block has none.
inline constexpr int kNotPartial = -1;
inline constexpr int kNoBits = -2;  ///< There was no room, so calls evaluate the function.

/// A block's bits have a row for each query, and then one for each key. Word t of a row has the
/// columns of lane t of a quad, in the order of an accumulator fragment.
inline constexpr int kWordsInRow = 4;
constexpr int words_of_block(int size) { return 2 * size * kWordsInRow; }

/// What a mask's function gave in its partial blocks, kept so that no head has to evaluate it.
struct PartialBlocks {
  int* slots;  ///< [batch, heads, query blocks, key blocks].
  u32* bits;   ///< [batch, heads, capacity, words of a block].
  int capacity;
  // In matrices of blocks.
  int batch_stride;
  int head_stride;
};

struct AttentionFunctions {
  Captures score_mod;
  Captures mask_mod;
  PartialBlocks partial;
  int mask_queries;
  int mask_keys;
};

/// The tile scheduler's parameters: how the rows of a call are cut into tiles, and the order in
/// which the grid takes those.
struct TileOrder {
  int tokens;  ///< In a tile.
  int heads;   ///< In a tile. They share a KV head (packed GQA).
  int tiles;   ///< Along TokenAxis::longest.
  int splits;  ///< Split-KV: how many blocks share the keys of one tile.
  /// A stack is all the tiles of the same heads of one sequence.
  int sequence_stacks;
  i64 stacks;
  /// The stacks that are under way together. Their K and V should fit in the L2 cache.
  i64 section_stacks;
  /// The first stack of the last section, which may be larger. It is a multiple of those.
  i64 last_section;

  [[nodiscard]] constexpr i64 blocks() const { return stacks * tiles * splits; }
};

/// The last section's longest tiles must be over before the device runs out of others.
constexpr int stacks_in_last_section(int resident_blocks, int tiles) {
  return (5 * resident_blocks / 2 + tiles - 1) / largest(tiles, 1);
}

/// Split-KV: one of the `parts` blocks that share the keys of a tile.
struct Split {
  int part;
  int parts;
  /// In a WorkList, where the sequence's partial results start. Each query has `parts` in a row.
  int first_slot;
};

/// A tile of one sequence, or a split of one, for all the heads.
struct WorkItem {
  int sequence;
  int tile;
  Split split;
};

/// What a schedule that is made on the device gives a kernel to do.
struct WorkList {
  WorkItem* items;
  /// Of the items. The number after it starts at 0, for the kernel's own tile scheduler.
  u32* count;
  int capacity;
};

/// What the backward pass needs of each query: its log-sum-exp (LSE), and delta.
struct alignas(8) LseDelta {
  float lse;    ///< In base 2 for 16-bit data on a GPU.
  float delta;  ///< rowsum(dO * O), less the gradient of the LSE.
};

struct AttentionArguments {
  HeadTensor q;
  HeadTensor k;
  HeadTensor v;
  HeadTensor out;
  /// With a score function or an added bias, each has a remainder at `stride`: what rounding took
  /// from it. Huge scores that tie, as under a mask of -1e9, leave their count only there.
  HeadTensor lse;

  // Going backward, `out` and `lse` are inputs.
  HeadTensor grad_out;
  HeadTensor grad_lse;
  HeadTensor grad_q;
  HeadTensor grad_k;
  HeadTensor grad_v;
  HeadNumbers grad_sinks;

  i64 batch;
  int heads;  ///< Of the queries.
  int group;  ///< GQA: how many of them share one KV head.
  TokenAxis queries;
  TokenAxis keys;
  SequenceNumbers key_starts;  ///< The keys before it are padding.
  PageTable page_table;
  /// The last extents of q and k, and of v and out. A kernel's own are these, rounded up to 8.
  int key_width;
  int value_width;

  /// A query that stands at key p sees those from p - left to p + right.
  int left;
  int right;
  BlockLists by_query;
  BlockLists by_key;

  float scale;
  float softcap;
  float out_scale;    ///< 1 / (1 - the rate of dropout), or the scale of FP8 values.
  HeadTensor slopes;  ///< ALiBi's, with one token.
  HeadTensor bias;    ///< Its tokens are the queries, and `stride` steps through the keys.
  HeadNumbers sinks;
  Dropout dropout;

  // The Plan sets the rest.
  HeadTensor bias_sums;  ///< Of its gradient, as SumOf<kSummation>. The call sets the strides.
  TileOrder order;
  HeadTensor lse_delta;  ///< LseDelta.
  /// With split-KV, each query has `splits` partial outputs in a row, and as many LSEs. Both are
  /// float. If LSEs have remainders, those are at `split_lse.stride`.
  HeadTensor split_out;
  HeadTensor split_lse;
  int splits;
  /// In the dK/dV kernel, each KV head stands for this many, which divide its group between them.
  int replicas;
  WorkList work;
  const AttentionFunctions* functions;  ///< The host's copy, or null.
};

/// Captures are large, so only a kernel with a user's function is passed them.
struct ArgumentsWithFunctions : AttentionArguments {
  AttentionFunctions own_functions;
};

template <class Config>
inline constexpr bool kHasFunctions =
    requires { requires Config::kHasScoreMod || Config::kHasMaskMod; };

template <class Config>
using ArgumentsOf = Conditional<kHasFunctions<Config>, ArgumentsWithFunctions, AttentionArguments>;

inline const AttentionFunctions& functions_of(const AttentionArguments& arguments) {
  return static_cast<const ArgumentsWithFunctions&>(arguments).own_functions;
}

/// Sorts the sequences of a paged call into lists of tiles, and splits the keys of the long ones.
struct ScheduleArguments {
  static constexpr int kThreads = 256;
  static constexpr int kLeastKeysInSplit = 256;
  static constexpr int kMostSplits = 128;

  /// The sequences of one kernel.
  struct Queue {
    WorkList tiles;
    int tile_tokens;
    int wanted_items;  ///< As many as balance the device.
    int split_items;   ///< The most that may be splits. Each has `tile_tokens` slots.
    int first_slot;
  };

  AttentionArguments attention;
  /// For sequences of up to `most_short_queries`, and for the others.
  Queue queues[2];
  int most_short_queries;
  WorkList merges;  ///< An item's `tile` is one query.
};

/// Copies the tokens of every sequence, and no others.
struct RowCopy {
  HeadTensor from;
  HeadTensor to;
  TokenAxis axis;
  TileOrder order;
  // Columns past the first width become zeros.
  int from_width;
  int to_width;
};

/// The copies take the blocks of the grid in turn.
struct CopyRowsArguments {
  static constexpr int kMost = 5;
  u32 first_blocks[kMost];  ///< The grid's size, for one that is unused.
  RowCopy copies[kMost];
};

/// Adds up the gradients of each KV head's replicas.
struct SumReplicasArguments {
  HeadTensor from[2];  ///< Of the keys, and of the values.
  HeadTensor to[2];
  TokenAxis keys;
  TileOrder order;
  int replicas;
};

/// Fills the tokens of a packed batch that are in no sequence.
struct FillUnusedArguments {
  static constexpr int kTokens = 16;  ///< Of a block.

  struct Part {
    HeadTensor tensor;
    TokenAxis axis;
    int heads;
    int width;
    bool is_lse;  ///< Then it gets -inf, and otherwise 0.
  };
  Part parts[3];
  i64 batch;
};

/// FlexAttention's lists: [batch, heads, query blocks] counts, and that many rows of indices.
struct IndexLists {
  HeadTensor counts;
  HeadTensor indices;
  int capacity;
};

/// Lists the kept blocks of `keep`, which is [batch, heads, query blocks, key blocks] of bool.
struct BlockListArguments {
  HeadTensor keep;
  i64 batch;
  int heads;
  int query_blocks;
  int key_blocks;
  int* spans;  ///< For each batch and head, those of the query blocks and then of the key blocks.
  int* entries;
  /// If these are given, a first kernel marks their blocks in `keep`.
  IndexLists given[2];  ///< The partial blocks, and the full ones.
};

/// Evaluates a mask's function, and sorts its blocks.
struct ClassifyArguments {
  static constexpr int kThreads = 128;

  Captures captures;
  PartialBlocks partial;
  BlockKind* kinds;  ///< Dense, as BlockListArguments::keep.
  bool has_kinds;    ///< They were marked from lists, so only partial blocks are evaluated.
  int* counts;       ///< Of the partial blocks in each row.
  bool has_counts;
  int heads;
  int query_blocks;
  int key_blocks;
  int queries;
  int keys;
  int block;
};

}  // namespace structjit::kernels
