#include <structjit/ldr.hpp>

#include <algorithm>

#include "runtime/ops/ldr/call.hpp"

namespace structjit::detail {
namespace {

using namespace ldr;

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

bool any(const BandArrays& bands) { return std::ranges::any_of(bands, &MaybeArray::has_value); }

/// An LdrMatrix that has been checked.
struct Factors {
  Factors(Call& call, const LdrMatrix<void>& matrix)
      : g(call.vectors("g", matrix.g)),
        h(call.vectors("h", matrix.h)),
        a(call.displacement(kNamesInA, matrix.a)),
        b(call.displacement(kNamesInB, matrix.b)) {}

  /// Room for what lies between the two factors.
  Array middle(Call& call) const {
    return call.space().array(call.x().shape_with(kRank, g.shape[kRank]));
  }

  Array first_product(Call& call) const {
    const Array w = middle(call);
    differentiate(call.space(), Derivatives{.w = w}, {b, call.x(), h, {}});
    return w;
  }

  Array g;
  Array h;
  Operator a;
  Operator b;
};

}  // namespace

void krylov_multiply(const Stream& stream, bool transposed, const Displacement<void>& a,
                     const Input& v, const Input& x, const Output& y) {
  Call call(stream, transposed ? "u" : "w", x, input_role(transposed));
  KrylovForm form{call.displacement(kNames, a), {}, call.vectors("v", v), {}};
  (transposed ? form.u : form.w) = call.x();
  const std::optional<Output> result = y;
  Derivatives out;
  (transposed ? out.w : out.u) = call.output("y", result, output_role(transposed));
  differentiate(call.space(), out, form);
  call.finish();
}

void krylov_multiply_backward(const Stream& stream, bool transposed, const Input& grad_y,
                              const Displacement<void>& a, const Input& v, const Input& x,
                              const KrylovGradients<void>& gradients) {
  Call call(stream, transposed ? "u" : "w", x, input_role(transposed));
  KrylovForm form{call.displacement(kNames, a), {}, call.vectors("v", v), {}};
  (transposed ? form.u : form.w) = call.x();
  (transposed ? form.w : form.u) = call.input("grad_y", grad_y, output_role(transposed));
  Derivatives out{.v = call.output("gradients.v", gradients.v, Role::vectors),
                  .bands = call.outputs(kGradientsInA, gradients.a, form.a)};
  (transposed ? out.u : out.w) =
      call.output("gradients.input", gradients.input, input_role(transposed));
  differentiate(call.space(), out, form);
  call.finish();
}

void ldr_multiply(const Stream& stream, const LdrMatrix<void>& matrix, const Input& x,
                  const Output& y, const Input* bias) {
  Call call(stream, "x", x, Role::rows);
  const Factors factors(call, matrix);
  const MaybeArray addend = call.input("bias", bias, Role::line);
  const Array result = call.last_output("y", y, Role::rows);

  const Array product = call.space().array(result.shape);
  differentiate(call.space(), Derivatives{.u = product},
                {factors.a, {}, factors.g, factors.first_product(call)});
  assign(call.space(), result,
         {.a = matrix.reversed ? product.flipped(kPosition) : product, .addend = addend});
}

void ldr_multiply_backward(const Stream& stream, const Input& grad_y, const LdrMatrix<void>& matrix,
                           const Input& x, const LdrGradients<void>& gradients) {
  Call call(stream, "x", x, Role::rows);
  const Factors factors(call, matrix);
  const Array incoming = call.input("grad_y", grad_y, Role::rows);
  const MaybeArray of_bias = call.output("gradients.bias", gradients.bias, Role::line);
  Derivatives second{.v = call.output("gradients.g", gradients.g, Role::vectors),
                     .bands = call.outputs(kGradientsInA, gradients.a, factors.a)};
  const Derivatives first{.u = call.output("gradients.x", gradients.x, Role::rows),
                          .v = call.output("gradients.h", gradients.h, Role::vectors),
                          .bands = call.outputs(kGradientsInB, gradients.b, factors.b)};

  if (of_bias) assign(call.space(), *of_bias, {incoming});
  KrylovForm form{
      factors.a, matrix.reversed ? incoming.flipped(kPosition) : incoming, factors.g, {}};
  if (second.v || any(second.bands)) form.w = factors.first_product(call);
  if (first.u || first.v || any(first.bands)) second.w = factors.middle(call);
  differentiate(call.space(), second, form);
  differentiate(call.space(), first, {factors.b, call.x(), factors.h, second.w});
  call.finish();
}

}  // namespace structjit::detail
