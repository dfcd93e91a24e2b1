#include <limits>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_diag_mult(const Stream& stream, DType dtype, const Dims& shape, bool one_row,
                     DiagMultOptions shifts, Placement placement = Placement::dense) {
  INFO(concat(dtype, " ", shape));
  const std::int64_t n = shape[shape.size() - 1];
  const auto tensor = [&](bool as_subdiag) {
    return TestTensor(stream, dtype, as_subdiag && one_row ? Dims{n} : shape, placement);
  };
  std::array inputs{tensor(true), tensor(false), tensor(false)};
  const std::array outputs{tensor(false), tensor(true), tensor(false)};
  auto& [subdiag, v, grad_y] = inputs;
  const auto& [y, grad_subdiag, grad_v] = outputs;
  std::mt19937_64 random(4);
  const Values d = subdiag.write(random_values(subdiag.size(), random));
  const Values u = v.write(random_values(v.size(), random));
  const Values g = grad_y.write(random_values(grad_y.size(), random));

  std::array expected{Values(u.size()), Values(d.size()), Values(u.size())};
  for (std::int64_t i = 0; i < std::ssize(u); ++i) {
    const auto shifted = [&](std::int64_t shift) { return i / n * n + (i + shift % n + n) % n; };
    const std::int64_t in_d = shifted(shifts.shift_subdiag) % std::ssize(d);
    const std::int64_t in_u = shifted(shifts.shift_v);
    expected[0][i] = d[in_d] * u[in_u];
    expected[1][in_d] += std::conj(u[in_u]) * g[i];
    expected[2][in_u] += std::conj(d[in_d]) * g[i];
  }
  detail::call(stream, "diag_mult",
               {{"subdiag", subdiag.input()},
                {"v", v.input()},
                {"y", y.view()},
                {"shift_subdiag", shifts.shift_subdiag},
                {"shift_v", shifts.shift_v}});
  detail::call(stream, "diag_mult_backward",
               {{"subdiag", subdiag.input()},
                {"v", v.input()},
                {"grad_y", grad_y.input()},
                {"grad_subdiag", grad_subdiag.view()},
                {"grad_v", grad_v.view()},
                {"shift_subdiag", shifts.shift_subdiag},
                {"shift_v", shifts.shift_v}});
  for (std::size_t i = 0; i < outputs.size(); ++i)
    CHECK(error_of(outputs[i].read(), expected[i]) <= tolerance_of(dtype));
}

}  // namespace

DEVICE_TEST("diag_mult: every type, with both gradients") {
  for (const DType dtype :
       {DType::f32, DType::f64, DType::f16, DType::bf16, DType::c64, DType::c128}) {
    for (const bool one_row : {true, false})
      check_diag_mult(stream, dtype, {3, 70, 37}, one_row, {5, -2});
  }
}

DEVICE_TEST("diag_mult: extreme shifts, sizes and placements") {
  using Limits = std::numeric_limits<std::int64_t>;
  check_diag_mult(stream, DType::f32, {5000}, true, {Limits::min(), Limits::max()});
  for (const Dims& shape : {Dims{1}, Dims{9, 1}, Dims{1, 9}, Dims{0, 4}, Dims{4, 0}}) {
    check_diag_mult(stream, DType::f32, shape, true, {-1, 1});
  }
  for (const Placement placement : {Placement::padded, Placement::transposed, Placement::flipped}) {
    check_diag_mult(stream, DType::f32, {40, 33}, true, {0, 40}, placement);
  }
}
