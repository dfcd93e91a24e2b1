#pragma once

#include "kit/channelwise/channels.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/warp.hpp"
#include "linear_attention/arguments.hpp"

namespace structjit::kernels::linear_attention {

/// One step on a pool. Memory bounds it, so a thread asks for all its part of the state before it
/// uses any, and holds it in registers until it writes it back.
///
/// A block takes all the keys of some columns. Eight neighbouring threads take 128 adjacent bytes.
/// With S the decayed state and u the update, the output is S^T q + (q . k) u. So every sum over
/// the keys is known before u is, and one reduction serves them all.
template <class Config>
class Step {
  using Data = typename Config::Data;
  using State = typename Config::State;
  static constexpr int kKeys = Config::kKeys;
  static constexpr bool kKeysLast = Config::kKeysLast;

  static constexpr int kPack = kPackBytes / sizeof(State);
  static constexpr int kColumns = kStepColumnBytes / sizeof(State);
  static constexpr int kWarps = kStepThreads / kWarpThreads;
  static constexpr int kAlong = 8;
  static constexpr int kAcross = kStepThreads / kAlong;

  // A thread has kKeyPasses by kColumnPasses packs, each of kPackKeys by kPackColumns elements.
  static constexpr int kPackKeys = kKeysLast ? kPack : 1;
  static constexpr int kPackColumns = kKeysLast ? 1 : kPack;
  static constexpr int kPassKeys = kKeysLast ? kAlong * kPack : kAcross;
  static constexpr int kPassColumns = kKeysLast ? kAcross : kColumns;
  static constexpr int kKeyPasses = (kKeys + kPassKeys - 1) / kPassKeys;
  static constexpr int kColumnPasses = kColumns / kPassColumns;
  /// Those that share a column.
  static constexpr int kKeyWarps = kKeysLast ? 1 : kWarps;
  static constexpr int kStagedPasses = (kKeys + kStepThreads - 1) / kStepThreads;
  static_assert(kColumns <= kStepThreads && kKeyPasses * kPassKeys <= kStagedPasses * kStepThreads);

  using Packs = Pack<State, kPack>[kKeyPasses][kColumnPasses];

  /// Keys past the end are 0.
  struct alignas(16) Shared {
    float q[kStagedPasses * kStepThreads];
    float k[kStagedPasses * kStepThreads];
    float decay[kStagedPasses * kStepThreads];
    float v[kColumns];
    float with_q[kKeyWarps][kColumns];  ///< S^T q.
    float with_k[kKeyWarps][kColumns];
    float qq[kWarps];
    float kk[kWarps];
    float qk[kWarps];
  };

  /// What a thread reads beside the state. Nothing is converted until all of it is on its way.
  struct Inputs {
    Data q[kStagedPasses];
    Data k[kStagedPasses];
    u32 log_decay[kStagedPasses];
    u32 beta;
    Data v;
    Data z;
    float skip;
    float rate;
    float bias;
  };

 public:
  using Arguments = StepArguments;
  static constexpr int kThreads = kStepThreads;

  static void run(const Arguments& arguments) {
    __shared__ Shared shared;
    const Step step(arguments, shared);
    const i64 slot = arguments.sequences.state_of(step.row_);
    if (slot < 0) return step.write_output(0);
    Packs packs;
    step.for_each_pack(arguments.initial, slot, [&](int i, int j, State* from) {
      if constexpr (Config::kUnaligned) {
#pragma unroll
        for (int e = 0; e < kPack; ++e) packs[i][j].set(e, from[e * step.inner_stride()]);
      } else {
        packs[i][j].load(from);
      }
    });
    const Inputs inputs = step.read_inputs();

    const float beta = step.share(inputs);
    __syncthreads();
    step.sum_over_keys(packs);
    __syncthreads();
    step.finish(inputs, beta, slot, packs);
  }

 private:
  Step(const Arguments& arguments, Shared& shared) : arguments_(arguments), shared_(shared) {
    const u32 blocks = (arguments.value_width + kColumns - 1) / kColumns;
    const u32 heads = arguments.heads;
    first_column_ = blockIdx.x % blocks * kColumns;
    head_ = blockIdx.x / blocks % heads;
    row_ = blockIdx.x / blocks / heads;
  }

  static int thread() { return threadIdx.x; }
  static int key_of(int pass) {
    return pass * kPassKeys + (kKeysLast ? threadIdx.x % kAlong * kPack : threadIdx.x / kAlong);
  }
  /// Within the block.
  static int column_of(int pass) {
    return pass * kPassColumns + (kKeysLast ? threadIdx.x / kAlong : threadIdx.x % kAlong * kPack);
  }
  bool has_column(int column) const {
    return column < kColumns && first_column_ + column < arguments_.value_width;
  }
  i64 inner_stride() const { return arguments_.initial.strides[kKeysLast ? 2 : 3]; }

  /// Widths are multiples of a pack, so each is wholly inside the state or outside it.
  template <class Visit>
  void for_each_pack(const Operand& pool, i64 slot, const Visit& visit) const {
    const i64 key_stride = kKeysLast && !Config::kUnaligned ? 1 : pool.strides[2];
    const i64 column_stride = !kKeysLast && !Config::kUnaligned ? 1 : pool.strides[3];
    State* origin = static_cast<State*>(pool.data) + pool.offset(slot, head_) +
                    key_of(0) * key_stride + (first_column_ + column_of(0)) * column_stride;
#pragma unroll
    for (int j = 0; j < kColumnPasses; ++j) {
      if (!has_column(column_of(j))) continue;
#pragma unroll
      for (int i = 0; i < kKeyPasses; ++i) {
        if ((i + 1) * kPassKeys <= kKeys || key_of(i) < kKeys)
          visit(i, j, origin + i * kPassKeys * key_stride + j * kPassColumns * column_stride);
      }
    }
  }

  template <class T>
  T* element(const Operand& of, int head, int last) const {
    return static_cast<T*>(of.data) + of.offset(row_, 0, head) + last * of.strides[3];
  }

  /// A gate may hold floats or data.
  u32 read_gate(const Operand& from, int key) const {
    u32 bits = 0;
    if (from.data != nullptr && from.wide) bits = *element<const u32>(from, head_, key);
    if (kIs16Bit<Data> && from.data != nullptr && !from.wide)
      bits = *element<const u16>(from, head_, key);
    return bits;
  }
  static float gate_of(const Operand& from, u32 bits) {
    if constexpr (kIs16Bit<Data>) {
      if (!from.wide) return widen(Data{static_cast<u16>(bits)});
    }
    return bit_cast<float>(bits);
  }

  float read_constant(const Operand& from, int column = 0) const {
    if (from.data == nullptr) return 0;
    return static_cast<const float*>(from.data)[from.offset(head_, column)];
  }

  Inputs read_inputs() const {
    Inputs inputs{};
    const int key_head = static_cast<u32>(head_) / (static_cast<u32>(arguments_.heads) /
                                                    static_cast<u32>(arguments_.key_heads));
#pragma unroll
    for (int pass = 0; pass < kStagedPasses; ++pass) {
      const int key = pass * kThreads + thread();
      if (key >= kKeys) continue;
      inputs.q[pass] = *element<const Data>(arguments_.q, key_head, key);
      inputs.k[pass] = *element<const Data>(arguments_.k, key_head, key);
      inputs.log_decay[pass] = read_gate(arguments_.log_decay, key);
    }
    inputs.beta = read_gate(arguments_.beta, 0);
    inputs.rate = read_constant(arguments_.step_size.rates);
    inputs.bias = read_constant(arguments_.step_size.bias);
    if (has_column(thread())) {
      const int column = first_column_ + thread();
      inputs.v = *element<const Data>(arguments_.v, head_, column);
      if (arguments_.z.data != nullptr)
        inputs.z = *element<const Data>(arguments_.z, head_, column);
      inputs.skip = read_constant(arguments_.skip, column);
    }
    return inputs;
  }

  static float sum_over_lanes(float term, int first_mask, int end_mask) {
#pragma unroll
    for (int mask = first_mask; mask < end_mask; mask *= 2) term += shuffle_xor(term, mask);
    return term;
  }

  /// Returns beta.
  float share(const Inputs& inputs) const {
    const StepSize& size = arguments_.step_size;
    const bool has_rate = size.rates.data != nullptr;
    float beta = arguments_.beta.data != nullptr ? gate_of(arguments_.beta, inputs.beta) : 1;
    if (has_rate) {
      beta += inputs.bias;
      if (size.softplus) beta = channelwise::softplus(beta);
      // Comparisons keep a NaN.
      beta = beta < size.least ? size.least : beta > size.most ? size.most : beta;
    }
    float qq = 0;
    float kk = 0;
    float qk = 0;
#pragma unroll
    for (int pass = 0; pass < kStagedPasses; ++pass) {
      const int key = pass * kThreads + thread();
      const float q = shared_.q[key] = widen(inputs.q[pass]);
      const float k = shared_.k[key] = widen(inputs.k[pass]);
      const float log_decay = has_rate ? beta * channelwise::finite_rate(inputs.rate)
                                       : gate_of(arguments_.log_decay, inputs.log_decay[pass]);
      shared_.decay[key] = key < kKeys ? accurate_exp(log_decay) : 0;
      qq = fmaf(q, q, qq);
      kk = fmaf(k, k, kk);
      qk = fmaf(q, k, qk);
    }
    const auto share_sum = [](float term, float(&to)[kWarps]) {
      const float sum = sum_over_lanes(term, 1, kWarpThreads);
      if (lane_index() == 0) to[threadIdx.x / kWarpThreads] = sum;
    };
    share_sum(qk, shared_.qk);
    if (arguments_.normalize) {
      share_sum(qq, shared_.qq);
      share_sum(kk, shared_.kk);
    }
    if (thread() < kColumns) shared_.v[thread()] = widen(inputs.v);
    return beta;
  }

  /// S^T times `keys`, over those that a warp has. Packs outside the state are 0.
  void share_product(const Packs& packs, const float* keys,
                     float (&to)[kKeyWarps][kColumns]) const {
    float sums[kColumnPasses][kPackColumns]{};
#pragma unroll
    for (int i = 0; i < kKeyPasses; ++i) {
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        const int key = key_of(i) + e % kPackKeys;
        const float factor = keys[key] * shared_.decay[key];
#pragma unroll
        for (int j = 0; j < kColumnPasses; ++j) {
          float& sum = sums[j][e % kPackColumns];
          sum = fmaf(factor, widen(packs[i][j].get(e)), sum);
        }
      }
    }
    const bool is_first = kKeysLast ? threadIdx.x % kAlong == 0 : lane_index() < kAlong;
#pragma unroll
    for (int j = 0; j < kColumnPasses; ++j) {
#pragma unroll
      for (int c = 0; c < kPackColumns; ++c) {
        const float sum = kKeysLast ? sum_over_lanes(sums[j][c], 1, kAlong)
                                    : sum_over_lanes(sums[j][c], kAlong, kWarpThreads);
        if (is_first) to[kKeysLast ? 0 : threadIdx.x / kWarpThreads][column_of(j) + c] = sum;
      }
    }
  }

  void sum_over_keys(const Packs& packs) const {
    share_product(packs, shared_.q, shared_.with_q);
    if (arguments_.delta) share_product(packs, shared_.k, shared_.with_k);
  }

  static float total(const float (&terms)[kWarps]) {
    return (terms[0] + terms[1]) + (terms[2] + terms[3]);
  }
  static float total(const float (&terms)[kKeyWarps][kColumns], int column) {
    float sum = terms[0][column];
#pragma unroll
    for (int warp = 1; warp < kKeyWarps; ++warp) sum += terms[warp][column];
    return sum;
  }
  float norm_factor(const float (&squares)[kWarps]) const {
    return arguments_.normalize ? rsqrtf(total(squares) + kNormEpsilon) : 1;
  }

  void finish(const Inputs& inputs, float beta, i64 slot, Packs& packs) const {
    const float k_factor = norm_factor(shared_.kk);
    // The key in shared memory is raw, so the update takes its factor.
    const auto update_of = [&](int column) {
      float error = shared_.v[column];
      if (arguments_.delta) error = fmaf(-k_factor, total(shared_.with_k, column), error);
      return beta * k_factor * error;
    };
    float updates[kColumnPasses][kPackColumns];
#pragma unroll
    for (int j = 0; j < kColumnPasses; ++j) {
#pragma unroll
      for (int c = 0; c < kPackColumns; ++c) updates[j][c] = update_of(column_of(j) + c);
    }
    for_each_pack(arguments_.final_state, slot, [&](int i, int j, State* to) {
      Pack<State, kPack>& pack = packs[i][j];
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        const int key = key_of(i) + e % kPackKeys;
        const State state = narrow<State>(fmaf(shared_.k[key], updates[j][e % kPackColumns],
                                               shared_.decay[key] * widen(pack.get(e))));
        if constexpr (Config::kUnaligned) {
          to[e * inner_stride()] = state;
        } else {
          pack.set(e, state);
        }
      }
      if constexpr (!Config::kUnaligned) pack.store(to);
    });

    if (thread() >= kColumns) return;
    float y = arguments_.scale * norm_factor(shared_.qq) *
              fmaf(total(shared_.qk), update_of(thread()), total(shared_.with_q, thread()));
    if (arguments_.skip.data != nullptr) y = fmaf(inputs.skip, widen(inputs.v), y);
    if (arguments_.z.data != nullptr) y *= channelwise::silu(Vector<float, 1>(widen(inputs.z)))[0];
    write_output(y);
  }

  void write_output(float y) const {
    if (has_column(thread()))
      *element<Data>(arguments_.y, head_, first_column_ + thread()) = narrow<Data>(y);
  }

  const Arguments& arguments_;
  Shared& shared_;
  int first_column_;
  int head_;
  int row_;
};

}  // namespace structjit::kernels::linear_attention
