#pragma once

#include <optional>
#include <type_traits>

#include <structjit/call.hpp>

namespace structjit {

/// Where the gradients go. Those that are left out are not written.
template <class T>
struct MergeAttentionGradients {
  std::optional<TensorView<T>> outs{};
  std::optional<TensorView<float>> lses{};
};

/// Joins the results of attention over disjoint sets of keys into the result over all of them.
///
/// - `outs` is [parts, batch, heads, queries, d], and `lses` is [parts, batch, heads, queries].
/// - In a packed batch they are [parts, tokens, heads, d] and [parts, heads, tokens].
///
/// `out` and `lse` have the shapes of one part. A part whose log-sum-exp is -inf is left out.
template <class T>
void merge_attention(const Stream& stream, const std::type_identity_t<TensorView<const T>>& outs,
                     const TensorView<const float>& lses, const TensorView<T>& out,
                     const std::optional<TensorView<float>>& lse = {}) {
  detail::call(stream, "merge_attention",
               {{"outs", outs}, {"lses", lses}, {"out", out}, {"lse", lse}});
}

/// `grad_lse` is for a loss that depends on the merged log-sum-exp too.
template <class T, class Data = std::remove_const_t<T>>
void merge_attention_backward(const Stream& stream, const TensorView<T>& grad_out,
                              const std::type_identity_t<TensorView<const Data>>& outs,
                              const TensorView<const float>& lses,
                              const std::type_identity_t<MergeAttentionGradients<Data>>& gradients,
                              const std::optional<TensorView<const float>>& grad_lse = {}) {
  detail::call(stream, "merge_attention_backward",
               {{"outs", outs},
                {"lses", lses},
                {"grad_outs", gradients.outs},
                {"grad_lses", gradients.lses},
                {"grad_out", grad_out},
                {"grad_lse", grad_lse}});
}

}  // namespace structjit
