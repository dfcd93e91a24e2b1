// structjit._native: the library's C entry, and its host functions. The package in ../structjit is
// the public face.

#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

using namespace structjit::python;

NB_MODULE(_native, module) {
  // The package keeps its streams until the process ends.
  nanobind::set_leak_warnings(false);
  WithoutGil::register_hooks();
  for (const auto bind : {bind_readers, bind_runtime, bind_stream, bind_eager, bind_pattern_reader,
                          bind_operations, bind_host_functions, bind_learned, bind_sparse_formats})
    bind(module);
}
