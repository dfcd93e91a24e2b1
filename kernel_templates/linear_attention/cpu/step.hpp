#pragma once

#include "linear_attention/cpu/operands.hpp"

namespace structjit::kernels::linear_attention::cpu {

/// A block is one head's state, which it walks in the order of its memory.
template <class Config>
class Step {
  using Data = typename Config::Data;
  using State = typename Config::State;
  static constexpr int kKeys = Config::kKeys;

 public:
  using Arguments = StepArguments;

  static void run(const Arguments& arguments, i64 block) {
    const i64 row = block / arguments.heads;
    const int head = static_cast<int>(block % arguments.heads);
    const i64 slot = arguments.sequences.state_of(row);
    if (slot < 0) return clear_output<Data>(arguments.y, row, 0, head, 0, arguments.value_width);
    Step step(arguments, row, head, slot);
    if constexpr (Config::kKeysLast) {
      step.by_columns();
    } else {
      step.by_keys();
    }
    write_output<Data>(arguments, row, 0, head, 0, arguments.value_width, step.read_out_, step.v_);
  }

 private:
  Step(const Arguments& arguments, i64 row, int head, i64 slot)
      : arguments_(arguments), origin_(arguments.initial.offset(slot, head)) {
    const auto key = [&](const Operand& from, float* to) {
      read_key<Data, kKeys>(from, from.offset(row, 0, head / arguments.group()),
                            arguments.normalize, to);
    };
    key(arguments.q, q_);
    key(arguments.k, k_);
    read_line<Data>(arguments.v, 3, arguments.v.offset(row, 0, head), arguments.value_width, v_);
    Gates<Data> gates;
    gates.read(arguments, row, 0, 1, head);
    beta_ = gates.beta[0];
    const Operand& log_decay = arguments.log_decay;
    if (log_decay.strides[3] != 0) {
      read_line<Data>(log_decay, 3, log_decay.offset(row, 0, head), kKeys, decay_);
      for (int i = 0; i < kKeys; i += kWidthStep)
        store_run(decay_ + i, exponential(load_run(decay_ + i)));
    } else {
      const float all = exponential(gates.log_decay)[0];
      for (float& decay : decay_) decay = all;
    }
  }

  /// Unless the pool is unaligned, its inner axis is known to be contiguous.
  Run read(int key, int column) const {
    const State* from = static_cast<const State*>(arguments_.initial.data) + offset(key, column);
    if constexpr (!Config::kUnaligned) return load_lanes<kWidthStep>(from);
    return Runs<State>(0, kWidthStep).gather(from, inner_stride());
  }
  void write(int key, int column, Run value) const {
    State* to = static_cast<State*>(arguments_.final_state.data) + offset(key, column);
    if constexpr (!Config::kUnaligned) return store_lanes<kWidthStep>(to, value);
    Runs<State>(0, kWidthStep).scatter(to, inner_stride(), value);
  }
  i64 inner_stride() const { return Config::kKeysLast ? key_stride_ : column_stride_; }
  i64 offset(int key, int column) const {
    return origin_ + key * key_stride_ + column * column_stride_;
  }

  void by_columns() {
    for (int column = 0; column < arguments_.value_width; ++column) {
      Run predicted(0.0F);
      for (int i = 0; i < kKeys && arguments_.delta; i += kWidthStep)
        predicted += load_run(k_ + i) * load_run(decay_ + i) * read(i, column);
      const float update = beta_ * (v_[column] - sum_of_lanes<kWidthStep>(predicted));
      Run sum(0.0F);
      for (int i = 0; i < kKeys; i += kWidthStep) {
        const Run state = load_run(k_ + i) * update + load_run(decay_ + i) * read(i, column);
        write(i, column, state);
        sum += load_run(q_ + i) * state;
      }
      read_out_[column] = sum_of_lanes<kWidthStep>(sum);
    }
  }

  void by_keys() {
    const int runs = arguments_.value_width / kWidthStep;
    Run updates[kMostWidth / kWidthStep]{};
    Run sums[kMostWidth / kWidthStep]{};
    for (int key = 0; key < kKeys && arguments_.delta; ++key) {
      const float factor = k_[key] * decay_[key];
      for (int j = 0; j < runs; ++j) updates[j] += factor * read(key, j * kWidthStep);
    }
    for (int j = 0; j < runs; ++j)
      updates[j] = beta_ * (load_run(v_ + j * kWidthStep) - updates[j]);
    for (int key = 0; key < kKeys; ++key) {
      const float q = q_[key];
      const float k = k_[key];
      const float decay = decay_[key];
      for (int j = 0; j < runs; ++j) {
        const Run state = k * updates[j] + decay * read(key, j * kWidthStep);
        write(key, j * kWidthStep, state);
        sums[j] += q * state;
      }
    }
    for (int j = 0; j < runs; ++j) store_run(read_out_ + j * kWidthStep, sums[j]);
  }

  alignas(kCacheLineBytes) float q_[kKeys];
  float k_[kKeys];
  float decay_[kKeys];
  float v_[kMostWidth];
  float read_out_[kMostWidth];
  float beta_;
  const Arguments& arguments_;
  i64 origin_;
  i64 key_stride_ = arguments_.initial.strides[2];
  i64 column_stride_ = arguments_.initial.strides[3];
};

}  // namespace structjit::kernels::linear_attention::cpu
