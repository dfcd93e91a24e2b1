#include <structjit/scan.hpp>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

void forward(const Stream& stream, const Input& x, const Input& c, const Input* initial,
             const Output& y, const Output* final_state, bool reverse, int axis,
             bool log_coefficients) {
  detail::linear_recurrence(stream, {reverse, axis, log_coefficients}, x, c, y, initial,
                            final_state);
}

void backward(const Stream& stream, const Input& grad_y, const Input& c, const Input* y,
              const Input* initial, const Input* grad_final, const Output& grad_x,
              const Output* grad_c, const Output* grad_initial, bool reverse, int axis,
              bool log_coefficients) {
  detail::linear_recurrence_backward(stream, {reverse, axis, log_coefficients}, grad_y, c, y,
                                     grad_x, grad_c, initial, grad_final, grad_initial);
}

/// The benchmark's yardstick for a Python call: C++ calls with no Python between them.
void repeat(const Stream& stream, const Input& x, const Input& c, const Output& y, int calls) {
  for (int call = 0; call < calls; ++call) {
    forward(stream, x, c, nullptr, y, nullptr, false, -1, false);
  }
}

}  // namespace

void bind_scan(nb::module_& module) {
  define_call(module, "linear_recurrence", forward);
  define_call(module, "linear_recurrence_backward", backward);
  define_call(module, "repeat_linear_recurrence", repeat);
}

}  // namespace structjit::python
