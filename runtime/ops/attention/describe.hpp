#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/engine/call.hpp"
#include "runtime/ops/attention/schema.hpp"

// From a user's arguments to an AttentionCall: what attention and paged attention share. Each
// throws an Error that names an argument that is wrong.
namespace structjit::ops::attention {

/// A tensor like q or k. `meaning` names its axes.
void check_rows(const Argument& tensor, int rank, std::string_view meaning);
void check_heads(std::int64_t heads, std::int64_t key_heads, std::string_view keys_name);
void check_out(const Argument& out, const Argument& q, const Argument& v);
void check_lse(const Argument& lse, const Argument& q, bool has_remainders);
/// A ScorePosition has an int for the sequence.
void check_batch_fits_int(const AttentionCall& call);

/// It is 0 along an axis of one element, where a caller may give anything.
inline std::int64_t stride_of(const Argument& tensor, int axis) {
  return broadcast_stride(tensor, axis, tensor.rank());
}

/// A tensor like q or k, which is packed if it has three axes. It may set `problem.unaligned`.
kernels::HeadTensor rows_of(const Argument& tensor, AttentionProblem& problem);
/// A tensor like lse.
kernels::HeadTensor numbers_of(const Argument& tensor, bool has_remainders);

inline kernels::SequenceNumbers sequence_numbers_of(const Argument& tensor) {
  if (!tensor) return {};
  return {static_cast<const int*>(tensor.data), stride_of(tensor, 0)};
}

inline kernels::HeadNumbers head_numbers_of(const Argument& tensor) {
  if (!tensor) return {};
  return {static_cast<float*>(const_cast<void*>(tensor.data)), stride_of(tensor, 0)};
}

// These come in this order, once the call has its batch and its two TokenAxis.

void describe_extents(const Argument& q, std::int64_t key_heads, std::int64_t value_width,
                      AttentionCall& call);

void describe_functions(const Call& given, std::size_t score_slot,
                        std::optional<std::size_t> mask_slot, AttentionCall& call);

void describe_band(std::int64_t left, std::int64_t right, bool causal, AttentionCall& call);

struct ScoreOptions {
  std::optional<double> scale;
  double key_scale;  ///< Of FP8 keys.
  double softcap;
  const Argument& slopes;
  const Argument& sinks;
};
void describe_scores(const ScoreOptions& options, AttentionCall& call);

}  // namespace structjit::ops::attention
