#pragma once

#include <structjit/attention.hpp>

#include "core/tensor_checks.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {

/// The arguments of either pass.
struct Tensors {
  explicit Tensors(const detail::AttentionInputs& inputs);
  Tensors(const detail::AttentionInputs& inputs, const detail::AttentionBackwardTensors& backward);

  const detail::AttentionInputs& options;
  Argument q;
  Argument k;
  Argument v;
  Argument mask;
  Argument slopes;
  Argument key_lengths;
  Argument query_offsets;
  Argument key_offsets;
  Argument out{};
  Argument lse{};
  Argument grad_out{};
  Argument grad_lse{};
  Argument grad_q{};
  Argument grad_k{};
  Argument grad_v{};

  [[nodiscard]] bool is_packed() const { return static_cast<bool>(query_offsets); }

  // These need checked shapes.
  [[nodiscard]] std::int64_t batch() const {
    return is_packed() ? (*query_offsets.shape)[0] - 1 : (*q.shape)[0];
  }
  [[nodiscard]] std::int64_t heads() const { return (*q.shape)[1]; }
  [[nodiscard]] std::int64_t key_heads() const { return (*k.shape)[1]; }
  [[nodiscard]] std::int64_t head_dim() const { return (*q.shape)[q.rank() - 1]; }
  [[nodiscard]] int token_axis() const { return is_packed() ? 0 : 2; }
  [[nodiscard]] std::int64_t max_queries() const {
    return is_packed() ? options.max_query_length : (*q.shape)[2];
  }
  [[nodiscard]] std::int64_t max_keys() const {
    return is_packed() ? options.max_key_length : (*k.shape)[2];
  }
};

/// Throws an Error that names the first argument that is wrong.
void check(Tensors& tensors, Device device);

struct Call {
  AttentionProblem problem;
  kernels::AttentionArguments arguments;
};

/// The tensors have been checked, and there is at least one head.
Call describe(const Tensors& tensors);

}  // namespace structjit::ops::attention
