#include "python/bindings/result_layouts.hpp"

namespace structjit::python {
namespace {

/// A length or a scale that differs in every call must not fill the memory.
constexpr std::size_t kMostSignatures = 4096;

/// `layout` is None, or a shape, strides and a type.
nb::object empty(nb::handle empty_strided, nb::handle layout) {
  if (layout.is_none()) return nb::none();
  PyObject* tensor = PyObject_Call(empty_strided.ptr(), layout.ptr(), nullptr);
  if (tensor == nullptr) throw nb::python_error();
  return nb::steal(tensor);
}

}  // namespace

void ResultLayouts::Signature::add(const TensorView<void>* input) {
  if (input == nullptr) {
    numbers_.push_back(-1);
    return;
  }
  const Device device = input->device();
  numbers_.insert(numbers_.end(), {input->shape().size(), static_cast<int>(input->dtype()),
                                   static_cast<int>(device.kind), device.index});
  for (const Dims* dims : {&input->shape(), &input->strides()})
    numbers_.insert(numbers_.end(), dims->begin(), dims->end());
}

nb::object ResultLayouts::Signature::with(const nb::dict& options) const {
  nb::object key = nb::steal(PyTuple_New(1 + 2 * PyDict_Size(options.ptr())));
  if (!key.is_valid()) throw nb::python_error();
  Py_ssize_t count = 0;
  const auto append = [&](nb::object part) {
    PyTuple_SetItem(key.ptr(), count++, part.release().ptr());
  };
  append(nb::bytes(numbers_.data(), numbers_.size() * sizeof(std::int64_t)));
  for (const auto [name, value] : options) {
    append(nb::borrow(name));
    append(nb::isinstance<nb::list>(value) ? nb::tuple(value) : nb::borrow(value));
  }
  return key;
}

nb::object ResultLayouts::allocate(const Signature& signature, Device device, nb::handle framework,
                                   nb::handle operation, const nb::tuple& inputs,
                                   const nb::dict& options) {
  const nb::object key = signature.with(options);
  const nb::object layouts = nb::borrow(PyDict_GetItemWithError(known_.ptr(), key.ptr()));
  if (!layouts.is_valid()) {
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    const nb::tuple first(framework.attr("first_results")(operation, inputs, options));
    if (known_.size() >= kMostSignatures) known_.clear();
    if (!first[1].is_none()) known_[key] = first[1];
    return first[0];
  }
  static const nb::handle kOnCpu = PyUnicode_InternFromString("empty_on_cpu");
  static const nb::handle kOnGpu = PyUnicode_InternFromString("empty_on_gpu");
  const nb::object empty_strided = framework.attr(device == Device::cpu() ? kOnCpu : kOnGpu);
  if (!nb::isinstance<nb::list>(layouts)) return empty(empty_strided, layouts);
  nb::list results;
  for (const nb::handle layout : nb::borrow<nb::list>(layouts))
    results.append(empty(empty_strided, layout));
  return nb::tuple(results);
}

}  // namespace structjit::python
