// Attention and its masks. A mask comes as its lists and its layout, which a graph can hold.

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include <memory>

#include <structjit/attention.hpp>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

using detail::HostBlockMask;
using std::int64_t;

/// The members of a BlockMaskLayout.
using Layout = std::array<int64_t, 6>;

/// As `inputs_of` names them.
using Options = std::tuple<std::optional<Layout>, bool, int64_t, int64_t, std::optional<double>,
                           double, int64_t, int64_t>;

template <class View>
std::optional<View> if_given(const View* view) {
  return view != nullptr ? std::optional(*view) : std::nullopt;
}

std::optional<detail::BlockMaskParts> mask_of(const Input* lists,
                                              const std::optional<Layout>& layout) {
  if (lists == nullptr || !layout) return {};
  const auto [batch, heads, query_blocks, key_blocks, block, causal] = *layout;
  return {{{batch, heads, query_blocks, key_blocks, static_cast<int>(block), causal != 0}, *lists}};
}

detail::AttentionInputs inputs_of(const Input& q, const Input& k, const Input& v,
                                  const Input* slopes, const Input* key_lengths,
                                  const Input* query_offsets, const Input* key_offsets,
                                  const Input* lists, const Options& options) {
  const auto& [layout, causal, left, right, scale, softcap, max_queries, max_keys] = options;
  return {.q = q,
          .k = k,
          .v = v,
          .mask = mask_of(lists, layout),
          .causal = causal,
          .window = {left, right},
          .scale = scale,
          .softcap = softcap,
          .alibi_slopes = if_given(slopes),
          .key_lengths = if_given(key_lengths),
          .query_offsets = if_given(query_offsets),
          .key_offsets = if_given(key_offsets),
          .max_query_length = max_queries,
          .max_key_length = max_keys};
}

void forward(const Stream& stream, const Input& q, const Input& k, const Input& v,
             const Input* slopes, const Input* key_lengths, const Input* query_offsets,
             const Input* key_offsets, const Input* lists, const Output& out, const Output* lse,
             const Options& options) {
  detail::attention(
      stream, inputs_of(q, k, v, slopes, key_lengths, query_offsets, key_offsets, lists, options),
      out, lse);
}

void backward(const Stream& stream, const Input& grad_out, const Input* grad_lse, const Input& out,
              const Input& lse, const Input& q, const Input& k, const Input& v, const Input* slopes,
              const Input* key_lengths, const Input* query_offsets, const Input* key_offsets,
              const Input* lists, const Output* grad_q, const Output* grad_k, const Output* grad_v,
              const Options& options) {
  const AttentionGradients<void> gradients{if_given(grad_q), if_given(grad_k), if_given(grad_v)};
  detail::attention_backward(
      stream, inputs_of(q, k, v, slopes, key_lengths, query_offsets, key_offsets, lists, options),
      {grad_out, out, lse, if_given(grad_lse), gradients}, /*repeatable=*/false);
}

void merge_block_lists(const Stream& stream, const Input& counts, const Input& indices,
                       const Input* full_counts, const Input* full_indices, const Output& lists,
                       int64_t key_blocks) {
  detail::merge_block_lists(stream, key_blocks, counts, indices, full_counts, full_indices, lists);
}

/// Builds a mask without the GIL, and gives its lists, as a NumPy array, and its layout.
template <class Build>
auto on_host(const Build& build) {
  std::unique_ptr<HostBlockMask> mask;
  {
    const WithoutGil released;
    mask = std::make_unique<HostBlockMask>(build());
  }
  auto& [layout, lists] = *mask;
  const nb::capsule owner(mask.release(),
                          [](void* owned) noexcept { delete static_cast<HostBlockMask*>(owned); });
  return std::tuple(nb::ndarray<nb::numpy, std::int32_t>(lists.data(), {lists.size()}, owner),
                    Layout{layout.batch, layout.heads, layout.query_blocks, layout.key_blocks,
                           layout.block, layout.causal ? 1 : 0});
}

template <class... Parameters>
void define_pattern(nb::module_& module, const char* name, HostBlockMask (*build)(Parameters...)) {
  module.def(name,
             [build](Parameters... given) { return on_host([&] { return build(given...); }); });
}

auto pack_blocks(nb::handle keep, int block) {
  const BorrowedArray array(keep);
  return on_host([&] { return detail::pack_blocks(array.view(), block); });
}

}  // namespace

void bind_attention(nb::module_& module) {
  define_call(module, "attention", forward);
  define_call(module, "attention_backward", backward);
  define_call(module, "list_blocks", detail::list_blocks);
  define_call(module, "merge_block_lists", merge_block_lists);
  define_pattern(module, "local_blocks", detail::local_blocks);
  define_pattern(module, "strided_blocks", detail::strided_blocks);
  define_pattern(module, "random_blocks", detail::random_blocks);
  module.def("pack_blocks", pack_blocks);
}

}  // namespace structjit::python
