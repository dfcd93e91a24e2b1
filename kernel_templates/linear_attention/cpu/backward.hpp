#pragma once

#include "linear_attention/cpu/recurrence.hpp"

namespace structjit::kernels::linear_attention::cpu {

/// A block takes its panels one after another. It runs each forward, keeping the state at every
/// chunk's start. Then, from the last chunk, it recomputes a tile's states and reverses its steps.
template <class Config>
class Backward {
  using Data = typename Config::Data;
  using Tile = cpu::Tile<Config>;
  using Chunk = cpu::Chunk<Config>;
  using Value = typename Chunk::Value;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kLanes = Config::kLanes;

 public:
  using Arguments = BackwardArguments;

  static void run(const Arguments& arguments, i64 block) {
    const int part = static_cast<int>(block % arguments.parts);
    const int key_head = static_cast<int>(block / arguments.parts % arguments.key_heads);
    const i64 sequence = block / arguments.parts / arguments.key_heads;
    const auto first_head = [&](i64 of) {
      return key_head * arguments.group() +
             static_cast<int>(of * arguments.group() / arguments.parts);
    };
    for (int head = first_head(part); head < first_head(part + 1); ++head) {
      for (int column = 0; column < arguments.value_width; column += kPanel) {
        Backward own(arguments, Panel(arguments, sequence, head, column), key_head, part);
        own.keep_checkpoints();
        own.reverse();
      }
    }
  }

 private:
  /// A chunk's gradients, from this panel alone.
  struct alignas(kCacheLineBytes) Terms {
    float q[kChunk][kKeys];
    float k[kChunk][kKeys];
    float log_decay[kChunk][Config::kByChannel ? kKeys : kLanes];
    Columns beta[kChunk];
  };

  Backward(const Arguments& arguments, const Panel& panel, int key_head, int part)
      : arguments_(arguments), panel_(panel), key_head_(key_head), part_(part) {}

  /// A sequence's first chunk has none, so those of two sequences never meet.
  Tile* checkpoint(i64 number) const {
    const i64 slot = panel_.token(panel_.own.begin) / kChunk + number - 1;
    const i64 place = (slot * arguments_.key_heads + key_head_) * arguments_.parts + part_;
    return reinterpret_cast<Tile*>(arguments_.checkpoints + place * arguments_.checkpoint_size());
  }

  void read_first_state(i64 number, int tile, Tile& state) const {
    if (number == 0) {
      state.read(arguments_.initial, panel_, tile);
    } else {
      state = checkpoint(number)[tile];
    }
  }

  void keep_checkpoints() {
    for (i64 number = 0; number + 1 < panel_.chunks(); ++number) {
      chunk_.read(panel_, number, false);
      for (int tile = 0; tile < panel_.tiles(); ++tile) {
        Chunk::prefetch(panel_, number + 1, tile);
        Tile& state = history_[0];
        read_first_state(number, tile, state);
        for (int t = 0; t < kChunk; ++t)
          chunk_.template advance<false>(t, chunk_.error(t, tile, state), state, state);
        checkpoint(number + 1)[tile] = state;
      }
    }
  }

  void reverse() {
    panel_.clear_unused_steps<Data>(arguments_.grad_v);
    panel_.clear_unused_steps<Data>(arguments_.grad_z);
    for (int tile = 0; tile < panel_.tiles(); ++tile)
      grad_state_[tile].read(arguments_.grad_final, panel_, tile);
    for (i64 number = panel_.chunks() - 1; number >= 0; --number) {
      chunk_.read(panel_, number, true);
      read_output_gradient();
      __builtin_memset(&terms_, 0, sizeof(terms_));
      for (int tile = 0; tile < panel_.tiles(); ++tile) {
        Chunk::prefetch(panel_, number - 1, tile);
        read_first_state(number, tile, history_[0]);
        if (arguments_.grad_z.data != nullptr) {
          recompute<true>(tile);
        } else {
          recompute<false>(tile);
        }
        for (int t = chunk_.steps - 1; t >= 0; --t) reverse_step(t, tile);
      }
      write_value_gradients();
      add_key_terms(arguments_.q_terms, terms_.q, chunk_.q, chunk_.q_factor);
      add_key_terms(arguments_.k_terms, terms_.k, chunk_.k, chunk_.k_factor);
      add_gate_terms();
    }
    for (int tile = 0; tile < panel_.tiles(); ++tile)
      grad_state_[tile].write(arguments_.grad_initial, panel_, tile);
  }

  Run read_run(const Operand& from, int t, int i) const {
    return Runs<Data>(i, panel_.columns).read(from, 3, panel_.offset(from, chunk_.start + t));
  }
  void write_run(const Operand& to, int t, int i, Run value) const {
    Runs<Data>(i, panel_.columns).write(to, 3, panel_.offset(to, chunk_.start + t), value);
  }

  void read_output_gradient() {
    for (int t = 0; t < chunk_.steps; ++t) {
      for (int i = 0; i < panel_.columns; i += kWidthStep) {
        Run grad = read_run(arguments_.grad_y, t, i);
        if (arguments_.z.data != nullptr) grad *= channelwise::silu(read_run(arguments_.z, t, i));
        store_run(grad_ungated_[t] + i, grad);
      }
    }
  }

  template <bool kReadOut>
  void recompute(int tile) {
    for (int t = 0; t < chunk_.steps; ++t) {
      errors_[t] = chunk_.error(t, tile, history_[t]);
      const Columns sums =
          chunk_.template advance<kReadOut>(t, errors_[t], history_[t], history_[t + 1]);
      if constexpr (kReadOut) store_lanes<kTileColumns>(read_out_[t] + tile * kTileColumns, sums);
    }
  }

  /// Adds the output's share to the state's gradient. Returns the gradient of the update.
  [[gnu::always_inline]] Columns reverse_read_out(int t, Columns grad_out, Tile& grad) {
    Value sums[kTileColumns]{};
#pragma unroll 2
    for (int i = 0; i < kKeys; i += kLanes) {
      const Value query = Chunk::load(chunk_.q[t] + i);
      const Value key = Chunk::load(chunk_.k[t] + i);
      Value grad_query = Chunk::load(terms_.q[t] + i);
#pragma unroll
      for (int c = 0; c < kTileColumns; ++c) {
        const Value own = query * grad_out[c] + Chunk::load(grad.at(i, c));
        Chunk::store(grad.at(i, c), own);
        sums[c] += key * own;
        grad_query += Chunk::load(history_[t + 1].at(i, c)) * grad_out[c];
      }
      Chunk::store(terms_.q[t] + i, grad_query);
    }
    return Chunk::sums_of(sums);
  }

  [[gnu::always_inline]] void reverse_step(int t, int tile) {
    Tile& grad = grad_state_[tile];
    const int column = tile * kTileColumns;
    const Columns grad_update = reverse_read_out(
        t, arguments_.scale * load_lanes<kTileColumns>(grad_ungated_[t] + column), grad);
    const Columns update = chunk_.gates.beta[t] * errors_[t];
    const Columns grad_error = chunk_.gates.beta[t] * grad_update;
    terms_.beta[t] += grad_update * errors_[t];
    store_lanes<kTileColumns>(grad_v_[t] + column, grad_error);

    const auto decay_from = chunk_.decay_at(t);
    Value grad_head_decay(0.0F);
#pragma nounroll
    for (int i = 0; i < kKeys; i += kLanes) {
      const Value decay = decay_from(i);
      const Value key = Chunk::load(chunk_.k[t] + i);
      Value grad_key = Chunk::load(terms_.k[t] + i);
      Value through_prediction(0.0F);
      Value grad_decay(0.0F);
#pragma unroll
      for (int c = 0; c < kTileColumns; ++c) {
        const Value before = Chunk::load(history_[t].at(i, c));
        Value own = Chunk::load(grad.at(i, c));
        grad_key += own * update[c];
        if constexpr (Config::kDelta) {
          through_prediction += before * grad_error[c];
          own -= key * grad_error[c];
        }
        own *= decay;
        Chunk::store(grad.at(i, c), own);
        grad_decay += own * before;
      }
      if constexpr (Config::kDelta) grad_key -= decay * through_prediction;
      Chunk::store(terms_.k[t] + i, grad_key);
      if constexpr (Config::kByChannel) {
        add(terms_.log_decay[t] + i, grad_decay);
      } else {
        grad_head_decay += grad_decay;
      }
    }
    if constexpr (!Config::kByChannel) add(terms_.log_decay[t], grad_head_decay);
  }

  static void add(float* to, Value term) { Chunk::store(to, Chunk::load(to) + term); }

  void write_value_gradients() const {
    const Operand& skips = arguments_.skip;
    for (int i = 0; i < panel_.columns; i += kWidthStep) {
      const int column = panel_.first + i;
      const Run skip =
          Runs<Data>(column, arguments_.value_width).read(skips, 1, skips.offset(panel_.head));
      Run grad_skip(0.0F);
      for (int t = 0; t < chunk_.steps; ++t) {
        const Run grad = load_run(grad_ungated_[t] + i);
        const Run v = load_run(chunk_.v[t] + i);
        Run grad_v = load_run(grad_v_[t] + i);
        if (skips.data != nullptr) grad_v += skip * grad;
        write_run(arguments_.grad_v, t, i, grad_v);
        grad_skip += grad * v;
        if (arguments_.grad_z.data == nullptr) continue;
        write_run(arguments_.grad_z, t, i,
                  read_run(arguments_.grad_y, t, i) *
                      ungated(arguments_, load_run(read_out_[t] + i), skip, v) *
                      channelwise::silu_slope(read_run(arguments_.z, t, i)));
      }
      if (arguments_.skip_terms == nullptr) continue;
      float* to = arguments_.skip_terms +
                  (panel_.index * arguments_.heads + panel_.head) * arguments_.value_width + column;
      store_run(to, load_run(to) + grad_skip);
    }
  }

  /// The norm's backward pass is linear, so each panel applies it to its own terms.
  void add_key_terms(float* all, const float (&terms)[kChunk][kKeys],
                     const float (&keys)[kChunk][kKeys], const float* factors) const {
    if (all == nullptr) return;
    const i64 tokens = arguments_.sequences.rows * arguments_.sequences.length;
    for (int t = 0; t < chunk_.steps; ++t) {
      const i64 token = part_ * tokens + panel_.token(chunk_.start + t);
      float* to = all + (token * arguments_.key_heads + key_head_) * kKeys;
      const float along = arguments_.normalize ? dot<kKeys>(terms[t], keys[t]) : 0;
      for (int i = 0; i < kKeys; i += kLanes) {
        const Value term = Chunk::load(terms[t] + i);
        add(to + i,
            arguments_.normalize ? factors[t] * (term - along * Chunk::load(keys[t] + i)) : term);
      }
    }
  }

  void add_gate_terms() const {
    const Gates<Data>& gates = chunk_.gates;
    float* decay_terms = arguments_.decay_terms;
    for (int t = 0; t < chunk_.steps; ++t) {
      const i64 place = panel_.token(chunk_.start + t) * arguments_.heads + panel_.head;
      float grad_beta = sum_of_lanes<kTileColumns>(terms_.beta[t]);
      if constexpr (Config::kByChannel) {
        for (int i = 0; i < kKeys && decay_terms != nullptr; i += kLanes)
          add(decay_terms + place * kKeys + i, Chunk::load(terms_.log_decay[t] + i));
      } else {
        float grad_decay = sum_of_lanes<kLanes>(Chunk::load(terms_.log_decay[t]));
        if (arguments_.step_size.rates.data != nullptr) {
          const float slope = gates.slope[t];
          grad_beta = slope == 0 ? 0 : slope * (grad_beta + grad_decay * gates.rate);
          grad_decay *= gates.beta[t];
        }
        if (decay_terms != nullptr) decay_terms[place] += grad_decay;
      }
      if (arguments_.beta_terms != nullptr) arguments_.beta_terms[place] += grad_beta;
    }
  }

  Chunk chunk_;
  Terms terms_;
  Tile history_[kChunk + 1];
  Tile grad_state_[kPanel / kTileColumns];
  float grad_ungated_[kChunk][kPanel];
  float grad_v_[kChunk][kPanel];  ///< Through the state alone.
  float read_out_[kChunk][kPanel];
  Columns errors_[kChunk];
  const Arguments& arguments_;
  Panel panel_;
  int key_head_;
  int part_;
};

}  // namespace structjit::kernels::linear_attention::cpu
