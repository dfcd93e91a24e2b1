#pragma once

#include "attention/arguments.hpp"
#include "kit/user/function.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

// Sorts a mask's blocks by its function, and keeps the bits of the partial ones. A block of the
// grid takes one block of the mask, or in NumberPartial one row of them.
namespace structjit::kernels {

/// The threads that share one piece of work: a block of a GPU, or one thread of the CPU.
template <class Work>
struct ByTeam {
  using Arguments = ClassifyArguments;
#ifdef __CUDACC__
  static constexpr int kThreads = Arguments::kThreads;
  static void run(const Arguments& arguments) { Work::run(arguments, blockIdx.x); }
  static int member() { return threadIdx.x; }
  static bool any(bool own) { return __syncthreads_or(own) != 0; }
#else
  static constexpr int kThreads = 1;
  static void run(const Arguments& arguments, i64 block) { Work::run(arguments, block); }
  static int member() { return 0; }
  static bool any(bool own) { return own; }
#endif
};

template <class Config>
class MaskBlock {
 public:
  MaskBlock(const ClassifyArguments& arguments, i64 number) : arguments_(arguments) {
    const i64 row = number / arguments.key_blocks;
    const i64 matrix = row / arguments.query_blocks;
    b_ = static_cast<int>(matrix / arguments.heads);
    h_ = static_cast<int>(matrix % arguments.heads);
    first_query_ = static_cast<int>(row % arguments.query_blocks) * arguments.block;
    first_key_ = static_cast<int>(number % arguments.key_blocks) * arguments.block;
  }

  /// Padding repeats the last token.
  bool keeps(int query, int key) const {
    return user::evaluate<typename Config::MaskMod, float>(
        arguments_.captures, b_, h_, smallest(first_query_ + query, arguments_.queries - 1),
        smallest(first_key_ + key, arguments_.keys - 1));
  }

  /// A decoding step has one.
  int queries() const { return smallest(arguments_.block, arguments_.queries - first_query_); }

 private:
  const ClassifyArguments& arguments_;
  int b_;
  int h_;
  int first_query_;
  int first_key_;
};

template <class Config>
struct FindKind {
  static void run(const ClassifyArguments& arguments, i64 number) {
    using Team = ByTeam<FindKind>;
    if (arguments.has_kinds && arguments.kinds[number] != BlockKind::partial) return;
    const MaskBlock<Config> block(arguments, number);
    int shows = 0;
    int hides = 0;
    for (int key = Team::member(); key < arguments.block && !(shows && hides);
         key += Team::kThreads) {
      for (int query = 0; query < block.queries(); ++query) {
        const bool keeps = block.keeps(query, key);
        shows |= keeps;
        hides |= !keeps;
      }
    }
    const bool any_shown = Team::any(shows);
    const bool any_hidden = Team::any(hides);
    if (Team::member() != 0) return;
    arguments.kinds[number] = !any_shown   ? BlockKind::empty
                              : any_hidden ? BlockKind::partial
                                           : BlockKind::full;
  }
};

/// Gives the partial blocks of each batch and head their slots, in order. The first run counts each
/// row's, and the second numbers them.
template <class Config>
struct NumberPartial {
  static void run(const ClassifyArguments& arguments, i64 row) {
    const int columns = arguments.key_blocks;
    const BlockKind* kinds = arguments.kinds + row * columns;
    int before = 0;
    if (arguments.has_counts) {
      const int earlier = static_cast<int>(row % arguments.query_blocks);
      before = sum_over(earlier, [&](int i) { return arguments.counts[row - earlier + i]; });
    }
    for (int first = 0; first < columns; first += kSharers) {
      const int column = first + sharer();
      const bool is_partial = column < columns && kinds[column] == BlockKind::partial;
      const u32 votes = ballot(is_partial);
      const int slot = before + count_bits(votes & ((1U << sharer()) - 1));
      before += count_bits(votes);
      if (!arguments.has_counts || column >= columns) continue;
      arguments.partial.slots[row * columns + column] = !is_partial ? kNotPartial
                                                        : slot < arguments.partial.capacity
                                                            ? slot
                                                            : kNoBits;
    }
    if (!arguments.has_counts && sharer() == 0) arguments.counts[row] = before;
  }

 private:
#ifdef __CUDACC__
  // Each warp does it all, and they write the same.
  static constexpr int kSharers = kWarpThreads;
  static int sharer() { return lane_index(); }
  static u32 ballot(bool own) { return __ballot_sync(kWholeWarp, own); }
  static int count_bits(u32 bits) { return __popc(bits); }
#else
  static constexpr int kSharers = 1;
  static int sharer() { return 0; }
  static u32 ballot(bool own) { return own; }
  static int count_bits(u32 bits) { return bits; }
#endif

  template <class At>
  static int sum_over(int count, const At& at) {
    int sum = 0;
    for (int i = sharer(); i < count; i += kSharers) sum += at(i);
#ifdef __CUDACC__
    for (int bit = 1; bit < kSharers; bit *= 2) sum += shuffle_xor(sum, bit);
#endif
    return sum;
  }
};

template <class Config>
struct FindBits {
  static void run(const ClassifyArguments& arguments, i64 number) {
    using Team = ByTeam<FindBits>;
    const PartialBlocks& partial = arguments.partial;
    const int slot = partial.slots[number];
    if (slot < 0) return;
    const MaskBlock<Config> block(arguments, number);
    const int size = arguments.block;
    const i64 matrix = number / arguments.key_blocks / arguments.query_blocks;
    u32* words = partial.bits + (matrix * partial.capacity + slot) * words_of_block(size);
    for (int own = Team::member(); own < words_of_block(size); own += Team::kThreads) {
      const int row = own / kWordsInRow % size;
      const bool rows_are_keys = own >= size * kWordsInRow;
      u32 word = 0;
      for (int bit = 0; bit < size / kWordsInRow; ++bit) {
        const int column = bit / 2 * 8 + own % kWordsInRow * 2 + bit % 2;
        word |= u32{block.keeps(rows_are_keys ? column : row, rows_are_keys ? row : column)} << bit;
      }
      words[own] = word;
    }
  }
};

template <class Config>
using ClassifyBlocks = ByTeam<FindKind<Config>>;
template <class Config>
using NumberBlocks = ByTeam<NumberPartial<Config>>;
template <class Config>
using RecordBits = ByTeam<FindBits<Config>>;

}  // namespace structjit::kernels
