#pragma once

#include "attention/walk.hpp"
#include "kit/cpu/access.hpp"

namespace structjit::kernels {

/// As RowLanes, for a forward tile of so few rows that they would leave most lanes idle.
///
/// The products have their vectors along the depth, and read the tokens where they lie. The softmax
/// still has a row in each lane, of a narrow vector.
template <class Config>
struct DepthLanes {
  using Data = typename Config::Data;
  static constexpr int kDepth = Config::kHeadDim;
  static constexpr int kRows = Config::kRows;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = 1;
  static constexpr int kStep = Config::kStep;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kRuns = kDepth / kWidth;
  using Value = Vector<float, kLanes>;
  using Run = Vector<float, kWidth>;
  using Steps = Walk<kStep, Config::kBlock>;
  static_assert(Steps::kPieces == 1 && kDepth % kWidth == 0 && kRows <= kLanes);

  using Column = Value[kVectors];
  using Panel = Run[kRows][kRuns];
  using Scores = Column[kStep];

  struct Tokens {
    const Data* first;
    i64 token_stride;
    int count;
    Data staged[kStep][kDepth];  ///< Only for elements that lie apart.

    void load(const SequenceTokens& sequence, const HeadTensor& tensor, int head, Interval tokens) {
      first = sequence.row<const Data>(tensor, head, tokens.begin);
      token_stride = tensor.token_stride;
      count = tokens.end - tokens.begin;
      if (tensor.stride == 1) return;
      for (int i = 0; i < count; ++i)
        stage(staged[i], 1, kDepth, first + i * token_stride, tensor.stride, kDepth, Data{});
      first = staged[0];
      token_stride = kDepth;
    }

    /// Asks for the token that the next step is likely to have in this one's place.
    void prefetch(int token) const {
#pragma unroll
      for (int i = 0; i < kDepth; i += kCacheLineBytes / sizeof(Data))
        __builtin_prefetch(first + (token + kStep) * token_stride + i, 0, 2);
    }

    Run at(int token, int run) const {
      return load_lanes<kWidth>(first + token * token_stride + run * kWidth);
    }
  };

  /// Rows that are padding become zeros.
  static void load(Panel& panel, const Tile& tile, const SequenceTokens& sequence,
                   const HeadTensor& tensor) {
    for (int row = 0; row < kRows; ++row) {
      const auto [head, token] = tile.row(row);
      const bool exists = token < tile.tokens.end;
      Data elements[kDepth];
      stage(elements, 1, kDepth, exists ? sequence.row<const Data>(tensor, head, token) : nullptr,
            tensor.stride, exists ? kDepth : 0, Data{});
      for (int run = 0; run < kRuns; ++run)
        panel[row][run] = load_lanes<kWidth>(elements + run * kWidth);
    }
  }

  static void store(const Panel& panel, const Tile& tile, const SequenceTokens& sequence,
                    const HeadTensor& tensor) {
    for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
      const auto [head, token] = tile.row(row);
      Data elements[kDepth];
      for (int run = 0; run < kRuns; ++run)
        store_lanes<kWidth>(elements + run * kWidth, panel[row][run]);
      unstage(elements, 1, sequence.row<Data>(tensor, head, token), tensor.stride, kDepth);
    }
  }

  static void scale(Panel& panel, const Column& factors) {
    for (int row = 0; row < kRows; ++row) {
      for (Run& run : panel[row]) run *= factors[0][row];
    }
  }

  /// Makes kLanes dot products at a time. Lanes beyond the rows repeat them.
  [[gnu::noinline]] static void multiply(Scores& scores, const Panel& rows, const Tokens& tokens) {
    constexpr int kTokens = kLanes / kRows;
    for (int first = 0; first < tokens.count; first += kTokens) {
      for (int token = 0; token < kTokens; ++token) tokens.prefetch(first + token);
      Run sums[kLanes] = {};
#pragma unroll 8
      for (int run = 0; run < kRuns; ++run) {
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          sums[i] +=
              tokens.at(smallest(first + i / kRows, tokens.count - 1), run) * rows[i % kRows][run];
      }
      Vector<float, 4> dots[kLanes / 4];
#pragma unroll
      for (int i = 0; i < kLanes; i += 4)
        dots[i / 4] = sum_each(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        Value own;
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          const int i = token * kRows + lane % kRows;
          own[lane] = dots[i / 4][i % 4];
        }
        scores[first + token][0] = own;
      }
    }
  }

  [[gnu::noinline]] static void accumulate(Panel& sums, const Column& decay, const Scores& weights,
                                           const Tokens& tokens) {
    for (int first = 0; first < kRuns; first += kHeld) {
      Run own[kRows * kHeld] = {};
      for (int token = 0; token < tokens.count; ++token) {
        if (first == 0) tokens.prefetch(token);
        const auto* weight = reinterpret_cast<const float*>(weights[token]);
#pragma unroll
        for (int i = 0; i < kRows * kHeld; ++i)
          own[i] += weight[i % kRows] * tokens.at(token, first + i / kRows);
      }
#pragma unroll
      for (int i = 0; i < kRows * kHeld; ++i) {
        Run& sum = sums[i % kRows][first + i / kRows];
        sum = sum * decay[0][i % kRows] + own[i];
      }
    }
  }

 private:
  /// The runs of each row whose sums stay in registers: the most that divide the depth.
  static constexpr int kHeld = [] {
    int held = largest(Config::kRegisters / 2 / kRows, 1);
    while (kRuns % held != 0) --held;
    return held;
  }();
};

}  // namespace structjit::kernels
