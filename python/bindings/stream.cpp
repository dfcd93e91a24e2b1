// A Stream that borrows a framework's CUDA stream and its allocator.

#include <bit>
#include <unordered_map>
#include <utility>

#include <structjit/stream.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

/// Returns an array of so many float32 elements, or None if there is no room.
using Allocate = nb::typed<nb::callable, nb::object(std::size_t)>;

/// Scratch memory is an array, which goes back to its framework when it is dropped.
class ArrayAllocator final : public Allocator {
 public:
  explicit ArrayAllocator(Allocate allocate) : allocate_(std::move(allocate)) {}

  void* allocate(std::size_t bytes, const Stream& /*stream*/) override {
    const nb::gil_scoped_acquire acquired;
    const nb::object array = allocate_((bytes + sizeof(float) - 1) / sizeof(float));
    if (array.is_none()) return nullptr;
    void* data = BorrowedArray(array).view().data();
    in_use_.emplace(data, array);
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, const Stream& /*stream*/) noexcept override {
    const nb::gil_scoped_acquire acquired;
    // Freeing an array may let another thread in, so it leaves the table first.
    const auto freed = in_use_.extract(data);
  }

 private:
  Allocate allocate_;
  std::unordered_map<void*, nb::object> in_use_;  // The GIL guards it.
};

Stream borrow_stream(int gpu, std::uintptr_t handle, const Settings& settings, Allocate allocate) {
  auto allocator = std::make_shared<ArrayAllocator>(std::move(allocate));
  const nb::gil_scoped_release released;  // The first stream starts the driver.
  return Stream(gpu < 0 ? Device::cpu() : Device::cuda(gpu), std::bit_cast<void*>(handle))
      .with_settings(settings)
      .with_allocator(allocator);
}

}  // namespace

void bind_stream(nb::module_& module) {
  const nb::class_<Stream> opaque(module, "Stream");
  module.def("borrow_stream", borrow_stream, nb::arg("gpu"), nb::arg("handle"), nb::arg("settings"),
             nb::arg("allocate"), "A negative `gpu` stands for the CPU.");
}

}  // namespace structjit::python
