#include "runtime/ops/attention/describe.hpp"

#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"

namespace structjit::ops::attention {

using kernels::HeadTensor;
using kernels::kMaxTokens;

void check_rows(const Argument& tensor, int rank, std::string_view meaning) {
  const Dims& shape = *tensor.shape;
  if (shape.size() != rank)
    fail(ErrorCode::invalid_argument, tensor.name, " has shape ", shape, ", but needs ", meaning);
  if (std::max(shape[rank - 3], shape[rank - 2]) > std::numeric_limits<int>::max()) {
    fail(ErrorCode::invalid_argument, tensor.name, " has shape ", shape,
         ", but its heads and tokens must each be fewer than 2^31");
  }
}

void check_heads(std::int64_t heads, std::int64_t key_heads, std::string_view keys_name) {
  if (heads != key_heads && (heads == 0 || key_heads == 0 || heads % key_heads != 0)) {
    fail(ErrorCode::invalid_argument, "q has ", heads, " heads and ", keys_name, " has ", key_heads,
         ", but those of q must be a multiple of those of ", keys_name);
  }
}

void check_out(const Argument& out, const Argument& q, const Argument& v) {
  check_shape(out, with_extent(q, q.rank() - 1, v.extent(-1)),
              "the shape of q, with the head dimension of the values");
}

void check_lse(const Argument& lse, const Argument& q, bool has_remainders) {
  if (!lse) return;
  const bool packed = q.rank() == 3;
  Dims shape =
      packed ? Dims{q.extent(1), q.extent(0)} : Dims{q.extent(0), q.extent(1), q.extent(2)};
  const char* meaning = packed ? "the heads and tokens of q" : "the batch, heads and length of q";
  if (has_remainders) {
    shape.push_back(2);
    meaning = "with a score_mod or an added bias, a value and its remainder for each query";
  }
  check_shape(lse, shape, meaning);
}

void check_batch_fits_int(const AttentionCall& call) {
  if (call.arguments.batch > std::numeric_limits<int>::max())
    fail(ErrorCode::invalid_argument, "with these options, the batch must be below 2^31");
}

HeadTensor rows_of(const Argument& tensor, AttentionProblem& problem) {
  if (!tensor.has_elements()) return {};
  const bool packed = tensor.rank() == 3;
  const HeadTensor rows{const_cast<void*>(tensor.data), packed ? 0 : stride_of(tensor, 0),
                        stride_of(tensor, 1), stride_of(tensor, packed ? 0 : 2),
                        stride_of(tensor, tensor.rank() - 1)};
  problem.unaligned |= !has_packed_rows(rows, tensor.dtype, tensor.extent(-1));
  return rows;
}

HeadTensor numbers_of(const Argument& tensor, bool has_remainders) {
  if (!tensor.has_elements()) return {};
  const auto stride = [&](int axis) {
    return broadcast_stride(tensor, axis, has_remainders ? 4 : 3);
  };
  return {const_cast<void*>(tensor.data), stride(0), stride(1), stride(2),
          has_remainders ? stride(3) : 0};
}

void describe_extents(const Argument& q, std::int64_t key_heads, std::int64_t value_width,
                      AttentionCall& call) {
  AttentionProblem& problem = call.problem;
  kernels::AttentionArguments& arguments = call.arguments;
  arguments.heads = static_cast<int>(q.extent(1));
  arguments.group = arguments.heads / std::max(static_cast<int>(key_heads), 1);
  arguments.key_width = static_cast<int>(q.extent(-1));
  arguments.value_width = static_cast<int>(value_width);

  problem.precision =
      static_cast<Precision>(std::ranges::find(kPrecisionTypes, q.dtype) - kPrecisionTypes.begin());
  problem.head_dim = round_up(q.extent(-1), kHeadDimStep);
  const std::int64_t value_dim = round_up(value_width, kHeadDimStep);
  problem.values_dim = value_dim == problem.head_dim ? 0 : value_dim;
  problem.batch = arguments.batch;
  problem.key_heads = key_heads;
  problem.group = arguments.group;
  problem.queries = arguments.queries.longest;
  problem.keys = arguments.keys.longest;
}

void describe_functions(const Call& given, std::size_t score_slot,
                        std::optional<std::size_t> mask_slot, AttentionCall& call) {
  auto& [problem, arguments, functions, bias_gradient, fills_unused] = call;
  check_batch_fits_int(call);
  functions = AttentionCall::Functions{};
  common::BoundFunction mask_mod;
  common::bind_function(given, score_slot, functions->score_mod);
  if (mask_slot) common::bind_function(given, *mask_slot, mask_mod);
  problem.score_mod = functions->score_mod.code;
  problem.mask_mod = mask_mod.code;
  functions->for_kernels.score_mod = functions->score_mod.captures;
  functions->for_kernels.mask_mod = mask_mod.captures;
}

void describe_band(std::int64_t left, std::int64_t right, bool causal, AttentionCall& call) {
  AttentionProblem& problem = call.problem;
  kernels::AttentionArguments& arguments = call.arguments;
  if (left < -1 || right < -1) {
    fail(ErrorCode::invalid_argument, "the window is (", left, ", ", right,
         "), but each side must be 0 or more, or -1 for no bound");
  }
  const auto bound = [](std::int64_t given) {
    return given < 0 || given > kMaxTokens ? kMaxTokens : static_cast<int>(given);
  };
  arguments.left = bound(left);
  arguments.right = causal ? 0 : bound(right);

  problem.visible = 1;
  if (arguments.left == kMaxTokens && (arguments.right == 0 || arguments.right == kMaxTokens)) {
    problem.band = arguments.right == 0 ? BandKind::causal : BandKind::full;
  } else {
    problem.band = BandKind::window;
    problem.visible = std::min<std::int64_t>(arguments.left + arguments.right + 1, problem.keys);
  }
}

void describe_scores(const ScoreOptions& options, AttentionCall& call) {
  constexpr double kLargest = 1e18;  // Its square, and any ratio of two, is still a float.
  // Below this, a scale might vanish in float, and then a masked score times it would be NaN.
  constexpr double kLeastFoldedScale = 1e-30;
  AttentionProblem& problem = call.problem;
  kernels::AttentionArguments& arguments = call.arguments;
  const auto& [given_scale, key_scale, softcap, slopes, sinks] = options;
  const double scale = given_scale.value_or(1 / std::sqrt(arguments.key_width)) * key_scale;
  if (!(std::abs(scale) <= kLargest)) {
    fail(ErrorCode::invalid_argument, "scale is ", scale, ", but must be finite, from ", -kLargest,
         " to ", kLargest);
  }
  const bool cap_in_range = softcap >= 1 / kLargest && softcap <= kLargest;
  if (softcap != 0 && !cap_in_range) {
    fail(ErrorCode::invalid_argument, "softcap is ", softcap, ", but must be from ", 1 / kLargest,
         " to ", kLargest, ", or 0 for no cap");
  }
  arguments.scale = static_cast<float>(scale);
  arguments.softcap = static_cast<float>(softcap);
  problem.softcap = softcap != 0;
  problem.alibi =
      slopes || (!problem.softcap && problem.score_mod == nullptr && scale < kLeastFoldedScale);
  if (slopes) {
    check_broadcasts(slopes, {arguments.batch, arguments.heads}, "the batch and heads of q");
    arguments.slopes = {const_cast<void*>(slopes.data), broadcast_stride(slopes, 0, 2),
                        broadcast_stride(slopes, 1, 2), 0, 0};
  }
  if (sinks) {
    check_shape(sinks, {arguments.heads}, "one for each head of q");
    arguments.sinks = head_numbers_of(sinks);
    problem.sinks = true;
  }
}

}  // namespace structjit::ops::attention
