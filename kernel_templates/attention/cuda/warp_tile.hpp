#pragma once

#include "attention/walk.hpp"
#include "common/cuda/async_copy.hpp"
#include "common/cuda/warp_product.hpp"

namespace structjit::kernels {

/// The shapes and the loads of the kernels in which each warp multiplies its own rows, by mma.sync
/// or by multiply-adds, and all the threads copy to shared memory.
template <class Config>
struct WarpTile {
  using Data = typename Config::Data;
  using Product = Conditional<Config::kTensorCores, Mma, Fma>;
  using Steps = Walk<Config::kStep, Config::kBlock>;
  using Step = typename Steps::Step;

  static constexpr int kThreads = Config::kWarps * kWarpThreads;
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kRows = Config::kWarps * kStrips * kStripRows;
  /// The head dimension, padded with zeros.
  static constexpr int kDepth = (Config::kHeadDim + 15) / 16 * 16;
  static constexpr int kChunk = smallest<int>(kDepth & -kDepth, 128 / sizeof(Data));

  using RowPanel = Panel<Data, kRows, kDepth, kChunk>;
  using StepPanel = Panel<Data, Config::kStep, kDepth, kChunk>;
  using Scores = Strip<Config::kStep>[kStrips];
  using Sums = Strip<kDepth>[kStrips];

  /// The remainder tells the compiler its range.
  static u32 thread() { return threadIdx.x % kThreads; }
  static int first_row(int strip) {
    return (thread() / kWarpThreads * kStrips + strip) * kStripRows;
  }

  template <int kColumns>
  static void clear(Strip<kColumns> (&strips)[kStrips]) {
#pragma unroll
    for (Strip<kColumns>& strip : strips) strip.clear();
  }

  /// The dot product of each of the warp's rows with each token.
  static void multiply(Scores& scores, RowPanel rows, StepPanel tokens) {
    clear(scores);
    Product::multiply(scores, Operand<RowPanel, true>{rows}, first_row(0),
                      Operand<StepPanel, true>{tokens}, 0);
  }

  /// Adds the tokens times each row's weights.
  static void accumulate(Sums& sums, const Scores& weights, StepPanel tokens) {
    Product::multiply(sums, weights, Operand<StepPanel, false>{tokens}, 0, 0);
  }

  /// Starts to copy the tile's own rows of a tensor.
  static void start_rows(RowPanel panel, const Tile& tile, const SequenceTokens& sequence,
                         const HeadTensor& tensor) {
    start_lines(panel, [&](int line) {
      const auto [head, token] = tile.row(line);
      return Line{sequence.row<const Data>(tensor, head, token), token < tile.tokens.end};
    });
  }

  /// Starts to copy the tokens of a step. `first` is the sequence's first token.
  static void start_tokens(StepPanel panel, const Step& step, Interval readable, const Data* first,
                           i64 stride) {
    start_lines(panel, [&](int line) {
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

  /// A thread takes the same pack of every chunk of its lines, so it finds each line once.
  template <class PanelType, class LineAt>
  static void start_lines(PanelType panel, const LineAt& line_at) {
    constexpr int kPack = 16 / sizeof(Data);
    constexpr int kSharers = kChunk / kPack;
    constexpr int kLinesAtOnce = kThreads / kSharers;
    const int own_index = thread() % kSharers * kPack;
#pragma unroll
    for (int first = 0; first < PanelType::kLines; first += kLinesAtOnce) {
      const int line = first + thread() / kSharers;
      if (PanelType::kLines % kLinesAtOnce != 0 && line >= PanelType::kLines) break;
      const auto [data, is_present] = line_at(line);
#pragma unroll
      for (int chunk = 0; chunk < kDepth; chunk += kChunk) {
        const bool is_padding =
            chunk + kChunk > Config::kHeadDim && chunk + own_index >= Config::kHeadDim;
        start_copy(panel.at(line, chunk + own_index), data + own_index + chunk,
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
