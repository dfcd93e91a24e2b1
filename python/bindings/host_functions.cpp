// What the host computes itself: masks, as their lists and their layout, and Monarch's projection.

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include <bit>
#include <memory>

#include <structjit/block_mask.hpp>
#include <structjit/monarch.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

using detail::HostBlockMask;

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
                    std::bit_cast<std::array<std::int64_t, 8>>(layout));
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

double project_to_monarch(nb::handle matrix, nb::handle w1, nb::handle w2) {
  const std::array arrays{BorrowedArray(matrix), BorrowedArray(w1), BorrowedArray(w2)};
  const WithoutGil released;
  return detail::project_to_monarch(arrays[0].view(), arrays[1].view(), arrays[2].view());
}

}  // namespace

void bind_host_functions(nb::module_& module) {
  define_pattern(module, "local_blocks", detail::local_blocks);
  define_pattern(module, "strided_blocks", detail::strided_blocks);
  define_pattern(module, "random_blocks", detail::random_blocks);
  module.def("pack_blocks", pack_blocks);
  module.def("project_to_monarch", project_to_monarch);
}

}  // namespace structjit::python
