#pragma once

#include <nanobind/nanobind.h>

// Python's C API where nanobind's own calls would cost too much.
namespace structjit::python {

inline nanobind::object owned(PyObject* result) {
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

inline nanobind::object interned(const char* text) {
  return owned(PyUnicode_InternFromString(text));
}

inline nanobind::object ask(nanobind::handle object, nanobind::handle method) {
  return owned(PyObject_CallMethodObjArgs(object.ptr(), method.ptr(), nullptr));
}

}  // namespace structjit::python
