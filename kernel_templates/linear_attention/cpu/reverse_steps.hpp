#pragma once

#include "linear_attention/cpu/recurrence.hpp"

namespace structjit::kernels::linear_attention::cpu {

/// What a chunk's backward pass takes and gives, from one panel alone.
template <class Config>
struct alignas(kCacheLineBytes) Terms {
  float grad_ungated[kChunk][kPanel];  ///< The one input.
  float read_out[kChunk][kPanel];      ///< S^T q, if the gate has a gradient.
  float q[kChunk][Config::kKeys];
  float k[kChunk][Config::kKeys];
  float v[kChunk][kPanel];  ///< Through the state alone.
  float log_decay[kChunk][Config::kByChannel ? Config::kKeys : 1];
  float beta[kChunk];
};

/// The backward pass of any recurrence: it recomputes a tile's states, and reverses its steps.
///
/// A state is a checkpoint in its own layout, or null for the sequence's initial one.
template <class Config>
class ReverseSteps {
  using Tile = cpu::Tile<Config>;
  using Chunk = cpu::Chunk<Config>;
  using Value = typename Chunk::Value;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kLanes = Config::kLanes;

 public:
  ReverseSteps(const Panel& panel, const Chunk& chunk, Terms<Config>& terms)
      : arguments_(panel.arguments), panel_(panel), chunk_(chunk), terms_(terms) {
    for (int tile = 0; tile < panel_.tiles(); ++tile)
      grad_state_[tile].read(arguments_.grad_final, panel_, tile);
  }

  void advance(i64 number, const float* from, float* to) {
    for (int tile = 0; tile < panel_.tiles(); ++tile) {
      Chunk::prefetch(panel_, number + 1, tile);
      Tile& state = history_[0];
      read_state(from, tile, state);
      for (int t = 0; t < kChunk; ++t)
        chunk_.template advance<false>(t, chunk_.error(t, tile, state), state, state);
      reinterpret_cast<Tile*>(to)[tile] = state;
    }
  }

  void reverse(i64 number, const float* first_state) {
    const auto clear = [](auto&... sums) { (__builtin_memset(sums, 0, sizeof(sums)), ...); };
    clear(terms_.q, terms_.k, terms_.log_decay, grad_head_decay_, grad_beta_);
    for (int tile = 0; tile < panel_.tiles(); ++tile) {
      Chunk::prefetch(panel_, number - 1, tile);
      read_state(first_state, tile, history_[0]);
      if (arguments_.grad_z.data != nullptr) {
        recompute<true>(tile);
      } else {
        recompute<false>(tile);
      }
      for (int t = chunk_.steps - 1; t >= 0; --t) reverse_step(t, tile);
    }
    for (int t = 0; t < chunk_.steps; ++t) {
      terms_.beta[t] = sum_of_lanes<kTileColumns>(grad_beta_[t]);
      if constexpr (!Config::kByChannel)
        terms_.log_decay[t][0] = sum_of_lanes<kLanes>(Chunk::load(grad_head_decay_[t]));
    }
  }

  void write_initial_gradient() const {
    for (int tile = 0; tile < panel_.tiles(); ++tile)
      grad_state_[tile].write(arguments_.grad_initial, panel_, tile);
  }

 private:
  void read_state(const float* from, int tile, Tile& state) const {
    if (from == nullptr) {
      state.read(arguments_.initial, panel_, tile);
    } else {
      state = reinterpret_cast<const Tile*>(from)[tile];
    }
  }

  template <bool kReadOut>
  void recompute(int tile) {
    for (int t = 0; t < chunk_.steps; ++t) {
      errors_[t] = chunk_.error(t, tile, history_[t]);
      const Columns sums =
          chunk_.template advance<kReadOut>(t, errors_[t], history_[t], history_[t + 1]);
      if constexpr (kReadOut)
        store_lanes<kTileColumns>(terms_.read_out[t] + tile * kTileColumns, sums);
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
        t, arguments_.scale * load_lanes<kTileColumns>(terms_.grad_ungated[t] + column), grad);
    const Columns update = chunk_.gates.beta[t] * errors_[t];
    const Columns grad_error = chunk_.gates.beta[t] * grad_update;
    grad_beta_[t] += grad_update * errors_[t];
    store_lanes<kTileColumns>(terms_.v[t] + column, grad_error);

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
        Chunk::add(terms_.log_decay[t] + i, grad_decay);
      } else {
        grad_head_decay += grad_decay;
      }
    }
    if constexpr (!Config::kByChannel) Chunk::add(grad_head_decay_[t], grad_head_decay);
  }

  Tile history_[kChunk + 1];
  Tile grad_state_[kPanel / kTileColumns];
  float grad_head_decay_[kChunk][kLanes];
  Columns grad_beta_[kChunk];
  Columns errors_[kChunk];
  const Arguments& arguments_;
  const Panel& panel_;
  const Chunk& chunk_;
  Terms<Config>& terms_;
};

}  // namespace structjit::kernels::linear_attention::cpu
