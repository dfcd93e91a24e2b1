#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/call.hpp"
#include "runtime/ops/attention/mask_layout.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::kMaxTokens;

void check_types(const Tensors& tensors) {
  if (std::ranges::count(kPrecisionTypes, tensors.q.dtype) == 0) {
    fail(ErrorCode::invalid_type, "q is ", tensors.q.dtype, ", but attention takes ",
         join(kPrecisionNames, ", "));
  }
  for (const Argument* tensor : {&tensors.k, &tensors.v, &tensors.out, &tensors.grad_out,
                                 &tensors.grad_q, &tensors.grad_k, &tensors.grad_v}) {
    check_dtype(*tensor, tensors.q);
  }
  for (const Argument* tensor : {&tensors.lse, &tensors.grad_lse, &tensors.slopes}) {
    if (*tensor && tensor->dtype != DType::f32) {
      fail(ErrorCode::invalid_type, tensor->name, " is ", tensor->dtype, ", but must be f32");
    }
  }
}

void check_offsets(const Tensors& tensors) {
  const Argument& offsets = tensors.query_offsets;
  if (tensors.is_packed() != static_cast<bool>(tensors.key_offsets)) {
    fail(ErrorCode::invalid_argument, "a packed batch needs both query_offsets and key_offsets");
  }
  if (!tensors.is_packed()) return;
  if (offsets.rank() != 1 || !offsets.has_elements()) {
    fail(ErrorCode::invalid_argument, "query_offsets has shape ", *offsets.shape,
         ", but needs [batch + 1]");
  }
  check_shape(tensors.key_offsets, *offsets.shape, "the shape of query_offsets");
}

void check_q_and_k(const Tensors& tensors) {
  const bool packed = tensors.is_packed();
  for (const Argument* tensor : {&tensors.q, &tensors.k}) {
    const Dims& shape = *tensor->shape;
    if (shape.size() != (packed ? 3 : 4)) {
      fail(ErrorCode::invalid_argument, tensor->name, " has shape ", shape, ", but needs ",
           packed ? "[tokens, heads, d] in a packed batch" : "[batch, heads, length, d]");
    }
    if (std::max(shape[1], shape[tensors.token_axis()]) > std::numeric_limits<int>::max()) {
      fail(ErrorCode::invalid_argument, tensor->name, " has shape ", shape,
           ", but its heads and tokens must each be fewer than 2^31");
    }
  }
  const std::int64_t d = tensors.head_dim();
  if (d == 0 || d > kLargestHeadDim || d % kHeadDimStep != 0) {
    fail(ErrorCode::invalid_argument, "q has a head dimension of ", d,
         ", but it must be a multiple of ", kHeadDimStep, " from ", kHeadDimStep, " to ",
         kLargestHeadDim, "; pad q, k and v with zeros, and give the scale");
  }
  Dims key_shape = *tensors.q.shape;
  for (const int axis : {1, tensors.token_axis()}) key_shape[axis] = (*tensors.k.shape)[axis];
  check_shape(tensors.k, key_shape,
              packed ? "with the head dimension of q" : "with the batch and head dimension of q");

  const std::int64_t heads = tensors.heads();
  const std::int64_t key_heads = tensors.key_heads();
  if (heads != key_heads && (heads == 0 || key_heads == 0 || heads % key_heads != 0)) {
    fail(ErrorCode::invalid_argument, "q has ", heads, " heads and k has ", key_heads,
         ", but those of q must be a multiple of those of k");
  }
  for (const std::int64_t length : {tensors.max_queries(), tensors.max_keys()}) {
    if (length < 0 || length > kMaxTokens) {
      fail(ErrorCode::invalid_argument, packed ? "a maximum length is " : "a length is ", length,
           ", but must be from 0 to 2^29");
    }
  }
}

void check_other_shapes(const Tensors& tensors) {
  const Dims& shape = *tensors.q.shape;
  for (const Argument* tensor : {&tensors.out, &tensors.grad_out, &tensors.grad_q}) {
    check_shape(*tensor, shape, "the shape of q");
  }
  for (const Argument* tensor : {&tensors.v, &tensors.grad_k, &tensors.grad_v}) {
    check_shape(*tensor, *tensors.k.shape, "the shape of k");
  }
  for (const Argument* tensor : {&tensors.lse, &tensors.grad_lse}) {
    if (tensors.is_packed()) {
      check_shape(*tensor, {shape[1], shape[0]}, "the heads and tokens of q");
    } else {
      check_shape(*tensor, {shape[0], shape[1], shape[2]}, "the batch, heads and length of q");
    }
  }
  check_shape(tensors.key_lengths, {tensors.batch()}, "one for each sequence");
  check_broadcasts(tensors.slopes, {tensors.batch(), tensors.heads()}, "the batch and heads of q");
}

void check_mask(const Tensors& tensors) {
  const detail::BlockMaskLayout& layout = tensors.options.mask->layout;
  check_lists(tensors.mask, layout);
  const std::int64_t query_blocks = ceil_div(tensors.max_queries(), layout.block);
  const std::int64_t key_blocks = ceil_div(tensors.max_keys(), layout.block);
  const bool covers = layout.query_blocks >= query_blocks && layout.key_blocks >= key_blocks;
  const bool is_exact = layout.query_blocks == query_blocks && layout.key_blocks == key_blocks;
  // A hint may be too small. But with fewer queries than keys, a square mask is a mistake.
  const bool is_hinted = tensors.is_packed() && tensors.max_queries() == tensors.max_keys();
  if (!(is_hinted ? covers : is_exact)) {
    fail(ErrorCode::invalid_argument, "the mask has ", layout.query_blocks, " by ",
         layout.key_blocks, " blocks of ", layout.block, ", but ", tensors.max_queries(),
         " queries and ", tensors.max_keys(), " keys need ", query_blocks, " by ", key_blocks);
  }
  if ((layout.batch != 1 && layout.batch != tensors.batch()) ||
      (layout.heads != 1 && layout.heads != tensors.heads())) {
    fail(ErrorCode::invalid_argument, "the mask's batch and heads are ",
         Dims{layout.batch, layout.heads}, ", but each must be 1 or that of q, which has ",
         Dims{tensors.batch(), tensors.heads()});
  }
}

void check_numbers(const detail::AttentionInputs& options) {
  constexpr double kLargest = 1e18;  // Its square, and any ratio of two, is still a float.
  if (options.window.left < -1 || options.window.right < -1) {
    fail(ErrorCode::invalid_argument, "the window is (", options.window.left, ", ",
         options.window.right, "), but each side must be 0 or more, or -1 for no bound");
  }
  if (options.scale && !(std::abs(*options.scale) <= kLargest)) {
    fail(ErrorCode::invalid_argument, "scale is ", *options.scale, ", but must be finite, from ",
         -kLargest, " to ", kLargest);
  }
  const bool cap_in_range = options.softcap >= 1 / kLargest && options.softcap <= kLargest;
  if (options.softcap != 0 && !cap_in_range) {
    fail(ErrorCode::invalid_argument, "softcap is ", options.softcap, ", but must be from ",
         1 / kLargest, " to ", kLargest, ", or 0 for no cap");
  }
}

}  // namespace

void check(Tensors& tensors, Device device) {
  const std::array numbers{&tensors.q,      &tensors.k,      &tensors.v,        &tensors.slopes,
                           &tensors.out,    &tensors.lse,    &tensors.grad_out, &tensors.grad_lse,
                           &tensors.grad_q, &tensors.grad_k, &tensors.grad_v};
  const std::array indices{&tensors.mask, &tensors.key_lengths, &tensors.query_offsets,
                           &tensors.key_offsets};
  for (Argument* tensor : numbers) check_view(*tensor, device);
  for (Argument* tensor : indices) check_index_view(*tensor, device, DType::i32);
  check_types(tensors);
  check_offsets(tensors);
  check_q_and_k(tensors);
  check_other_shapes(tensors);
  if (tensors.mask) check_mask(tensors);
  check_numbers(tensors.options);

  for (const Argument* output : numbers) {
    if (!output->is_output || !*output) continue;
    for (const Argument* other : numbers) {
      if (other != output && *other) check_disjoint(*output, {other});
    }
    check_disjoint(*output, {indices[0], indices[1], indices[2], indices[3]});
  }
}

}  // namespace structjit::ops::attention
