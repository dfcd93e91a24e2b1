#pragma once

#include "kit/channelwise/pieces.hpp"
#include "linear_attention/arguments.hpp"

// What the host passes to the chunked kernels, and how they lay out scratch and shared memory. The
// library includes this file too.
//
// In a chunk that is entered with the state S, with G the running sum of the log decays:
//   E = R (V - delta Kr S),   O = Qr S + P E,   S' = exp(G_last) S + Kw^T E.
// Qr and Kr are the queries and keys times exp(G), and Kw the keys times beta exp(G_last - G). The
// scores P[i][j] are q_i . k_j beta_j exp(G_i - G_j) for j <= i. R is the inverse of I + A, where A
// is the same of k_i . k_j for j < i; without the delta rule it is I.
namespace structjit::kernels::linear_attention {

/// The columns of a state never interact. A block of a scan has this many.
inline constexpr int kValueSlice = 64;
inline constexpr int kScanThreads = 128;
/// The key channels of which a lane has 8 adjacent ones: see load_runs.
inline constexpr int kRunGroup = 32;
inline constexpr int kChainRows = 8;
inline constexpr int kClearThreads = 256;

/// What all the kernels of a Plan are compiled for.
struct Shape {
  int element_bytes;
  int chunk;
  int keys;  ///< With their padding.
  int delta;
  int channel_decay;
  int tensor_cores;
  int wgmma;

  /// Those of a kernel that has a warp for each 16 steps of one chunk.
  [[nodiscard]] constexpr int warps() const { return chunk / 16; }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] constexpr int tile_bytes(int width) const { return chunk * width * element_bytes; }
  /// The gradients of the queries and keys are found for this many channels at a time.
  [[nodiscard]] constexpr int key_slice() const {
    return channel_decay != 0 ? kRunGroup : smallest(keys, 64);
  }
  /// Whether the gradients can do without states that are all 0. A branch round a wgmma would
  /// serialise the others.
  [[nodiscard]] constexpr bool may_omit_states() const { return channel_decay == 0 && wgmma == 0; }
  /// Whether heads that share their keys can have a block each. 16 bits would round their terms.
  [[nodiscard]] constexpr bool may_divide_groups() const {
    return channel_decay == 0 && element_bytes == 4;
  }
};

/// The arrays in a chunk's record of what scales each step. A scan reads only the first few.
enum Factor : u8 {
  kLogDecay,     ///< G, to base 2.
  kQuery,        ///< The scale, over the query's norm.
  kWrite,        ///< Beta, over the key's norm.
  kQueryEntry,   ///< kQuery exp(G).
  kWriteExit,    ///< kWrite exp(G_last - G).
  kReadEntry,    ///< kRead exp(G).
  kLogDecayLow,  ///< What rounding took from G. Only float32 data needs it.
  kRead,         ///< 1 over the key's norm.
  kBeta,
  kFactors
};

/// The arrays in which a slice of the keys leaves its terms of the gates' gradients. A decay for
/// each channel uses only the first.
enum Term : u8 {
  kOwn,      ///< Of beta, by the step's own output.
  kExit,     ///< Of beta, by the state that leaves the chunk.
  kRows,     ///< Of G, by all that the step reads.
  kCarried,  ///< Of G_last, by the state that enters: one term for each warp.
  kColumns,  ///< Of beta, by the later steps of the chunk: one array for each warp.
};

constexpr int term_arrays(const Shape& shape) {
  return shape.channel_decay != 0 ? 1 : kColumns + shape.warps();
}

/// Hands out shared memory in pieces that are aligned for wgmma.
struct Allotment {
  int bytes = 0;

  constexpr int take(int size, bool wanted = true) {
    const int offset = bytes;
    if (wanted) bytes += (size + 1023) / 1024 * 1024;
    return offset;
  }
};

struct PrepareMemory {
  int threads = 0;
  int factors = 0;
  int tile = 0;  ///< Keys, or one level of them, and at last a matrix on its way out.
  int system = 0;
  int totals = 0;
  int bytes = 0;

  constexpr explicit PrepareMemory(const Shape& shape) {
    const bool by_channel = shape.channel_decay != 0;
    // Gates alone need only a thread for each step, and so more blocks hide their latency.
    threads = by_channel || shape.delta != 0 ? shape.threads() : largest(shape.chunk, 32);
    Allotment memory;
    factors = memory.take(kFactors * shape.chunk * 4);
    totals = memory.take(shape.warps() * kRunGroup * 4);
    tile = memory.take(shape.tile_bytes(largest(shape.chunk, by_channel ? kRunGroup : shape.keys)),
                       by_channel || shape.delta != 0);
    system = memory.take(shape.chunk * shape.chunk * 4, shape.delta != 0);
    bytes = memory.bytes;
  }
};

struct ScanMemory {
  bool uses_scores = false;
  bool uses_queries = false;
  bool uses_write_keys = false;
  int factor_bytes = 0;
  // Within a stage.
  int queries = 0;
  int write_keys = 0;
  int read_keys = 0;
  int values = 0;
  int scores = 0;  ///< Unless the scan computes them. Then they follow the stages.
  int inverse = 0;
  int factors = 0;
  int stage_bytes = 0;
  int other_bytes = 0;

  constexpr ScanMemory(const Shape& shape, bool reverse, bool output)
      : uses_scores(output || (reverse && shape.delta != 0)),
        uses_queries(output || reverse),
        uses_write_keys(uses_scores || !reverse) {
    const bool by_channel = shape.channel_decay != 0;
    const int arrays = shape.element_bytes == 4 ? kRead : kReadEntry + shape.delta;
    factor_bytes = 4 * (by_channel ? shape.keys : arrays * shape.chunk);
    const int key_bytes = shape.tile_bytes(shape.keys);
    const int square_bytes = shape.tile_bytes(shape.chunk);
    Allotment stage;
    queries = stage.take(key_bytes, uses_queries);
    write_keys = stage.take(key_bytes, uses_write_keys);
    read_keys = by_channel ? stage.take(key_bytes, shape.delta != 0) : write_keys;
    values = stage.take(shape.tile_bytes(kValueSlice));
    scores = stage.take(square_bytes, uses_scores && by_channel);
    inverse = stage.take(square_bytes, shape.delta != 0);
    factors = stage.take(factor_bytes);
    stage_bytes = stage.bytes;
    other_bytes = uses_scores && !by_channel ? square_bytes : 0;
  }
};

struct GradientMemory {
  // Within a stage.
  int grad_outputs = 0;
  int errors = 0;
  int grad_values = 0;
  int state = 0;
  int grad_state = 0;
  int factors = 0;
  int stage_bytes = 0;
  // After the stages.
  int left_tile = 0;
  int right_tile = 0;
  int totals = 0;
  int other_bytes = 0;

  constexpr explicit GradientMemory(const Shape& shape) {
    const int state_bytes = kValueSlice * shape.key_slice() * shape.element_bytes;
    Allotment stage;
    grad_outputs = stage.take(shape.tile_bytes(kValueSlice));
    errors = stage.take(shape.tile_bytes(kValueSlice));
    grad_values = stage.take(shape.tile_bytes(kValueSlice), shape.delta != 0);
    state = stage.take(state_bytes);
    grad_state = stage.take(state_bytes);
    factors = stage.take(kFactors * shape.chunk * 4);
    stage_bytes = stage.bytes;
    Allotment other;
    left_tile = other.take(shape.tile_bytes(shape.key_slice()));
    right_tile = other.take(shape.tile_bytes(shape.key_slice()));
    totals = other.take(2 * shape.warps() * kRunGroup * 4, shape.channel_decay != 0);
    other_bytes = other.bytes;
  }
};

/// The scratch is indexed by [chunk's slot, head], and then as each member says.
struct ChunkArguments : Arguments {
  channelwise::Pieces chunks;
  channelwise::Pieces segments;

  float* factors;  ///< [Factor, chunk].
  void* inverses;  ///< R.
  // For a decay for each channel.
  void* scores;   ///< P.
  void* decayed;  ///< Qr, Kw and, for the delta rule, Kr: each [chunk, keys].
  float* decays;  ///< exp(G_last): [keys].

  // One scan reads `source` and perhaps writes `result`: v and y, or their gradients.
  Operand source;
  Operand result;
  Operand entry_state;  ///< Of each segment.
  Operand exit_state;   ///< Of each sequence.
  /// If given, it gets the state before each chunk: [value slices, keys / 32, 64, 32].
  void* kept_states;
  /// If given, a scan finds the map of each segment, and writes nothing else. They are indexed by
  /// [segment's slot, head], and then have rows of `keys`: where the values take a state of 0, and
  /// then where the segment takes each unit vector or, without the delta rule, one row of decays.
  float* maps;
  int map_rows;
  int slices;  ///< A scan's blocks for each segment and head.

  // The gradients of the queries, keys and gates come from these.
  bool finds_key_gradients;
  Operand errors;      ///< E.
  const void* states;  ///< Both are null if they would be all 0.
  const void* grad_states;
  int key_slices;  ///< In each block.
  /// A block has one value head, and grad_q and grad_k have a term for each of those.
  bool divides_groups;
  float* terms;       ///< [key slices, Term, chunk].
  float* skip_terms;  ///< [warps, skip_width].
  int skip_width;     ///< V, or the value slices if a head has one D.
  float* gate_terms;  ///< [2]: of the constant decay or the rate, and of the step size's bias.

  [[nodiscard]] constexpr int value_slices() const {
    return (value_width + kValueSlice - 1) / kValueSlice;
  }
};

/// The results that are 0 for the tokens before a varlen batch's first sequence and after its last.
struct ClearArguments {
  struct Result {
    Operand tensor;
    int heads;
    int width;
  };

  channelwise::Sequences sequences;
  Result results[6];
};

}  // namespace structjit::kernels::linear_attention
