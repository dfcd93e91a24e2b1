#pragma once

#include "attention/cuda/warpgroup/arguments.hpp"
#include "attention/tile.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/ptx/tma.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// Loads shared-memory tiles of Q and dO, or of K and V, for one head of one sequence: by TMA, or
/// by cp.async where TMA would bring tokens that must be zeros. A tile is loaded in equal pieces,
/// which start at the tokens `first`.
template <class Config, bool kKeys>
class TileLoader {
  using Data = typename Config::Data;
  static constexpr bool kPaged = Config::kPaged && kKeys;
  /// The map of a packed tensor is one box long, and its last axis slides that along the tokens. So
  /// any sequence can be made to end where the map does.
  static constexpr bool kRagged = Config::kVarlen && !kPaged;

 public:
  /// Tokens outside `clean` may hold NaN, or be another sequence's, and must arrive as zeros.
  /// Pieces that start at `end` or later are not needed, and arrive as zeros too.
  TileLoader(const WarpgroupArgumentsOf<Config>& arguments, const Tile& tile, int head,
             Interval clean, int end)
      : arguments_(arguments),
        sequence_(kKeys ? tile.keys : tile.queries),
        batch_(static_cast<int>(sequence_.batch)),
        start_(sequence_.first),
        head_(head),
        clean_(clean),
        end_(end) {}

  /// TMA gives zeros only past the end of its map.
  template <int kTokens, int kPieces>
  bool suits_tma(const int (&first)[kPieces]) const {
    bool suits = arguments_.has_maps;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const bool ends_well = kRagged ? start_ + first[i] >= overhang(first[i], kTokens)
                                     : first[i] + kTokens <= clean_.end ||
                                           (!kPaged && start_ + clean_.end >= extent());
      suits &= first[i] >= end_ || (first[i] >= clean_.begin && ends_well);
    }
    return suits;
  }

  /// `which` is 0 for Q or K, and 1 for dO or V. By TMA it only starts the copy, whose bytes `full`
  /// must then be told to expect.
  template <class Smem, int kPieces>
  void load(Smem smem, int which, const int (&first)[kPieces], bool by_tma, Mbarrier full) const {
    if (!by_tma) [[unlikely]] {
      load_by_cp_async(smem, which, first);
      return;
    }
    if constexpr (kPaged) {
      load_pages(smem, which, first[0], full);
    } else if (elect_one()) {
      load_pieces(smem, which, first, full);
    }
    // Unless ptxas sees the warp converge here, it keeps nothing in uniform registers. The producer
    // then spills, and that makes the consumers spill too.
    __syncwarp();
  }

 private:
  template <class Smem, int kPieces>
  void load_pieces(Smem smem, int which, const int (&first)[kPieces], Mbarrier full) const {
    // A map has an extent of 1 along an axis that is broadcast.
    const int batch = tensor(which).batch_stride != 0 ? batch_ : 0;
    const int head = tensor(which).head_stride != 0 ? head_ : 0;
#pragma unroll
    for (int i = 0; i < kPieces * Smem::kLength; i += Smem::kChunk) {
      const int piece = i / Smem::kLength;
      const int index = i % Smem::kLength;
      constexpr int kTokens = Smem::kLines / kPieces;
      const int token = start_ + first[piece];
      const int past = overhang(first[piece], kTokens);
      const int line = first[piece] >= end_ ? extent() : kRagged ? past : token;
      tma_load(smem.unswizzled(piece * kTokens, index), arguments_.maps[kKeys][which],
               kRagged ? token - past : batch, head, line, index, full);
    }
  }

  /// How many of a box's tokens lie past the clean ones.
  int overhang(int first, int tokens) const {
    return largest(first + tokens - smallest(clean_.end, sequence_.room), 0);
  }

  int extent() const {
    return (kKeys ? arguments_.attention.keys : arguments_.attention.queries).extent;
  }

  const HeadTensor& tensor(int which) const {
    const AttentionArguments& call = arguments_.attention;
    if constexpr (kKeys) return which == 0 ? call.k : call.v;
    return which == 0 ? call.q : call.grad_out;
  }

  /// A box is a run of tokens within one page. Each lane looks one up.
  template <class Smem>
  void load_pages(Smem smem, int which, int first, Mbarrier full) const {
    constexpr int kRun = smallest(Config::kPageRun, Smem::kLines);
    constexpr int kRuns = Smem::kLines / kRun;
    const PageTable& table = arguments_.attention.page_table;
    const int token = first + lane_index() % kRuns * kRun;
    PageSlot own{-1, 0};
    if (token < end_) own = PageSlot::of(table, batch_, token);
    // TMA gives zeros for a page that the map lacks.
    if (own.is_in(table) && tensor(which).batch_stride == 0) own.page = 0;
    const int head = tensor(which).head_stride != 0 ? head_ : 0;
    PageSlot slots[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) slots[run] = shuffle_from(own, run);
    if (!elect_one()) return;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll
      for (int index = 0; index < Smem::kLength; index += Smem::kChunk) {
        tma_load(smem.unswizzled(run * kRun, index), arguments_.maps[kKeys][which], slots[run].page,
                 head, slots[run].token, index, full);
      }
    }
  }

  /// Null if the token must be zeros.
  const Data* row_of(const HeadTensor& tensor, int token) const {
    if (!clean_.within({0, end_}).holds(token)) return nullptr;
    if constexpr (kPaged) {
      const PageTable& table = arguments_.attention.page_table;
      const PageSlot slot = PageSlot::of(table, batch_, token);
      return slot.is_in(table) ? tensor.row<const Data>(slot.page, head_, slot.token) : nullptr;
    }
    return sequence_.row<const Data>(tensor, head_, token);
  }

  template <class Smem, int kPieces>
  void load_by_cp_async(Smem smem, int which, const int (&first)[kPieces]) const {
    constexpr int kTokens = Smem::kLines / kPieces;
    constexpr int kPack = 16 / sizeof(Data);
    constexpr int kLanesInLine = 4;
    const int width = which == 0 ? Config::kHeadDim : Config::kValueDim;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll 1
      for (int lines = 0; lines < kTokens; lines += kWarpThreads / kLanesInLine) {
        const int line = lines + lane_index() / kLanesInLine;
        const Data* row = row_of(tensor(which), first[piece] + line);
#pragma unroll
        for (int start = 0; start < Smem::kLength; start += kLanesInLine * kPack) {
          const int index = start + lane_index() % kLanesInLine * kPack;
          cp_async_16(smem.at(piece * kTokens + line, index), row + index,
                      row != nullptr && index < width);
        }
      }
    }
    cp_async_commit();
    cp_async_wait<0>();
    fence_proxy_async();
  }

  const WarpgroupArgumentsOf<Config>& arguments_;
  const SequenceTokens& sequence_;
  int batch_;
  int start_;
  int head_;
  Interval clean_;
  int end_;
};

}  // namespace structjit::kernels
