#pragma once

#include <nanobind/nanobind.h>

namespace structjit::python {

void bind_admission(nanobind::module_& module);
void bind_host_functions(nanobind::module_& module);
void bind_learned(nanobind::module_& module);
void bind_operations(nanobind::module_& module);
void bind_pattern_reader(nanobind::module_& module);
void bind_readers(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_sparse_formats(nanobind::module_& module);
void bind_stream(nanobind::module_& module);

}  // namespace structjit::python
