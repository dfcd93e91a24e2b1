#pragma once

#include <nanobind/nanobind.h>

namespace structjit::python {

void bind_readers(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_sparse_formats(nanobind::module_& module);
void bind_stream(nanobind::module_& module);

// One for each family.
void bind_attention(nanobind::module_& module);
void bind_block_sparse(nanobind::module_& module);
void bind_butterfly(nanobind::module_& module);
void bind_ldr(nanobind::module_& module);
void bind_learned(nanobind::module_& module);
void bind_fft(nanobind::module_& module);
void bind_monarch(nanobind::module_& module);
void bind_scan(nanobind::module_& module);

}  // namespace structjit::python
