#include "runtime/ops/ldr/krylov.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace structjit::ops::ldr {
namespace {

/// A^k moves v[j] to position j + k. Past the end, that meets u again, times the corner.
void by_convolution(const Workspace& space, const Derivatives& out, const KrylovForm& form) {
  const std::int64_t n = form.v.length();
  const std::int64_t points = ceil_power_of_two(2 * n);
  const double corner = *form.a.shift;
  if (corner == 0) {
    differentiate(space, {out.u, out.v, out.w}, {form.u, form.v, form.w}, points);
    return;
  }

  const auto twice_as_long = [&](const Array& u) {
    return space.array(u.shape_with(kPosition, 2 * n - 1));
  };
  MaybeArray repeated;
  if (out.v || out.w) {
    repeated = twice_as_long(*form.u);
    assign(space, repeated->positions(0, n), {form.u});
    assign(space, repeated->positions(n, n - 1),
           {.a = form.u->positions(0, n - 1), .scale = corner});
  }
  const MaybeArray unfolded = out.u ? MaybeArray(twice_as_long(*out.u)) : std::nullopt;
  differentiate(space, {unfolded, out.v, out.w}, {repeated, form.v, form.w}, points);
  if (!out.u) return;
  assign(space, out.u->positions(0, n - 1),
         {.a = unfolded->positions(n, n - 1),
          .addend = unfolded->positions(0, n - 1),
          .scale = corner});
  assign(space, out.u->positions(n - 1, 1), {unfolded->positions(n - 1, 1)});
}

/// For a diagonal alone, whose table of powers serves all the vectors.
void by_powers(const Workspace& space, const Derivatives& out, const KrylovForm& form) {
  const std::int64_t n = form.v.length();
  const Array powers = space.array({n, 1, 1, n});
  const MaybeArray slopes = out.bands[kDiag] ? space.like(powers) : std::nullopt;
  auto* live = static_cast<int*>(space.array({1, 1, 1, 1}, DType::i32).data);
  const kernels::ldr::PowersArguments step{n, form.a.bands[kDiag]->strided(), powers.data,
                                           slopes ? slopes->data : nullptr, live};
  run(space, Step::powers, powers.dtype, &step);

  // Each w[b, i] holds the coefficients of a polynomial, which is taken at every diagonal entry.
  const MaybeArray values = space.like(form.w);
  if (out.u || out.v) matmul(space, *values, *form.w, powers, {.rows = live});
  if (out.u) assign(space, *out.u, {values, form.v});
  if (out.v) assign(space, *out.v, {values, form.u});
  if (!out.w && !slopes) return;

  const Array weights =
      evaluate(space, form.u->shape_with(kRank, form.v.shape[kRank]), {form.u, form.v});
  if (out.w) matmul(space, *out.w, weights, powers.transposed(), {.columns = live});
  if (slopes) {
    matmul(space, *values, *form.w, *slopes, {.rows = live});
    assign(space, *out.bands[kDiag], {values, weights});
  }
}

}  // namespace

OperatorKind Operator::kind() const {
  if (shift) return OperatorKind::shift;
  if (std::ranges::count_if(bands, &MaybeArray::has_value) != 1) return OperatorKind::bands;
  return bands[kSubdiag] ? OperatorKind::subdiagonal
         : bands[kDiag]  ? OperatorKind::diagonal
                         : OperatorKind::bands;
}

void differentiate(const Workspace& space, const Derivatives& out, const KrylovForm& form) {
  const auto each_output = [&](const auto& visit) {
    for (const MaybeArray& array : {out.u, out.v, out.w})
      if (array) visit(*array);
    for (const MaybeArray& array : out.bands)
      if (array) visit(*array);
  };
  std::int64_t wanted = 0;
  each_output([&](const Array& array) { wanted += array.elements(); });
  if (wanted == 0) return;

  const Launcher::Scope scope(space.launcher);
  if (form.v.elements() == 0 || (form.u ? *form.u : *form.w).elements() == 0) {
    each_output([&](const Array& array) { fill(space, array, 0); });
    return;
  }
  constexpr std::array kMethods{by_convolution, by_halving, by_powers, by_table};
  kMethods.at(static_cast<std::size_t>(form.a.kind()))(space, out, form);
}

}  // namespace structjit::ops::ldr
