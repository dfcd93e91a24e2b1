#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/walk.hpp"
#include "kit/gemm/warp_mma.hpp"
#include "kit/gemm/warp_tf32.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// What the products take. One instruction widens two FP8 numbers to f16, and bf16 would need four.
template <class Config>
using OperandOf =
    Conditional<kSame<typename Config::Stored, Float8> && kSame<typename Config::Data, BFloat>,
                Half, typename Config::Data>;

/// The shared-memory tiles and the sums of tensors that are `kTensorWidth` wide.
template <class Config, int kTensorWidth>
struct HeadTiles {
  using Data = OperandOf<Config>;
  static constexpr int kWidth = kTensorWidth;
  static constexpr int kSliceDepth = slice_depth(kWidth, Config::kSlices);
  /// The width, padded with zeros.
  static constexpr int kDepth = Config::kSlices * kSliceDepth;
  static constexpr int kChunk = smallest<int>(kSliceDepth & -kSliceDepth, 128 / sizeof(Data));

  using Resident = SmemTile<Data, Config::kWarps * Config::kFragments * kMmaM, kDepth, kChunk>;
  using Streamed = SmemTile<Data, Config::kStep, kDepth, kChunk>;
  using Sums = AccFragment<kSliceDepth>[Config::kFragments];
};

/// A row in global memory. One that is not present reads as zeros.
template <class T>
struct Line {
  const T* data;
  bool is_present;
};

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
  using Product =
      Conditional<Config::kTensorCores, Conditional<kIs16Bit<Data>, WarpMma, WarpTf32>, WarpFma>;
  /// Every kernel must round a float32 score alike, or a large one would spoil its weight.
  using ScoreProduct = Conditional<kIs16Bit<Data>, Product, WarpFma>;
  using Steps = Walk<Config::kStep, Config::kBlock,
                     Config::kInvariant ? Origin::first_column : Origin::first_seen>;
  using Step = typename Steps::Step;
  /// For Q and K, and for V and dO. Latent values are read from the keys' tile.
  using Keys = HeadTiles<Config, Config::kHeadDim>;
  using Values = HeadTiles<Config, Config::kLatent ? Config::kHeadDim : Config::kValueDim>;

  static constexpr int kSlices = Config::kSlices;
  static constexpr int kThreads = Config::kWarps * kSlices * kWarpThreads;
  static constexpr int kFragments = Config::kFragments;

  using Scores = AccFragment<Config::kStep>[kFragments];

  /// The remainder tells the compiler its range.
  static u32 thread() { return threadIdx.x % kThreads; }
  static int first_row(int m) {
    return (thread() / kWarpThreads / kSlices * kFragments + m) * kMmaM;
  }
  static u32 slice() { return thread() / kWarpThreads % kSlices; }
  template <class Tiles>
  static FragmentPlace place_of(int m) {
    return {first_row(m), int(slice()) * Tiles::kSliceDepth};
  }

  template <int kColumns>
  static void clear(AccFragment<kColumns> (&fragments)[kFragments]) {
#pragma unroll
    for (AccFragment<kColumns>& fragment : fragments) fragment.clear();
  }

  /// S = Q K^T, or dP = dO V^T, over the warp's slice of the head dimension.
  template <class By = ScoreProduct, class Resident, class Streamed>
  static void multiply(Scores& scores, Resident rows, Streamed tokens) {
    clear(scores);
    By::multiply(scores, own_slice<true>(rows), first_row(0), own_slice<true>(tokens), 0);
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
  template <class Sums, class Streamed>
  static void accumulate(Sums& sums, const Scores& weights, Streamed tokens) {
    Product::multiply(sums, weights, own_slice<false>(tokens), 0, 0);
  }

  /// Starts to copy the resident tile of a tensor, each of whose heads stands for `replicas`.
  template <class Tiles>
  static void load_resident(typename Tiles::Resident smem, const Tile& tile,
                            const SequenceTokens& sequence, const HeadTensor& tensor,
                            int replicas = 1) {
    load_lines<Tiles>(smem, [&](int line) {
      const auto [head, token] = tile.row(line);
      return Line<Data>{sequence.row<const Data>(tensor, head / replicas, token),
                        token < tile.tokens.end};
    });
  }

  /// The tokens of a step, for `load_lines`. `first` is the sequence's first token.
  static auto lines_of(const Step& step, Interval readable, const Data* first, i64 stride) {
    return [=](int line) {
      const int token = token_of(step, line);
      // Otherwise a Walk starts where reading may.
      constexpr bool kMayStartEarly = Config::kBlock != 0 || Config::kInvariant;
      return Line<Data>{first + token * stride,
                        kMayStartEarly ? readable.holds(token) : token < readable.end};
    };
  }

  /// Calls `visit(line_at(line), line, index)` for this thread's packs of 16 bytes in a tile of T.
  /// `kSharers` threads share a line, so each finds it once. All the lanes call `line_at` together.
  template <class T, int kLines, int kLength, int kSharers, class LineAt, class Visit>
  static void for_each_pack(const LineAt& line_at, const Visit& visit) {
    constexpr int kPack = 16 / sizeof(T);
    constexpr int kLinesAtOnce = kThreads / kSharers;
    const int own_index = thread() % kSharers * kPack;
#pragma unroll
    for (int first = 0; first < kLines; first += kLinesAtOnce) {
      const int line = first + thread() / kSharers;
      const auto source = line_at(line);
      if (kLines % kLinesAtOnce != 0 && line >= kLines) break;
#pragma unroll
      for (int index = 0; index < kLength; index += kSharers * kPack)
        visit(source, line, index + own_index);
    }
  }

  /// Starts to copy `line_at(line)` to each line of a tile.
  template <class Tiles, class Smem, class LineAt>
  static void load_lines(Smem smem, const LineAt& line_at) {
    for_each_pack<Data, Smem::kLines, Tiles::kDepth, Smem::kChunkBytes / 16>(
        line_at, [&](Line<Data> source, int line, int index) {
          cp_async_16(smem.at(line, index), source.data + index,
                      source.is_present && index < Tiles::kWidth);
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
  static constexpr int kShareQuads = kSharesBytes / kThreads / sizeof(float4);

  /// A slice is a whole number of chunks, so it is a SmemTile too.
  template <bool kKMajor, class Smem>
  static auto own_slice(Smem smem) {
    using Slice =
        SmemTile<typename Smem::Element, Smem::kLines, Smem::kLength / kSlices, Smem::kChunk>;
    return SmemOperand<Slice, kKMajor>{{smem.address + slice() * Slice::kBytes}};
  }

  static float4* share_at(u32 shares, u32 of_slice, int quad) {
    const u32 writer = thread() + (of_slice - slice()) * kWarpThreads;
    return shared_pointer<float4>(shares) + quad * kThreads + writer;
  }
};

/// A step of a Walk, and the `kAhead` after it. Their lists are read well before their tokens.
template <class Steps, int kAhead>
class StepQueue {
 public:
  explicit StepQueue(Steps steps) : steps_(steps), count_(steps.steps()) {
#pragma unroll
    for (int ahead = 0; ahead <= kAhead; ++ahead) {
      if (has(ahead)) queue_[ahead] = steps[ahead];
    }
  }

  int number() const { return number_; }
  bool has(int ahead) const { return number_ + ahead < count_; }
  const auto& operator[](int ahead) const { return queue_[ahead]; }
  const Steps& steps() const { return steps_; }

  void advance() {
    ++number_;
#pragma unroll
    for (int ahead = 0; ahead < kAhead; ++ahead) queue_[ahead] = queue_[ahead + 1];
    // A condition would make the loop wait for this load.
    queue_[kAhead] = steps_[smallest(number_ + kAhead, count_ - 1)];
  }

 private:
  Steps steps_;
  int count_;
  int number_ = 0;
  typename Steps::Step queue_[kAhead + 1] = {};
};

}  // namespace structjit::kernels
