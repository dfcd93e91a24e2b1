#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/walk.hpp"
#include "kit/gemm/warp_mma.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// The tile shapes and loads of the portable and mma.sync tiers. As in FlashAttention-2, each warp
/// has its own rows, and all the threads copy to shared memory. The resident tile is Q and the
/// streamed ones are K and V, except in the dK/dV kernel.
///
/// `kSlices` warps share the same rows, and each takes a slice of the head dimension (CUTLASS's
/// sliced-K). That keeps more warps busy on the few wide rows that fit in shared memory, and on a
/// call with few rows.
template <class Config>
struct WarpTile {
  using Data = typename Config::Data;
  using Product = Conditional<Config::kTensorCores, WarpMma, WarpFma>;
  using Steps = Walk<Config::kStep, Config::kBlock>;
  using Step = typename Steps::Step;

  static constexpr int kSlices = Config::kSlices;
  static constexpr int kThreads = Config::kWarps * kSlices * kWarpThreads;
  static constexpr int kFragments = Config::kFragments;
  static constexpr int kRows = Config::kWarps * kFragments * kMmaM;
  static constexpr int kSliceDepth = slice_depth(Config::kHeadDim, kSlices);
  /// The head dimension, padded with zeros.
  static constexpr int kDepth = kSlices * kSliceDepth;
  static constexpr int kChunk = smallest<int>(kSliceDepth & -kSliceDepth, 128 / sizeof(Data));

  using ResidentTile = SmemTile<Data, kRows, kDepth, kChunk>;
  using StreamedTile = SmemTile<Data, Config::kStep, kDepth, kChunk>;
  using Scores = AccFragment<Config::kStep>[kFragments];
  using Sums = AccFragment<kSliceDepth>[kFragments];

  /// The remainder tells the compiler its range.
  static u32 thread() { return threadIdx.x % kThreads; }
  static int first_row(int m) {
    return (thread() / kWarpThreads / kSlices * kFragments + m) * kMmaM;
  }
  static u32 slice() { return thread() / kWarpThreads % kSlices; }
  static FragmentPlace place_of(int m) { return {first_row(m), int(slice()) * kSliceDepth}; }

  template <int kColumns>
  static void clear(AccFragment<kColumns> (&fragments)[kFragments]) {
#pragma unroll
    for (AccFragment<kColumns>& fragment : fragments) fragment.clear();
  }

  /// S = Q K^T, over the warp's slice of the head dimension.
  static void multiply(Scores& scores, ResidentTile rows, StreamedTile tokens) {
    clear(scores);
    Product::multiply(scores, own_slice<true>(rows), first_row(0), own_slice<true>(tokens), 0);
  }

  // A barrier stands between these two. Every slice adds the shares in the same order.
  static constexpr int kSharesBytes = kSlices == 1 ? 0 : kThreads * sizeof(Scores);

  static void post_share(const Scores& scores, u32 shares) {
#pragma unroll
    for (int i = 0; i < kShareQuads; ++i) {
      const float* own = scores[i % kFragments].at + i / kFragments * 4;
      *share_at(shares, slice(), i) = {own[0], own[1], own[2], own[3]};
    }
  }

  static void add_shares(Scores& scores, u32 shares) {
#pragma unroll
    for (int i = 0; i < kShareQuads; ++i) {
      float* own = scores[i % kFragments].at + i / kFragments * 4;
#pragma unroll
      for (int from = 0; from < kSlices; ++from) {
        const float4 share = *share_at(shares, from, i);
        const float terms[] = {share.x, share.y, share.z, share.w};
#pragma unroll
        for (int k = 0; k < 4; ++k) own[k] = from == 0 ? terms[k] : own[k] + terms[k];
      }
    }
  }

  /// O += P V, or the like for a gradient.
  static void accumulate(Sums& sums, const Scores& weights, StreamedTile tokens) {
    Product::multiply(sums, weights, own_slice<false>(tokens), 0, 0);
  }

  /// Starts to copy the resident tile of a tensor.
  static void load_resident(ResidentTile smem, const Tile& tile, const SequenceTokens& sequence,
                            const HeadTensor& tensor) {
    load_lines(smem, [&](int line) {
      const auto [head, token] = tile.row(line);
      return Line{sequence.row<const Data>(tensor, head, token), token < tile.tokens.end};
    });
  }

  /// Starts to copy the tokens of a step. `first` is the sequence's first token.
  static void load_streamed(StreamedTile smem, const Step& step, Interval readable,
                            const Data* first, i64 stride) {
    load_lines(smem, [&](int line) {
      const int token = token_of(step, line);
      // Without a block mask, a Walk starts where reading may.
      return Line{first + token * stride,
                  Config::kBlock == 0 ? token < readable.end : readable.holds(token)};
    });
  }

  static int token_of(const Step& step, int line) {
    int origin = step.first[0];
#pragma unroll
    for (int piece = 1; piece < Steps::kPieces; ++piece) {
      if (line >= piece * Steps::kPieceTokens)
        origin = step.first[piece] - piece * Steps::kPieceTokens;
    }
    return origin + line;
  }

 private:
  struct Line {
    const Data* data;
    bool is_present;
  };

  static constexpr int kShareQuads = kSharesBytes / kThreads / sizeof(float4);

  /// A slice is a whole number of chunks, so it is a SmemTile too.
  template <bool kKMajor, class Smem>
  static auto own_slice(Smem smem) {
    using Slice = SmemTile<Data, Smem::kLines, kSliceDepth, kChunk>;
    return SmemOperand<Slice, kKMajor>{{smem.address + slice() * Slice::kBytes}};
  }

  static float4* share_at(u32 shares, u32 of_slice, int quad) {
    const u32 writer = thread() + (of_slice - slice()) * kWarpThreads;
    return shared_pointer<float4>(shares) + quad * kThreads + writer;
  }

  /// A thread takes the same pack of every chunk of its lines, so it finds each line once.
  template <class Smem, class LineAt>
  static void load_lines(Smem smem, const LineAt& line_at) {
    constexpr int kPack = 16 / sizeof(Data);
    constexpr int kSharers = kChunk / kPack;
    constexpr int kLinesAtOnce = kThreads / kSharers;
    const int own_index = thread() % kSharers * kPack;
#pragma unroll
    for (int first = 0; first < Smem::kLines; first += kLinesAtOnce) {
      const int line = first + thread() / kSharers;
      if (Smem::kLines % kLinesAtOnce != 0 && line >= Smem::kLines) break;
      const auto [data, is_present] = line_at(line);
#pragma unroll
      for (int chunk = 0; chunk < kDepth; chunk += kChunk) {
        const bool is_padding =
            chunk + kChunk > Config::kHeadDim && chunk + own_index >= Config::kHeadDim;
        cp_async_16(smem.at(line, chunk + own_index), data + own_index + chunk,
                    is_present && !is_padding);
      }
    }
  }
};

/// A step of a Walk, and the `kAhead` after it. Their lists are read well before their tokens.
template <class Steps, int kAhead>
class StepQueue {
 public:
  explicit StepQueue(const Steps& steps) : steps_(steps), count_(steps.steps()) {
#pragma unroll
    for (int ahead = 0; ahead <= kAhead; ++ahead) {
      if (has(ahead)) queue_[ahead] = steps[ahead];
    }
  }

  int number() const { return number_; }
  bool has(int ahead) const { return number_ + ahead < count_; }
  const typename Steps::Step& operator[](int ahead) const { return queue_[ahead]; }

  void advance() {
    ++number_;
#pragma unroll
    for (int ahead = 0; ahead < kAhead; ++ahead) queue_[ahead] = queue_[ahead + 1];
    if (has(kAhead)) queue_[kAhead] = steps_[number_ + kAhead];
  }

 private:
  const Steps& steps_;
  int count_;
  int number_ = 0;
  typename Steps::Step queue_[kAhead + 1] = {};
};

}  // namespace structjit::kernels
