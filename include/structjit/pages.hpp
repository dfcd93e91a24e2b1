#pragma once

#include <cstdint>
#include <optional>

#include <structjit/call.hpp>

namespace structjit {

/// For pages of Float8E4M3, which store x / scale, saturated at 448. Each is 1 by default.
struct AppendOptions {
  std::optional<double> k_scale{};
  std::optional<double> v_scale{};
};

/// Writes token t of `k` and `v` to slot `slots[t]` of a paged KV cache, in place.
///
/// - The pages are [pages, page size, key heads, d], with any strides, of the data's type or of
///   Float8E4M3. Slot s is row s % page size of page s / page size.
/// - `k` and `v` are [tokens, key heads, d]. The two may differ in d.
///
/// A negative slot is padding, and is skipped. One past the pool is an error on the CPU, and is
/// skipped on a GPU. Tokens that share a slot leave a mixture of their elements there.
template <class Stored, class K, class V>
void append_to_pages(const Stream& stream, const TensorView<Stored>& k_pages,
                     const TensorView<Stored>& v_pages, const TensorView<K>& k,
                     const TensorView<V>& v, const TensorView<const std::int32_t>& slots,
                     const AppendOptions& options = {}) {
  static_assert(!std::is_const_v<Stored>, "the pages are written");
  detail::call(stream, "append_to_pages",
               {{"k_pages", k_pages},
                {"v_pages", v_pages},
                {"k", k},
                {"v", v},
                {"slots", slots},
                {"k_scale", options.k_scale},
                {"v_scale", options.v_scale}});
}

/// For a latent cache, whose values are part of its keys.
template <class Stored, class K>
void append_to_pages(const Stream& stream, const TensorView<Stored>& k_pages,
                     const TensorView<K>& k, const TensorView<const std::int32_t>& slots,
                     const AppendOptions& options = {}) {
  static_assert(!std::is_const_v<Stored>, "the pages are written");
  detail::call(stream, "append_to_pages",
               {{"k_pages", k_pages},
                {"k", k},
                {"slots", slots},
                {"k_scale", options.k_scale},
                {"v_scale", options.v_scale}});
}

}  // namespace structjit
