// A Stream that borrows a framework's CUDA stream and its allocator.

#include <atomic>
#include <bit>
#include <unordered_map>
#include <utility>

#include <structjit/stream.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

/// Returns so many float32 elements, as an array or an address, or None if there is no room.
using Allocate = nb::typed<nb::callable, nb::object(std::size_t)>;
using Release = nb::typed<nb::callable, void(std::uintptr_t)>;
using CountCached = nb::typed<nb::callable, std::size_t()>;

/// Scratch memory is an array, which goes back to its framework when it is dropped, or else an
/// address, which goes to `release`.
class ArrayAllocator final : public Allocator {
 public:
  ArrayAllocator(Allocate allocate, Release release, CountCached count_cached)
      : allocate_(std::move(allocate)),
        release_(std::move(release)),
        count_cached_(std::move(count_cached)) {}

  /// PyTorch gives each graph a pool, and CuPy's arrays are retained in it.
  [[nodiscard]] bool serves_graphs() const override { return true; }

  std::size_t cached_bytes(const Stream& /*stream*/) override {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<std::size_t>(count_cached_());
  }

  void* allocate(std::size_t bytes, const Stream& /*stream*/) override {
    const nb::gil_scoped_acquire acquired;
    const nb::object array = allocate_((bytes + sizeof(float) - 1) / sizeof(float));
    if (array.is_none()) return nullptr;
    if (nb::isinstance<nb::int_>(array))
      return std::bit_cast<void*>(nb::cast<std::uintptr_t>(array));
    void* data = BorrowedArray(array).view().data();
    in_use_.emplace(data, array);
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, const Stream& /*stream*/) noexcept override {
    const nb::gil_scoped_acquire acquired;
    // Freeing an array may let another thread in, so it leaves the table first.
    const auto freed = in_use_.extract(data);
    if (!freed.empty()) return;
    const nb::object address = nb::steal(PyLong_FromVoidPtr(data));
    if (!address.is_valid() ||
        !nb::steal(PyObject_CallFunctionObjArgs(release_.ptr(), address.ptr(), nullptr)).is_valid())
      PyErr_WriteUnraisable(release_.ptr());
  }

 private:
  Allocate allocate_;
  Release release_;
  CountCached count_cached_;
  std::unordered_map<void*, nb::object> in_use_;  // The GIL guards it.
};

Stream borrow_stream(int gpu, std::uintptr_t handle, const Settings& settings, Allocate allocate,
                     Release release, CountCached count_cached) {
  auto allocator = std::make_shared<ArrayAllocator>(std::move(allocate), std::move(release),
                                                    std::move(count_cached));
  const WithoutGil released;  // The first stream starts the driver.
  return Stream(gpu < 0 ? Device::cpu() : Device::cuda(gpu), std::bit_cast<void*>(handle))
      .with_settings(settings)
      .with_allocator(allocator);
}

/// The objects that graphs have let go of. That happens on a thread of the driver's, which must not
/// wait for the GIL, so Python's main thread is asked to drop them.
class Released {
 public:
  static void add(void* object) {
    if (WithoutGil::is_exiting()) return;
    auto* own = new Released{static_cast<PyObject*>(object), latest_.load()};
    while (!latest_.compare_exchange_weak(own->earlier, own)) continue;
    // If the queue is full, a call that is in it drops this one too.
    Py_AddPendingCall(drop_all, nullptr);
  }

  PyObject* object;
  Released* earlier;

 private:
  static int drop_all(void* /*unused*/) {
    for (std::unique_ptr<Released> own(latest_.exchange(nullptr)); own; own.reset(own->earlier))
      Py_DECREF(own->object);
    return 0;
  }

  static inline std::atomic<Released*> latest_{nullptr};
};

void retain_in_graph(const Stream& stream, nb::object object) {
  detail::retain_in_graph(stream, std::shared_ptr<void>(object.release().ptr(), Released::add));
}

}  // namespace

void bind_stream(nb::module_& module) {
  const nb::class_<Stream> opaque(module, "Stream");
  module.def("borrow_stream", borrow_stream, nb::arg("gpu"), nb::arg("handle"), nb::arg("settings"),
             nb::arg("allocate"), nb::arg("release"), nb::arg("count_cached"),
             "A negative `gpu` stands for the CPU.");
  module.def("retain_in_graph", retain_in_graph,
             "Keeps an object for as long as the CUDA graph that the stream is capturing.");
}

}  // namespace structjit::python
