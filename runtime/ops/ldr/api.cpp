#include <structjit/ldr.hpp>

#include "runtime/ops/ldr/call.hpp"
#include "runtime/ops/ldr/matrix.hpp"

namespace structjit::detail {
namespace {

using namespace ops::ldr;

constexpr BandNames kNames{"subdiag", "diag", "superdiag", "top_right", "bottom_left"};
constexpr BandNames kNamesInA{"a.subdiag", "a.diag", "a.superdiag", "a.top_right", "a.bottom_left"};
constexpr BandNames kNamesInB{"b.subdiag", "b.diag", "b.superdiag", "b.top_right", "b.bottom_left"};
constexpr BandNames kGradientsInA{"gradients.a.subdiag", "gradients.a.diag",
                                  "gradients.a.superdiag", "gradients.a.top_right",
                                  "gradients.a.bottom_left"};
constexpr BandNames kGradientsInB{"gradients.b.subdiag", "gradients.b.diag",
                                  "gradients.b.superdiag", "gradients.b.top_right",
                                  "gradients.b.bottom_left"};

Role input_role(bool transposed) { return transposed ? Role::rows : Role::lags; }
Role output_role(bool transposed) { return input_role(!transposed); }

Matrix checked(Call& call, const LdrMatrix<void>& matrix) {
  return {call.vectors("g", matrix.g), call.vectors("h", matrix.h),
          call.displacement(kNamesInA, matrix.a), call.displacement(kNamesInB, matrix.b)};
}

}  // namespace

void krylov_multiply(const Stream& stream, bool transposed, const Displacement<void>& a,
                     const Input& v, const Input& x, const Output& y) {
  Call call(stream.device(), transposed ? "u" : "w", x, input_role(transposed));
  KrylovForm form{call.displacement(kNames, a), {}, call.vectors("v", v), {}};
  (transposed ? form.u : form.w) = call.x();
  Derivatives out;
  (transposed ? out.w : out.u) = call.output("y", y, output_role(transposed));
  call.execute(stream, [&](const Workspace& space) { differentiate(space, out, form); });
}

void krylov_multiply_backward(const Stream& stream, bool transposed, const Input& grad_y,
                              const Displacement<void>& a, const Input& v, const Input& x,
                              const KrylovGradients<void>& gradients) {
  Call call(stream.device(), transposed ? "u" : "w", x, input_role(transposed));
  KrylovForm form{call.displacement(kNames, a), {}, call.vectors("v", v), {}};
  (transposed ? form.u : form.w) = call.x();
  (transposed ? form.w : form.u) = call.input("grad_y", grad_y, output_role(transposed));
  Derivatives out{.v = call.output("gradients.v", gradients.v, Role::vectors),
                  .bands = call.outputs(kGradientsInA, gradients.a, form.a)};
  (transposed ? out.u : out.w) =
      call.output("gradients.input", gradients.input, input_role(transposed));
  call.execute(stream, [&](const Workspace& space) { differentiate(space, out, form); });
}

void ldr_multiply(const Stream& stream, const LdrMatrix<void>& matrix, const Input& x,
                  const Output& y, const Input* bias) {
  Call call(stream.device(), "x", x, Role::rows);
  const Matrix factors = checked(call, matrix);
  const MaybeArray addend = call.input("bias", bias, Role::line);
  const Array result = call.output("y", y, Role::rows);
  call.execute(stream, [&](const Workspace& space) {
    const Array product = multiply(space, factors, call.x());
    assign(space, result,
           {.a = matrix.reversed ? product.flipped(kPosition) : product, .addend = addend});
  });
}

void ldr_multiply_backward(const Stream& stream, const Input& grad_y, const LdrMatrix<void>& matrix,
                           const Input& x, const LdrGradients<void>& gradients) {
  Call call(stream.device(), "x", x, Role::rows);
  const Matrix factors = checked(call, matrix);
  const Array incoming = call.input("grad_y", grad_y, Role::rows);
  const MaybeArray of_bias = call.output("gradients.bias", gradients.bias, Role::line);
  const MatrixGradients out{.x = call.output("gradients.x", gradients.x, Role::rows),
                            .g = call.output("gradients.g", gradients.g, Role::vectors),
                            .h = call.output("gradients.h", gradients.h, Role::vectors),
                            .a = call.outputs(kGradientsInA, gradients.a, factors.a),
                            .b = call.outputs(kGradientsInB, gradients.b, factors.b)};
  call.execute(stream, [&](const Workspace& space) {
    if (of_bias) assign(space, *of_bias, {incoming});
    multiply_backward(space, out, factors, call.x(),
                      matrix.reversed ? incoming.flipped(kPosition) : incoming);
  });
}

}  // namespace structjit::detail
