// Which of PyTorch's tensors a call may read where they lie. It asks through their Python
// attributes, so that one build serves every version.

#include <utility>

#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

namespace nb = nanobind;

bool is_true(PyObject* answer) {
  const nb::object owned = nb::steal(answer);
  const int truth = answer == nullptr ? -1 : PyObject_IsTrue(answer);
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

class Admission {
 public:
  Admission(nb::tuple plain_types, nb::callable check_storage)
      : plain_types_(std::move(plain_types)), check_storage_(std::move(check_storage)) {}

  /// Returns None unless the tensors are all plain, and then whether any requires a gradient.
  /// `arrays` has the position and the name of each, and whether it may be None.
  [[nodiscard]] nb::object admit(const nb::tuple& inputs, const nb::tuple& arrays) const {
    bool requires_grad = false;
    for (const nb::handle entry : arrays) {
      const auto array = nb::borrow<nb::tuple>(entry);
      const nb::object tensor = inputs[nb::cast<std::size_t>(array[0])];
      if (tensor.is_none() && array[2].is(Py_True)) continue;
      const auto ask = [&](nb::handle method) {
        return is_true(PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr()));
      };
      if (!is_plain(tensor.type()) || ask(is_neg_) || ask(is_conj_)) return nb::none();
      requires_grad =
          requires_grad || is_true(PyObject_GetAttr(tensor.ptr(), requires_grad_.ptr()));
      // The library refuses a freed tensor's null pointer, but cannot tell one with an offset.
      if (ask(storage_offset_)) check_storage_(array[1], tensor);
    }
    return nb::bool_(requires_grad);
  }

 private:
  [[nodiscard]] bool is_plain(nb::handle type) const {
    return PySequence_Contains(plain_types_.ptr(), type.ptr()) == 1;
  }

  static nb::object name(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

  nb::tuple plain_types_;
  nb::callable check_storage_;
  nb::object is_neg_ = name("is_neg");
  nb::object is_conj_ = name("is_conj");
  nb::object requires_grad_ = name("requires_grad");
  nb::object storage_offset_ = name("storage_offset");
};

}  // namespace

void bind_admission(nb::module_& module) {
  nb::class_<Admission>(module, "Admission")
      .def(nb::init<nb::tuple, nb::callable>())
      .def("admit", &Admission::admit);
}

}  // namespace structjit::python
