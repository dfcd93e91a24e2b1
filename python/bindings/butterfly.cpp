#include <structjit/butterfly.hpp>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"

namespace structjit::python {
namespace {

void multiply(const Stream& stream, const Input& twiddle, const Input& x, const Input* bias,
              const Output& y, bool increasing_stride, bool base4) {
  detail::butterfly_multiply(stream, {increasing_stride, base4}, twiddle, x, y, bias);
}

void multiply_backward(const Stream& stream, const Input& grad_y, const Input& twiddle,
                       const Input& x, const Output* grad_twiddle, const Output* grad_x,
                       const Output* grad_bias, bool increasing_stride, bool base4) {
  detail::butterfly_multiply_backward(stream, {increasing_stride, base4}, grad_y, twiddle, x,
                                      grad_x, grad_twiddle, grad_bias);
}

void hadamard(const Stream& stream, const Input& x, const Output& y, double scale) {
  detail::hadamard_transform(stream, scale, x, y);
}

void diagonal(const Stream& stream, const Input& subdiag, const Input& v, const Output& y,
              std::int64_t shift_subdiag, std::int64_t shift_v) {
  detail::diag_mult(stream, {shift_subdiag, shift_v}, subdiag, v, y);
}

void diagonal_backward(const Stream& stream, const Input& grad_y, const Input& subdiag,
                       const Input& v, const Output* grad_subdiag, const Output* grad_v,
                       std::int64_t shift_subdiag, std::int64_t shift_v) {
  detail::diag_mult_backward(stream, {shift_subdiag, shift_v}, grad_y, subdiag, v, grad_subdiag,
                             grad_v);
}

}  // namespace

void bind_butterfly(nb::module_& module) {
  define_call(module, "butterfly_multiply", multiply);
  define_call(module, "butterfly_multiply_backward", multiply_backward);
  define_call(module, "hadamard_transform", hadamard);
  define_call(module, "diag_mult", diagonal);
  define_call(module, "diag_mult_backward", diagonal_backward);
}

}  // namespace structjit::python
