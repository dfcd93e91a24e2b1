#pragma once

#include "attention/cpu/token_rows.hpp"

namespace structjit::kernels {

/// As RowLanes, for a forward tile of so few rows that they would leave most lanes idle.
///
/// The products have their vectors along the depth, and read the tokens where they lie. The softmax
/// still has a row in each lane, of a narrow vector.
template <class Config>
struct DepthLanes {
  using Stored = typename Config::Stored;
  static constexpr int kRows = Config::kRows;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = 1;
  static constexpr int kStep = Config::kStep;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kTokensInVector = largest(kWidth / kLanes, 1);
  using Value = Vector<float, kLanes>;
  using Run = Vector<float, kWidth>;
  static_assert(kRows <= kLanes);

  using Column = Value[kVectors];
  using Scores = Column[kStep];

  template <int kDepth>
  struct Panel {
    static_assert(kDepth % kWidth == 0);
    Run at[kRows][kDepth / kWidth];

    /// Rows that are padding become zeros.
    template <class Tensor>
    void load(const Tile& tile, const Tensor& tensor) {
      *this = {};
#pragma clang loop unroll(disable)
      for (int row = 0; row < kRows && tile.row(row).token < tile.tokens.end; ++row) {
        const auto [head, token] = tile.row(row);
        tensor.template load<kWidth>(reinterpret_cast<float*>(at[row]), tensor.row(head, token));
      }
    }

    template <class Tensor>
    void store(const Tile& tile, const Tensor& tensor) const {
      for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
        const auto [head, token] = tile.row(row);
        tensor.template store<kWidth>(tensor.row(head, token),
                                      reinterpret_cast<const float*>(at[row]));
      }
    }

    void scale(const Column& factors) {
      for (int row = 0; row < kRows; ++row) {
        for (Run& run : at[row]) run *= factors[0][row];
      }
    }

    void blend(const Column& factors, const Panel& other, const Column& others) {
      for (int row = 0; row < kRows; ++row) {
        for (int i = 0; i < kDepth / kWidth; ++i)
          at[row][i] = at[row][i] * factors[0][row] + other.at[row][i] * others[0][row];
      }
    }
  };

  template <int kDepth>
  class Tokens {
   public:
    int count;

    template <class Tensor>
    void load(const Tensor& tensor, int head, Interval tokens) {
      count = tokens.end - tokens.begin;
      if (!tensor.is_dense()) {
        stage_rows(tensor, head, tokens);
      } else if constexpr (Config::kPaged) {
        // The next step's too, to prefetch them.
        const int ahead = smallest(2 * kStep, tensor.sequence.length - tokens.begin);
        tensor.for_each(head, {tokens.begin, tokens.begin + ahead},
                        [&](const Stored* row, int i) { rows_[i] = row; });
        for (int i = ahead; i < kListed; ++i) rows_[i] = rows_[0];
      } else {
        rows_[0] = tensor.row(head, tokens.begin);
        token_stride_ = tensor.tensor.token_stride;
      }
    }

    /// Asks for the token that the next step is likely to have in this one's place.
    void prefetch(int token) const {
#pragma unroll
      for (int i = 0; i < kDepth; i += kCacheLineBytes / sizeof(Stored))
        __builtin_prefetch(row(token + kStep) + i, 0, 2);
    }

    Run at(int token, int run) const { return load_lanes<kWidth>(row(token) + run * kWidth); }

   private:
    static constexpr int kListed = Config::kPaged ? 2 * kStep : 1;

    const Stored* row(int token) const {
      if constexpr (Config::kPaged) return rows_[token];
      return rows_[0] + token * token_stride_;
    }

    template <class Tensor>
    [[gnu::noinline]] void stage_rows(const Tensor& tensor, int head, Interval tokens) {
      constexpr int kTail = 8;
      const i64 stride = tensor.tensor.stride;
      tensor.for_each(head, tokens, [&](const Stored* row, int i) {
        const int whole = stride == 1 ? kDepth - kTail : 0;
        if (stride == 1) __builtin_memcpy(staged_[i], row, (kDepth - kTail) * sizeof(Stored));
        stage(staged_[i] + whole, 1, kDepth - whole, row + whole, stride, tensor.width - whole,
              Stored{});
      });
      for (int i = 0; i < kListed; ++i) rows_[i] = staged_[i % kStep];
      token_stride_ = kDepth;
    }

    const Stored* rows_[kListed];
    i64 token_stride_;
    Stored staged_[kStep][kDepth];  ///< Only for rows that are not dense.
  };

  /// Makes kLanes dot products at a time. Lanes beyond the rows repeat them.
  template <int kDepth>
  [[gnu::noinline]] static void multiply(Scores& scores, const Panel<kDepth>& rows,
                                         const Tokens<kDepth>& tokens) {
    constexpr int kRuns = kDepth / kWidth;
    constexpr int kTokens = kLanes / kRows;
    for (int first = 0; first < tokens.count; first += kTokens) {
      for (int token = 0; token < kTokens; ++token) tokens.prefetch(first + token);
      Run sums[kLanes] = {};
#pragma unroll 8
      for (int run = 0; run < kRuns; ++run) {
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          sums[i] += tokens.at(smallest(first + i / kRows, tokens.count - 1), run) *
                     rows.at[i % kRows][run];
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

  template <int kDepth, int kPitch>
  [[gnu::noinline]] static void accumulate(Panel<kDepth>& sums, const Column& decay,
                                           const Scores& weights, const Tokens<kPitch>& tokens) {
    constexpr int kRuns = kDepth / kWidth;
    constexpr int kHeld = held_of(kRuns);
    // With fewer than four sums, each multiply-add would wait for the one before.
    constexpr int kSets = largest(4 / (kRows * kHeld), 1);
    for (int first = 0; first < kRuns; first += kHeld) {
      Run sets[kSets][kRows * kHeld] = {};
      const auto add = [&](Run* own, int token) __attribute__((always_inline)) {
        if (first == 0 && !Config::kLatent) tokens.prefetch(token);
        const auto* weight = reinterpret_cast<const float*>(weights[token]);
#pragma unroll
        for (int i = 0; i < kRows * kHeld; ++i)
          own[i] += weight[i % kRows] * tokens.at(token, first + i / kRows);
      };
      int token = 0;
      for (; token + kSets <= tokens.count; token += kSets) {
#pragma unroll
        for (int set = 0; set < kSets; ++set) add(sets[set], token + set);
      }
#pragma nounroll
      for (; token < tokens.count; ++token) add(sets[0], token);
#pragma unroll
      for (int i = 0; i < kRows * kHeld; ++i) {
#pragma unroll
        for (int set = 1; set < kSets; ++set) sets[0][i] += sets[set][i];
        Run& sum = sums.at[i % kRows][first + i / kRows];
        sum = sum * decay[0][i % kRows] + sets[0][i];
      }
    }
  }

 private:
  /// The runs of each row whose sums stay in registers: the most that divide the depth.
  static constexpr int held_of(int runs) {
    int held = largest(Config::kRegisters / 2 / kRows, 1);
    while (runs % held != 0) --held;
    return held;
  }
};

}  // namespace structjit::kernels
