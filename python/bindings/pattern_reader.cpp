// Whether a sparse layer's buffers still hold what was last read from them, which every call asks.
// python/structjit/_block_sparse/coordinates.py makes the readings, and says why this suffices.

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "python/bindings/objects.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

namespace nb = nanobind;

class PatternReader {
 public:
  /// `look` takes a tensor and its view, and makes or confirms a reading by a look at the values.
  PatternReader(nb::callable is_cow, nb::callable look)
      : is_cow_(std::move(is_cow)), look_(std::move(look)) {}

  [[nodiscard]] nb::object read(nb::handle tensor) const {
    if (tensor.is_none()) return nb::none();
    const nb::object storage = ask(tensor, untyped_storage_);
    const nb::tuple view = nb::make_tuple(ask(tensor, storage_offset_), tensor.attr(shape_),
                                          ask(tensor, stride_), tensor.attr(dtype_));
    const nb::object readings = nb::getattr(storage, readings_, nb::none());
    if (nb::isinstance<nb::dict>(readings)) {
      nb::object known = nb::borrow(PyDict_GetItem(readings.ptr(), view.ptr()));
      if (known.is_valid() && is_current(known, tensor, storage)) return known;
    }
    return look_(tensor, view);
  }

 private:
  [[nodiscard]] bool is_current(nb::handle known, nb::handle tensor, nb::handle storage) const {
    if (known.attr(is_fresh_).is(Py_True)) return is_cow_(tensor).is(Py_True);
    const nb::object memory = known.attr(memory_);
    if (memory.is_none() ||
        nb::cast<std::size_t>(ask(storage, nbytes_)) < nb::cast<std::size_t>(known.attr(end_)))
      return false;
    const auto bytes = nb::cast<nb::bytes>(memory);
    const auto* data = std::bit_cast<const void*>(nb::cast<std::uintptr_t>(ask(tensor, data_ptr_)));
    return bytes.size() == 0 || std::memcmp(data, bytes.data(), bytes.size()) == 0;
  }

  nb::callable is_cow_;
  nb::callable look_;
  nb::object untyped_storage_ = interned("untyped_storage");
  nb::object storage_offset_ = interned("storage_offset");
  nb::object shape_ = interned("shape");
  nb::object stride_ = interned("stride");
  nb::object dtype_ = interned("dtype");
  nb::object data_ptr_ = interned("data_ptr");
  nb::object nbytes_ = interned("nbytes");
  nb::object readings_ = interned("_structjit");
  nb::object is_fresh_ = interned("is_fresh");
  nb::object memory_ = interned("memory");
  nb::object end_ = interned("end");
};

}  // namespace

void bind_pattern_reader(nb::module_& module) {
  nb::class_<PatternReader>(module, "PatternReader")
      .def(nb::init<nb::callable, nb::callable>())
      .def("read", &PatternReader::read, nb::arg("tensor").none());
}

}  // namespace structjit::python
