#pragma once

#include <nanobind/nanobind.h>

#include <structjit/stream.hpp>

namespace structjit::python {

void bind_eager(nanobind::module_& module);
void bind_host_functions(nanobind::module_& module);
void bind_learned(nanobind::module_& module);
void bind_operations(nanobind::module_& module);
void bind_pattern_reader(nanobind::module_& module);
void bind_readers(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_sparse_formats(nanobind::module_& module);
void bind_stream(nanobind::module_& module);

/// Calls a Function on PyTorch's tensors, and returns the outputs. ResultLayouts has the rest.
nanobind::object allocate_and_call(nanobind::handle function, const Stream& stream,
                                   nanobind::handle framework, nanobind::handle operation,
                                   const nanobind::tuple& inputs, const nanobind::dict& options);

}  // namespace structjit::python
