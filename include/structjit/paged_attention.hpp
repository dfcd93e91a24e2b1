#pragma once

#include <cstdint>
#include <optional>

#include <structjit/attention.hpp>

namespace structjit {

/// A KV cache: pools of pages, and which of them each sequence has. All of it is read on the
/// device, so one captured graph serves every step.
struct PagedCache {
  /// [pages, page size, key heads, d], of the data's type or Float8E4M3. They are read in place.
  TensorView<const void> k_pages;
  /// It may have a d of its own. If it is a view of the first columns of `k_pages` (latent
  /// attention), they are loaded once, and may be up to 576 wide.
  TensorView<const void> v_pages;
  /// [batch, pages of a sequence]. Entries past a sequence's length may be anything.
  TensorView<const std::int32_t> page_table;
  /// [batch]. They include the tokens of this call's queries.
  TensorView<const std::int32_t> key_lengths;
  /// What FP8 keys are multiplied by.
  double k_scale = 1;
  /// The same for the values. By default it is 1, or `k_scale` in latent attention.
  std::optional<double> v_scale{};
};

/// Those without a comment are as in AttentionOptions.
struct PagedAttentionOptions {
  /// [batch + 1]. Without them each sequence has one query.
  std::optional<TensorView<const std::int32_t>> query_offsets{};
  bool causal = true;
  AttentionWindow window{};
  std::optional<double> scale{};
  double softcap = 0;
  std::optional<TensorView<const float>> alibi_slopes{};
  std::optional<TensorView<const float>> sinks{};
  /// Its i is the query's position among the keys.
  const UserFunction* score_mod = nullptr;
  bool batch_invariant = false;
  /// [heads, tokens], for the log-sum-exp of each query's scores.
  std::optional<TensorView<float>> lse{};
};

/// Attention of each sequence's last tokens to its pages. `q` and `out` are [tokens, heads, d].
template <class T>
void paged_attention(const Stream& stream, const detail::Input<T>& q, const PagedCache& cache,
                     const TensorView<T>& out, const PagedAttentionOptions& options = {}) {
  static_assert(std::is_same_v<Accumulator<T>, float>, "attention takes float, f16 or bf16");
  detail::call(stream, "paged_attention",
               {{"q", q},
                {"k_pages", cache.k_pages},
                {"v_pages", cache.v_pages},
                {"page_table", cache.page_table},
                {"key_lengths", cache.key_lengths},
                {"query_offsets", options.query_offsets},
                {"alibi_slopes", options.alibi_slopes},
                {"sinks", options.sinks},
                detail::arg_of("score_mod", options.score_mod),
                {"out", out},
                {"lse", options.lse},
                {"causal", options.causal},
                {"window_left", options.window.left},
                {"window_right", options.window.right},
                {"scale", options.scale},
                {"softcap", options.softcap},
                {"k_scale", cache.k_scale},
                {"v_scale", cache.v_scale},
                {"batch_invariant", options.batch_invariant}});
}

}  // namespace structjit
