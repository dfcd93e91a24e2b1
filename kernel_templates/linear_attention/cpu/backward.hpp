#pragma once

#include "linear_attention/cpu/reverse_chunk.hpp"

namespace structjit::kernels::linear_attention::cpu {

/// A block takes its panels one after another. It runs each forward, keeping the state at every
/// chunk's start. Then it reverses the chunks, from the last.
template <class Config>
class Backward {
  using Data = typename Config::Data;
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
  Backward(const Arguments& arguments, const Panel& panel, int key_head, int part)
      : arguments_(arguments),
        panel_(panel),
        key_head_(key_head),
        part_(part),
        recurrence_(panel_, chunk_, terms_) {}

  /// A sequence's first chunk has none, so those of two sequences never meet.
  float* checkpoint(i64 number) const {
    if (number == 0) return nullptr;
    const i64 slot = panel_.token(panel_.own.begin) / kChunk + number - 1;
    const i64 place = (slot * arguments_.key_heads + key_head_) * arguments_.parts + part_;
    return arguments_.checkpoints + place * arguments_.checkpoint_size();
  }

  void keep_checkpoints() {
    for (i64 number = 0; number + 1 < panel_.chunks(); ++number) {
      chunk_.read(panel_, number, false);
      recurrence_.advance(number, checkpoint(number), checkpoint(number + 1));
    }
  }

  void reverse() {
    panel_.clear_unused_steps<Data>(arguments_.grad_v);
    panel_.clear_unused_steps<Data>(arguments_.grad_z);
    for (i64 number = panel_.chunks() - 1; number >= 0; --number) {
      chunk_.read(panel_, number, true);
      read_output_gradient();
      recurrence_.reverse(number, checkpoint(number));
      write_value_gradients();
      add_key_terms(arguments_.q_terms, terms_.q, chunk_.q, chunk_.q_factor);
      add_key_terms(arguments_.k_terms, terms_.k, chunk_.k, chunk_.k_factor);
      add_gate_terms();
    }
    recurrence_.write_initial_gradient();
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
        store_run(terms_.grad_ungated[t] + i, grad);
      }
    }
  }

  void write_value_gradients() const {
    const Operand& skips = arguments_.skip;
    for (int i = 0; i < panel_.columns; i += kWidthStep) {
      const int column = panel_.first + i;
      const Run skip =
          Runs<Data>(column, arguments_.value_width).read(skips, 1, skips.offset(panel_.head));
      Run grad_skip(0.0F);
      for (int t = 0; t < chunk_.steps; ++t) {
        const Run grad = load_run(terms_.grad_ungated[t] + i);
        const Run v = load_run(chunk_.v[t] + i);
        Run grad_v = load_run(terms_.v[t] + i);
        if (skips.data != nullptr) grad_v += skip * grad;
        write_run(arguments_.grad_v, t, i, grad_v);
        grad_skip += grad * v;
        if (arguments_.grad_z.data == nullptr) continue;
        write_run(arguments_.grad_z, t, i,
                  read_run(arguments_.grad_y, t, i) *
                      ungated(arguments_, load_run(terms_.read_out[t] + i), skip, v) *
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
        Chunk::add(to + i, arguments_.normalize
                               ? factors[t] * (term - along * Chunk::load(keys[t] + i))
                               : term);
      }
    }
  }

  void add_gate_terms() const {
    const Gates<Data>& gates = chunk_.gates;
    float* decay_terms = arguments_.decay_terms;
    for (int t = 0; t < chunk_.steps; ++t) {
      const i64 place = panel_.token(chunk_.start + t) * arguments_.heads + panel_.head;
      float grad_beta = terms_.beta[t];
      if constexpr (Config::kByChannel) {
        for (int i = 0; i < kKeys && decay_terms != nullptr; i += kLanes)
          Chunk::add(decay_terms + place * kKeys + i, Chunk::load(terms_.log_decay[t] + i));
      } else {
        float grad_decay = terms_.log_decay[t][0];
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
  Terms<Config> terms_;
  const Arguments& arguments_;
  Panel panel_;
  int key_head_;
  int part_;
  Conditional<Config::kByChannel || Config::kDelta, ReverseSteps<Config>, ReverseChunk<Config>>
      recurrence_;
};

}  // namespace structjit::kernels::linear_attention::cpu
