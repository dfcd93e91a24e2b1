#pragma once

#include "linear_attention/cpu/reverse_steps.hpp"

namespace structjit::kernels::linear_attention::cpu {

/// As ReverseSteps, in the chunked form of Mamba-2's state-space duality (Dao and Gu, 2024), for
/// one decay for each head and no delta rule. It is all small GEMMs: five with a state, of which
/// it skips those with a state of zeros, and some with the chunk's causal triangle.
///
/// A state is [columns, K]. In a Run of steps, lane s is the step that wrote to the state, and t is
/// the one that reads it. No decay is divided by, so one of 0 is exact.
template <class Config>
class ReverseChunk {
  using Chunk = cpu::Chunk<Config>;
  using Steps = Vector<int, kChunk>;
  static constexpr int kKeys = Config::kKeys;

 public:
  ReverseChunk(const Panel& panel, Chunk& chunk, Terms<Config>& terms)
      : arguments_(panel.arguments),
        panel_(panel),
        chunk_(chunk),
        terms_(terms),
        initial_(read_state(arguments_.initial, initial_state_)),
        grad_(read_state(arguments_.grad_final, grad_state_)) {}

  void advance(i64 number, const float* from, float* to) {
    prefetch(number + 1);
    find_decays();
    scale_rows(weighted_v_, chunk_.v, chunk_.gates.beta * decays_[kChunk - 1]);
    multiply<kKeys, 1, kPanel>(to, panel_.columns, weighted_v_[0], chunk_.k[0], kChunk,
                               from != nullptr ? from : initial_, from_start_[kChunk - 1]);
  }

  void reverse(i64 number, const float* first_state) {
    prefetch(number - 1);
    const float* state = first_state != nullptr ? first_state : initial_;
    const int steps = chunk_.steps;
    pad_chunk();
    find_decays();
    scale_rows(grad_out_, terms_.grad_ungated, Run(arguments_.scale));
    transpose_in(keys_across_, chunk_.k[0], kKeys, kKeys);
    transpose_in(values_across_, chunk_.v[0], kPanel, panel_.columns);
    find_triangles();

    // What passes through the states at the chunk's two ends.
    Run across_chunk(0.0F);
    Run of_reads(0.0F);
    Run of_writes(0.0F);
    scale_rows(decayed_grad_out_, grad_out_, from_start_);
    if (state != nullptr) {
      multiply<kKeys, kPanel, 1>(terms_.q[0], steps, decayed_grad_out_[0], state, panel_.columns);
      for (int t = 0; t < steps; ++t) of_reads[t] = dot<kKeys>(terms_.q[t], chunk_.q[t]);
    }
    if (grad_ != nullptr) {
      const Run to_end = decays_[steps - 1];
      scale_rows(weighted_v_, chunk_.v, chunk_.gates.beta * to_end);
      multiply<kKeys, kPanel, 1>(terms_.k[0], steps, weighted_v_[0], grad_, panel_.columns);
      multiply<kChunk, kKeys, 1>(floats(columns_), panel_.columns, grad_, floats(keys_across_),
                                 kKeys);
      for (int c = 0; c < panel_.columns; ++c) {
        columns_[c] *= to_end;
        of_writes += columns_[c] * values_across_[c];
        if (state != nullptr) across_chunk += lane_products(grad_ + c * kKeys, state + c * kKeys);
      }
    }
    write_decay_terms(sum_of_lanes<kChunk>(across_chunk) * from_start_[steps - 1], of_reads,
                      of_writes * chunk_.gates.beta);

    // What stays within the chunk.
    multiply<kKeys, kChunk, 1>(terms_.q[0], steps, floats(grad_scores_), chunk_.k[0], steps,
                               state != nullptr ? terms_.q[0] : nullptr);
    multiply<kKeys, 1, kChunk>(terms_.k[0], steps, floats(grad_scores_), chunk_.q[0], steps,
                               grad_ != nullptr ? terms_.k[0] : nullptr);
    multiply<kChunk, 1, kPanel>(floats(columns_), panel_.columns, grad_out_[0], floats(scores_),
                                steps, grad_ != nullptr ? floats(columns_) : nullptr);
    write_value_terms();
    if (arguments_.grad_z.data != nullptr) read_out(state);

    if (number == 0 && arguments_.grad_initial.data == nullptr) return;
    multiply<kKeys, 1, kPanel>(grad_state_, panel_.columns, decayed_grad_out_[0], chunk_.q[0],
                               steps, grad_, from_start_[steps - 1]);
    grad_ = grad_state_;
  }

  void write_initial_gradient() {
    const Operand& to = arguments_.grad_initial;
    if (to.data == nullptr) return;
    if (grad_ == nullptr) __builtin_memset(grad_state_, 0, sizeof(grad_state_));
    for (int c = 0; c < panel_.columns; ++c)
      write_line<float>(to, 2, offset_of_column(to, c), kKeys, grad_state_ + c * kKeys);
  }

 private:
  static constexpr Steps kSteps{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  static float* floats(Run* runs) { return reinterpret_cast<float*>(runs); }

  static Run lane_products(const float* a, const float* b) {
    Run sum(0.0F);
    for (int i = 0; i < kKeys; i += kWidthStep) sum += load_run(a + i) * load_run(b + i);
    return sum;
  }

  i64 offset_of_column(const Operand& state, int column) const {
    return state.offset(panel_.index, panel_.head) + (panel_.first + column) * state.strides[3];
  }

  /// Returns null for a state that is absent.
  const float* read_state(const Operand& from, float* to) const {
    if (from.data == nullptr) return nullptr;
    for (int c = 0; c < panel_.columns; ++c)
      read_line<float>(from, 2, offset_of_column(from, c), kKeys, to + c * kKeys);
    return to;
  }

  [[gnu::noinline]] void prefetch(i64 number) const {
    for (int tile = 0; tile < panel_.tiles(); ++tile) Chunk::prefetch(panel_, number, tile);
  }

  void pad_chunk() {
    const auto clear = [&](auto&... rows) {
      (__builtin_memset(rows + chunk_.steps, 0, (kChunk - chunk_.steps) * sizeof(rows[0])), ...);
    };
    clear(chunk_.q, chunk_.k, chunk_.v, terms_.grad_ungated);
  }

  /// In double, so that a slow decay is rounded once for a chunk. A subnormal becomes 0, since
  /// products with it are slow.
  [[gnu::noinline]] void find_decays() {
    using Doubles = Vector<double, kChunk>;
    const auto rounded = [](Doubles products) {
      const Run own = __builtin_convertvector(products, Run);
      return own < 0x1p-126F ? Run(0.0F) : own;
    };
    Doubles row(0.0);
    double from_start[kChunk] = {};
    double product = 1;
#pragma nounroll
    for (int t = 0; t < chunk_.steps; ++t) {
      const double decay = chunk_.decays[t][0];
      from_start[t] = product *= decay;
      row = __builtin_convertvector(kSteps, Doubles) >= t ? Doubles(1.0) : row * decay;
      decays_[t] = kSteps <= t ? rounded(row) : Run(0.0F);
    }
    from_start_ = rounded(load_lanes<kChunk>(from_start));
  }

  void find_triangles() {
    multiply<kChunk, kKeys, 1>(floats(scores_), kChunk, chunk_.q[0], floats(keys_across_), kKeys);
    multiply<kChunk, kPanel, 1>(floats(grad_scores_), kChunk, grad_out_[0], floats(values_across_),
                                panel_.columns);
#pragma nounroll
    for (int t = 0; t < kChunk; ++t) {
      const Steps is_seen = kSteps <= (t < chunk_.steps ? t : -1);
      const Run grad_score = grad_scores_[t] * chunk_.gates.beta;
      scores_[t] = is_seen ? scores_[t] * decays_[t] : Run(0.0F);
      pair_terms_[t] = scores_[t] * grad_score;
      grad_scores_[t] = is_seen ? grad_score * decays_[t] : Run(0.0F);
    }
  }

  /// A step's decay scales each path from an earlier write to a read that is no earlier. Those are
  /// summed as they are, since a difference of running totals would cancel.
  void write_decay_terms(float across_chunk, Run of_reads, Run of_writes) {
    Run by_write = of_writes;
    float from_first_state = across_chunk;
#pragma nounroll
    for (int t = chunk_.steps - 1; t >= 0; --t) {
      by_write += pair_terms_[t];
      from_first_state += of_reads[t];
      terms_.log_decay[t][0] =
          from_first_state + sum_of_lanes<kChunk>(kSteps < t ? by_write : Run(0.0F));
    }
  }

  /// `columns_` has the gradient of beta v.
  void write_value_terms() {
    Run grad_beta(0.0F);
    for (int c = 0; c < panel_.columns; ++c) {
      grad_beta += columns_[c] * values_across_[c];
      columns_[c] *= chunk_.gates.beta;
    }
    store_run(terms_.beta, grad_beta);
    transpose_out(terms_.v);
  }

  /// Its lanes are the steps that read.
  void read_out(const float* state) {
    if (state != nullptr) {
      transpose_in(keys_across_, chunk_.q[0], kKeys, kKeys);
      multiply<kChunk, kKeys, 1>(floats(columns_), panel_.columns, state, floats(keys_across_),
                                 kKeys);
      for (int c = 0; c < panel_.columns; ++c) columns_[c] *= from_start_;
    }
    transpose_square(floats(pair_terms_), kChunk, floats(scores_), kChunk);
    scale_rows(weighted_v_, chunk_.v, chunk_.gates.beta);
    multiply<kChunk, 1, kPanel>(floats(columns_), panel_.columns, weighted_v_[0],
                                floats(pair_terms_), chunk_.steps,
                                state != nullptr ? floats(columns_) : nullptr);
    transpose_out(terms_.read_out);
  }

  [[gnu::noinline]] void scale_rows(float (*to)[kPanel], const float (*from)[kPanel],
                                    const Run& factors) const {
#pragma nounroll
    for (int t = 0; t < kChunk; ++t) {
      for (int i = 0; i < panel_.columns; i += kWidthStep)
        store_run(to[t] + i, factors[t] * load_run(from[t] + i));
    }
  }

  static void transpose_in(Run* to, const float* rows, int pitch, int width) {
#pragma nounroll
    for (int i = 0; i < width; i += kChunk)
      transpose_square(floats(to + i), kChunk, rows + i, pitch);
  }

  void transpose_out(float (*to)[kPanel]) {
#pragma nounroll
    for (int i = 0; i < panel_.columns; i += kChunk)
      transpose_square(to[0] + i, kPanel, floats(columns_ + i), kChunk);
  }

  [[gnu::noinline]] static void transpose_square(float* to, int to_pitch, const float* from,
                                                 int from_pitch) {
    constexpr int kSide = Config::kLanes;
#pragma nounroll
    for (int corner = 0; corner < kChunk / kSide * (kChunk / kSide); ++corner) {
      const int top = corner / (kChunk / kSide) * kSide;
      const int left = corner % (kChunk / kSide) * kSide;
      Vector<float, kSide> square[kSide];
#pragma unroll
      for (int i = 0; i < kSide; ++i)
        square[i] = load_lanes<kSide>(from + (top + i) * from_pitch + left);
      transpose<kSide>(square);
#pragma unroll
      for (int i = 0; i < kSide; ++i)
        store_lanes<kSide>(to + (left + i) * to_pitch + top, square[i]);
    }
  }

  /// The Runs of a row that a product holds in registers: the most that divide it.
  static constexpr int runs_held(int runs) {
    int held = Config::kLanes == kWidthStep ? 5 : 1;
    while (runs % held != 0) --held;
    return held;
  }

  /// to = a b + factor * addend. `to`, `b` and the addend, which may be null, have dense rows of
  /// `kWidth`. It may write rows up to the next multiple of kChunk.
  template <int kWidth, int kRowStride, int kDepthStride>
  [[gnu::noinline]] static void multiply(float* to, int rows, const float* a, const float* b,
                                         int depth, const float* addend = nullptr,
                                         float factor = 1) {
    constexpr int kHeld = runs_held(kWidth / kWidthStep);
    constexpr int kRows = Config::kLanes == kWidthStep && kHeld <= 2 ? 8 : 4;
#pragma nounroll
    for (int left = 0; left < kWidth; left += kHeld * kWidthStep) {
      for (int top = 0; top < rows; top += kRows) {
        Run sums[kRows * kHeld] = {};
#pragma nounroll
        for (i64 j = 0; j < depth; ++j) {
#pragma unroll
          for (int i = 0; i < kRows * kHeld; ++i) {
            sums[i] += (a + top * kRowStride + j * kDepthStride)[i / kHeld * kRowStride] *
                       load_run(b + j * kWidth + left + i % kHeld * kWidthStep);
          }
        }
        const auto place = [corner = i64{top} * kWidth + left](int i) {
          return corner + i / kHeld * kWidth + i % kHeld * kWidthStep;
        };
        if (addend != nullptr) {
#pragma unroll
          for (int i = 0; i < kRows * kHeld; ++i) sums[i] += factor * load_run(addend + place(i));
        }
#pragma unroll
        for (int i = 0; i < kRows * kHeld; ++i) store_run(to + place(i), sums[i]);
      }
    }
  }

  alignas(kCacheLineBytes) float initial_state_[kPanel * kKeys];
  float grad_state_[kPanel * kKeys];
  float grad_out_[kChunk][kPanel];
  float decayed_grad_out_[kChunk][kPanel];
  float weighted_v_[kChunk][kPanel];
  // Transposed, with the steps as lanes.
  Run keys_across_[kKeys];
  Run values_across_[kPanel];
  Run columns_[kPanel];
  // [t][s].
  Run decays_[kChunk] = {};  ///< The product of the decays after s, up to t.
  Run scores_[kChunk];       ///< q[t] . k[s], decayed.
  Run grad_scores_[kChunk];
  Run pair_terms_[kChunk];  ///< What the write s gives to the loss through the read t.
  Run from_start_;          ///< The product of the chunk's decays up to each step.
  const Arguments& arguments_;
  const Panel& panel_;
  Chunk& chunk_;
  Terms<Config>& terms_;
  // Each is null while it is all zeros.
  const float* initial_;
  const float* grad_;
};

}  // namespace structjit::kernels::linear_attention::cpu
