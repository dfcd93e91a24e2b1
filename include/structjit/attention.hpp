#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include <structjit/block_mask.hpp>
#include <structjit/call.hpp>
#include <structjit/user_function.hpp>

namespace structjit {

/// Query i stands at key p = i + keys - queries, and sees those from p - left to p + right. -1 is
/// no bound.
struct AttentionWindow {
  std::int64_t left = -1;
  std::int64_t right = -1;
};

/// Sequences that lie end to end in tensors of [tokens, heads, d]. Tokens in none of them are
/// neither read nor written.
struct PackedSequences {
  /// [batch + 1]. Sequence n runs from element n up to element n + 1.
  TensorView<const std::int32_t> query_offsets;
  TensorView<const std::int32_t> key_offsets;
  /// Hints, which size the grid. With wrong ones the call is slower, and as right.
  std::int64_t max_query_length;
  std::int64_t max_key_length;
};

/// Each weight is dropped with probability `rate`, and the others grow by 1 / (1 - rate).
struct AttentionDropout {
  double rate;
  /// [1]. It is read on the device, and alone decides which weights are dropped.
  TensorView<const std::int64_t> seed;
};

/// A query sees the keys that all of these allow. Both passes take the same options.
struct AttentionOptions {
  const BlockMask* mask = nullptr;
  /// The same as a window whose `right` is 0.
  bool causal = false;
  AttentionWindow window{};
  /// 1 / sqrt(d) by default.
  std::optional<double> scale{};
  /// Unless it is 0, a scaled score s becomes softcap * tanh(s / softcap).
  double softcap = 0;
  /// They broadcast to [batch, heads]. The score of key j then falls by slope * |p - j|.
  std::optional<TensorView<const float>> alibi_slopes{};
  /// [batch]. Only this many keys of each sequence count. They are read on the device.
  std::optional<TensorView<const std::int32_t>> key_lengths{};
  std::optional<PackedSequences> packed{};
  /// A function of `score, b, h, i, j`, which gives the new score. It comes after the soft cap and
  /// ALiBi. i and j count from the start of a sequence. `lse` and `grad_lse` then have a last axis
  /// of 2: the value, and what rounding took from it, which has no gradient.
  const UserFunction* score_mod = nullptr;
  /// It broadcasts to [batch, heads, queries, keys]. One of bool says which keys are seen. One of
  /// float or the data's type is added to the scores last, and gives `lse` that last axis too.
  std::optional<TensorView<const void>> bias{};
  std::optional<AttentionDropout> dropout{};
  /// [heads]. The score of one more key, whose value is 0.
  std::optional<TensorView<const float>> sinks{};
  /// [batch]. The keys before it are padding.
  std::optional<TensorView<const std::int32_t>> key_starts{};
  /// [batch]. The queries from it on are padding, and the one before stands at the last key.
  std::optional<TensorView<const std::int32_t>> query_lengths{};
  /// A query's result has the same bits in any batch, and wherever its prompt is cut.
  bool batch_invariant = false;
};

/// Where the gradients go. Those that are left out are not written.
template <class T>
struct AttentionGradients {
  std::optional<TensorView<T>> q{};
  std::optional<TensorView<T>> k{};
  std::optional<TensorView<T>> v{};
  std::vector<CaptureGradient> score_mod{};
  std::optional<TensorView<void>> bias{};
  std::optional<TensorView<float>> sinks{};
};

struct AttentionBackwardOptions {
  /// For a loss that depends on the log-sum-exp too.
  std::optional<TensorView<const float>> grad_lse{};
  /// Give the same bits on every run, even where that is slower. Deterministic mode implies it.
  bool repeatable = false;
};

namespace detail {

/// `own` are what only this pass takes.
template <class T>
void attention(const Stream& stream, const char* pass, const TensorView<const T>& q,
               const TensorView<const T>& k, const TensorView<const T>& v,
               const AttentionOptions& options, std::initializer_list<Arg> own) {
  static_assert(std::is_same_v<Accumulator<T>, float>, "attention takes float, f16 or bf16");
  const PackedSequences* packed = options.packed ? &*options.packed : nullptr;
  const AttentionDropout* dropout = options.dropout ? &*options.dropout : nullptr;
  call(stream, pass,
       {{"q", q},
        {"k", k},
        {"v", v},
        {"alibi_slopes", options.alibi_slopes},
        {"key_lengths", options.key_lengths},
        {"query_offsets", packed ? &packed->query_offsets : nullptr},
        {"key_offsets", packed ? &packed->key_offsets : nullptr},
        options.mask ? Arg::group(options.mask->args()) : Arg(),
        {"bias", options.bias},
        {"sinks", options.sinks},
        {"key_starts", options.key_starts},
        {"query_lengths", options.query_lengths},
        {"dropout_seed", dropout ? &dropout->seed : nullptr},
        arg_of("score_mod", options.score_mod),
        Arg::group(own),
        {"causal", options.causal},
        {"window_left", options.window.left},
        {"window_right", options.window.right},
        {"scale", options.scale},
        {"softcap", options.softcap},
        {"max_query_length", packed ? &packed->max_query_length : nullptr},
        {"max_key_length", packed ? &packed->max_key_length : nullptr},
        {"dropout", dropout ? &dropout->rate : nullptr},
        {"batch_invariant", options.batch_invariant}});
}

/// A read-only view whose type follows from another argument.
template <class T>
using Input = std::type_identity_t<TensorView<const std::remove_const_t<T>>>;

}  // namespace detail

/// out = softmax(scale * q * k^T) * v, over the keys that each query sees. One that sees none gets
/// 0.
///
/// - `q` and `out` are [batch, heads, queries, d], where d is at most 256.
/// - `k` and `v` are [batch, key heads, keys, d]. Each key head serves a run of adjacent heads.
/// - `v` and `out` may have a d of their own.
template <class T>
void attention(const Stream& stream, const detail::Input<T>& q, const detail::Input<T>& k,
               const detail::Input<T>& v, const TensorView<T>& out,
               const AttentionOptions& options = {}) {
  detail::attention(stream, "attention", q, k, v, options, {{"out", out}});
}

/// Also gives the log-sum-exp of each query's scores, which is -inf if it sees no key. `lse` is
/// [batch, heads, queries], or [heads, tokens] for a packed batch.
template <class T>
void attention(const Stream& stream, const detail::Input<T>& q, const detail::Input<T>& k,
               const detail::Input<T>& v, const TensorView<T>& out, const TensorView<float>& lse,
               const AttentionOptions& options = {}) {
  detail::attention(stream, "attention", q, k, v, options, {{"out", out}, {"lse", lse}});
}

/// The gradients of `attention`, from its inputs and both its results. Each has the shape of its
/// tensor, and is 0 for a key that no query sees.
template <class T>
void attention_backward(const Stream& stream, const TensorView<T>& grad_out,
                        const detail::Input<T>& q, const detail::Input<T>& k,
                        const detail::Input<T>& v, const detail::Input<T>& out,
                        const TensorView<const float>& lse,
                        const AttentionGradients<std::remove_const_t<T>>& gradients,
                        const AttentionOptions& options = {},
                        const AttentionBackwardOptions& backward_options = {}) {
  detail::attention(stream, "attention_backward", q, k, v, options,
                    {{"out", out},
                     {"lse", lse},
                     {"repeatable", backward_options.repeatable},
                     {"grad_q", gradients.q},
                     {"grad_k", gradients.k},
                     {"grad_v", gradients.v},
                     {"grad_bias", gradients.bias},
                     {"grad_sinks", gradients.sinks},
                     detail::Arg::list("grad_score_mod", detail::args_of(gradients.score_mod)),
                     {"grad_out", grad_out},
                     {"grad_lse", backward_options.grad_lse}});
}

/// Each query sees the keys that are at most `window_size` away.
template <class T>
void local_attention(const Stream& stream, const detail::Input<T>& q, const detail::Input<T>& k,
                     const detail::Input<T>& v, const TensorView<T>& out, std::int64_t window_size,
                     bool causal = false) {
  attention(stream, q, k, v, out, {.causal = causal, .window = {window_size, window_size}});
}

template <class T>
void block_sparse_attention(const Stream& stream, const detail::Input<T>& q,
                            const detail::Input<T>& k, const detail::Input<T>& v,
                            const TensorView<T>& out, const BlockMask& mask, bool causal = false) {
  attention(stream, q, k, v, out, {.mask = &mask, .causal = causal});
}

}  // namespace structjit
