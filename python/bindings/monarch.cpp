#include <structjit/monarch.hpp>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {

void bind_monarch(nb::module_& module) {
  define_call(module, "blockdiag_multiply", detail::blockdiag_multiply);
  define_call(module, "blockdiag_multiply_backward", detail::blockdiag_multiply_backward);
  define_call(module, "project_to_monarch", detail::project_to_monarch);
}

}  // namespace structjit::python
