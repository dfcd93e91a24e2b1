#include <structjit/attention.hpp>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/attention/call.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::detail {

using ops::attention::kAttention;
using ops::attention::Tensors;

void attention(const Stream& stream, const AttentionInputs& inputs, const TensorView<void>& out,
               const TensorView<void>* lse) {
  Tensors tensors(inputs);
  tensors.out = {"out", &out};
  tensors.lse = {"lse", lse};
  check(tensors, stream.device());
  if (!tensors.out.has_elements()) return;
  const auto [problem, arguments] = describe(tensors);
  execute(stream, kAttention.erase(problem), &arguments);
}

void attention_backward(const Stream& stream, const AttentionInputs& inputs,
                        const AttentionBackwardTensors& backward, bool repeatable) {
  Tensors tensors(inputs, backward);
  check(tensors, stream.device());
  if (!tensors.grad_q.has_elements() && !tensors.grad_k.has_elements() &&
      !tensors.grad_v.has_elements()) {
    return;
  }
  auto [problem, arguments] = describe(tensors);
  problem.repeatable = repeatable || StreamState::of(stream).session().settings().deterministic;
  execute(stream, kAttention.erase(problem), &arguments);
}

}  // namespace structjit::detail
