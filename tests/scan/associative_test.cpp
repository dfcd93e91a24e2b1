// The scan with a user's operator, against plain loops in float64.

#include <cmath>

#include "runtime/engine/stream_state.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// Scans the middle axis of [rows, length, channels].
struct Case {
  int64_t rows;
  int64_t length;
  int64_t channels = 1;
  bool reverse = false;
  DType dtype = DType::f32;
  Placement placement = Placement::dense;

  [[nodiscard]] TestTensor tensor(const Stream& stream) const {
    return {stream, dtype, {rows, length, channels}, placement};
  }
  [[nodiscard]] AssociativeScanOptions options() const { return {.axis = 1, .reverse = reverse}; }

  /// Calls `visit` with the positions of each sequence, in the order of the scan.
  template <class Visit>
  void for_each_sequence(const Visit& visit) const {
    std::vector<std::size_t> at(length);
    for (int64_t sequence = 0; sequence < rows * channels; ++sequence) {
      for (int64_t t = 0; t < length; ++t) {
        const int64_t time = reverse ? length - 1 - t : t;
        at[t] = (sequence / channels * length + time) * channels + sequence % channels;
      }
      visit(at);
    }
  }
};

Values fill(TestTensor& tensor, double low, double high, int seed) {
  std::mt19937_64 random(seed);
  Values values(tensor.size());
  for (Exact& value : values) value = std::uniform_real_distribution(low, high)(random);
  return tensor.write(values);
}

void check_close(const TestTensor& tensor, const Values& expected) {
  CHECK(error_of(tensor.read(), expected) <= tolerance_of(tensor.view().dtype()));
}

/// The two results, and the gradients of c, x and the shift `k`.
std::array<Values, 5> affine_reference(const Case& own, const Values& cs, const Values& xs,
                                       const Values& gs, Exact k) {
  std::array<Values, 5> expected;
  expected.fill(Values(xs.size()));
  expected.back() = Values(1);
  own.for_each_sequence([&](const std::vector<std::size_t>& at) {
    auto& [products, ys, grad_c, grad_x, grad_k] = expected;
    for (std::size_t t = 0; t < at.size(); ++t) {
      products[at[t]] = t == 0 ? cs[at[t]] : products[at[t - 1]] * cs[at[t]];
      ys[at[t]] = xs[at[t]] + (t == 0 ? 0 : (ys[at[t - 1]] + k) * cs[at[t]]);
    }
    // Both results have the gradient `gs`, so they have one adjoint.
    Exact adjoint = 0;
    for (std::size_t t = at.size(); t-- > 0;) {
      grad_x[at[t]] = adjoint += gs[at[t]];
      grad_c[at[t]] = t == 0 ? adjoint : adjoint * (products[at[t - 1]] + ys[at[t - 1]] + k);
      adjoint *= cs[at[t]];
      if (t > 0) grad_k[0] += adjoint;
    }
  });
  return expected;
}

/// y[t] = c[t] * (y[t-1] + shift) + x[t], which does not commute and has a captured tensor.
void check_affine(const Stream& stream, const Case& own, bool backward) {
  INFO(own.rows, " x ", own.length, " x ", own.channels, own.reverse ? " reversed" : "");
  TestTensor c = own.tensor(stream);
  TestTensor x = own.tensor(stream);
  TestTensor grad_y = own.tensor(stream);
  TestTensor shift(stream, own.dtype, {1});
  const Values cs = fill(c, 0.99, 1, 1);
  const Values xs = fill(x, -1, 1, 2);
  const Values gs = fill(grad_y, -0.5, 1, 3);
  const Exact k = shift.write({0.125})[0];

  const auto expected = affine_reference(own, cs, xs, gs, k);

  const UserFunction combine("return {a[0] * b[0], (a[1] + shift[0]) * b[0] + b[1]};",
                             {{"shift", shift.input()}});
  TestTensor first = own.tensor(stream);
  TestTensor second = own.tensor(stream);
  TestTensor grad_shift(stream, own.dtype, {1});
  const auto call = [&](const Stream& on) {
    if (backward) {
      associative_scan_backward(on, combine, {grad_y.input(), grad_y.input()},
                                {c.input(), x.input()}, {first.view(), second.view()},
                                {{"shift", grad_shift.view()}}, own.options());
    } else {
      associative_scan(on, combine, {c.input(), x.input()}, {first.view(), second.view()},
                       own.options());
    }
  };
  for_each_candidate(stream, call, [&](const Stream& on) {
    for (TestTensor* output : {&first, &second, &grad_shift}) output->poison();
    call(on);
    check_close(first, expected[backward ? 2 : 0]);
    check_close(second, expected[backward ? 3 : 1]);
    if (backward) check_close(grad_shift, expected.back());
    const auto results = [&] {
      return std::array{first.read(), second.read(), backward ? grad_shift.read() : Values()};
    };
    const auto before = results();
    call(on);
    CHECK((results() == before));
  });
}

void check_single(const Stream& stream, const Case& own, const char* code,
                  double (*combine)(double, double)) {
  INFO(own.rows, " x ", own.length, " x ", own.channels);
  TestTensor x = own.tensor(stream);
  TestTensor y = own.tensor(stream);
  Values expected = fill(x, 0.5, 4, 1);
  own.for_each_sequence([&](const std::vector<std::size_t>& at) {
    for (std::size_t t = 1; t < at.size(); ++t)
      expected[at[t]] = combine(expected[at[t - 1]].real(), expected[at[t]].real());
  });
  const auto call = [&](const Stream& on) {
    associative_scan(on, UserFunction(code), x.input(), y.view(), own.options());
  };
  for_each_candidate(stream, call, [&](const Stream& on) {
    y.poison();
    call(on);
    check_close(y, expected);
  });
}

double log_add_exp(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// Between them they meet every kind of tile: whole and ragged, walked and split.
constexpr std::array kCases{Case{3, 9000}, Case{2, 70001, 1, true}, Case{37, 20, 1, true},
                            Case{2, 1100, 40}, Case{1, 20001, 3, true}};

}  // namespace

DEVICE_TEST("associative scan: every candidate, on affine pairs") {
  for (const Case& own : kCases) check_affine(stream, own, false);
}

DEVICE_TEST("associative scan: every candidate of the backward pass") {
  for (const Case& own : kCases) check_affine(stream, own, true);
}

DEVICE_TEST("associative scan: log-sum-exp keeps float's accuracy") {
  for (const Case& own : {Case{300, 4096}, Case{1, 3'000'000}})
    check_single(stream, own, "return logaddexp(a, b);", log_add_exp);
}

DEVICE_TEST("associative scan: other types, and any strides") {
  const auto check = [&](const Case& own) {
    for (const bool backward : {false, true})
      check_affine(with_fallback(stream, own.placement == Placement::dense ? 1 : 3), own, backward);
  };
  check({3, 2504, 1, true, DType::bf16});
  check({3, 130, 5, false, DType::f64, Placement::flipped});
  check({3, 1, 5, false, DType::f64, Placement::transposed});
  check({3, 77, 5, false, DType::f64, Placement::padded});
}

DEVICE_TEST("associative scan: the function sees no padding") {
  // Padding would be 0, and the data is above it.
  constexpr const char* kCode = R"(
#ifdef __CUDACC__
      if (!(a > 0 && b > 0)) __trap();
#else
      if (!(a > 0 && b > 0)) __builtin_trap();
#endif
      return a + b;)";
  const auto add = [](double a, double b) { return a + b; };
  for (const int64_t length : {0, 1, 2, 3, 31, 33, 257, 4097, 9001}) {
    check_single(with_fallback(stream, 3), {3, length}, kCode, add);
    check_single(with_fallback(stream, 1), {1, length, 5}, kCode, add);
  }
  check_single(stream, {1, 70003}, kCode, add);
}

DEVICE_TEST("associative scan: bad calls are refused") {
  const TestTensor x(stream, DType::f32, {4});
  const TestTensor y(stream, DType::f32, {4});
  const TestTensor other(stream, DType::f32, {5});
  const UserFunction add("return a + b;");
  check_error(ErrorCode::invalid_argument, {"x1 is given, but y1 is not"},
              [&] { associative_scan(stream, add, {x.input(), x.input()}, y.view()); });
  check_error(ErrorCode::invalid_argument, {"y0", "shape"},
              [&] { associative_scan(stream, add, x.input(), other.view()); });
  check_error(ErrorCode::invalid_argument, {"axis"},
              [&] { associative_scan(stream, add, x.input(), y.view(), {.axis = 1}); });
  check_error(ErrorCode::compile_failed, {"combine", "unknown"}, [&] {
    associative_scan(stream, UserFunction("return a + unknown;"), x.input(), y.view());
  });
}

DEVICE_TEST("associative scan: recorded, tuned, preseeded, and run with no compiler") {
  const auto program = [](const Stream& on, const Case& own) {
    TestTensor x = own.tensor(on);
    Values expected = fill(x, -1, 1, 1);
    own.for_each_sequence([&](const std::vector<std::size_t>& at) {
      for (std::size_t t = 1; t < at.size(); ++t) expected[at[t]] += expected[at[t - 1]] + 0.5;
    });
    const UserFunction combine("return a + b + Step;", {{"Step", 0.5}});
    associative_scan(on, combine, x.input(), x.view(), own.options());
    check_close(x, expected);
  };
  check_deployment(
      stream, 1, [&](const Stream& on) { program(on, {8, 64}); },
      [&](const Stream& on) { program(on, {2, 301, 3}); });
}
