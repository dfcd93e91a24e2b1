#include <cmath>
#include <numbers>

#include "tests/block_sparse/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using detail::Arg;
using std::int64_t;

namespace {

/// A tensor of random values, and those values.
struct Random {
  Random(const Stream& stream, DType dtype, const Dims& shape, std::mt19937_64& random,
         double scale = 1, Placement placement = Placement::dense)
      : tensor(stream, dtype, shape, placement) {
    Values drawn = random_values(tensor.size(), random);
    for (Exact& value : drawn) value *= scale;
    values = tensor.write(drawn);
  }

  double operator[](int64_t index) const { return values.at(index).real(); }
  [[nodiscard]] const TensorView<const void>& input() const { return tensor.input(); }

  TestTensor tensor;
  Values values;
};

/// Makes the call with this epilogue and this result.
using Product = std::function<void(const Stream&, const Arg& epilogue, const TensorView<void>&)>;

/// Every candidate, against the float64 `values` of the product, which are rows of `columns`.
void check_product(const Stream& stream, TestTensor y, int64_t columns, const Values& values,
                   const Product& product) {
  std::mt19937_64 random(2);
  const DType dtype = y.view().dtype();
  const Random gate(stream, dtype, {columns}, random);
  const Random skip(stream, dtype, {std::ssize(values) / columns, columns}, random);
  const UserFunction epilogue("return gate[column] * tanh(gain * value) + skip(row, column);",
                              {{"gate", gate.input()}, {"skip", skip.input()}, {"gain", 0.5}});
  Values expected;
  for (int64_t at = 0; at < std::ssize(values); ++at)
    expected.emplace_back(gate[at % columns] * std::tanh(values[at].real() / 2) + skip[at]);
  const auto call = [&](const Stream& own) { product(own, epilogue.arg("epilogue"), y.view()); };
  for_each_candidate(stream, call, [&](const Stream& own) {
    y.poison();
    call(own);
    CHECK(error_of(y.read(), expected) <= tolerance_of(dtype));
  });
}

/// With a bias for each row, and then the ReLU.
void check_sparse(const Stream& stream, sparse::Scenario scenario) {
  std::mt19937_64 random(1);
  scenario.ragged = scenario.skewed = true;
  const DType dtype = scenario.dtype;
  const sparse::RandomMatrix a(stream, scenario, random);
  const int64_t rows = a.pattern.shape()[0];
  const int64_t n = scenario.vector ? 1 : scenario.n;
  const auto dense = [&](int64_t down, int64_t across) {
    return scenario.vector ? Dims{down} : Dims{down, across};
  };
  const Random b(stream, dtype, dense(a.pattern.shape()[1], n), random, 0.5, scenario.first);
  const Random bias(stream, dtype, dense(rows, 1), random);
  Values values = a.times(b.values, n, false);
  for (int64_t at = 0; at < rows * n; ++at)
    values[at] = std::max(values[at].real() + bias[at / n], 0.0);
  check_product(stream, {stream, dtype, dense(rows, n), scenario.first}, n, values,
                [&](const Stream& own, const Arg& epilogue, const TensorView<void>& c) {
                  detail::call(own, "spmm",
                               {{"b", b.input()},
                                {"values", a.tensor.input()},
                                {"bias", bias.input()},
                                detail::arg_of(a.pattern),
                                epilogue,
                                {"c", c},
                                {"activation", Activation::relu},
                                {"route", scenario.route},
                                {"stream_k", scenario.stream_k}});
                });
}

/// Two stacks, which share their input, and keep all but the last eight outputs.
void check_butterfly(const Stream& stream, DType dtype, int64_t rows, int64_t bits,
                     int64_t blocks) {
  std::mt19937_64 random(1);
  const int64_t n = int64_t{1} << bits;
  const int64_t kept = n - 8;
  const Random twiddle(stream, dtype, {2, blocks, bits, n / 2, 2, 2}, random, 1.2);
  const Random x(stream, dtype, {rows, 1, n}, random);
  const Random bias(stream, dtype, {kept}, random);
  Values values;
  for (int64_t line = 0; line < 2 * rows; ++line) {
    Values own(x.values.begin() + line / 2 * n, x.values.begin() + (line / 2 + 1) * n);
    for (int64_t step = 0; step < blocks * bits; ++step) {
      const int64_t stride = 1 << (step / bits % 2 == 0 ? step % bits : bits - 1 - step % bits);
      for (int64_t pair = 0; pair < n / 2; ++pair) {
        const int64_t matrix = (line % 2 * blocks * bits + step) * 2 * n + 4 * pair;
        Exact& low = own[2 * stride * (pair / stride) + pair % stride];
        Exact& high = (&low)[stride];
        const Exact before = std::exchange(low, twiddle[matrix] * low + twiddle[matrix + 1] * high);
        high = twiddle[matrix + 2] * before + twiddle[matrix + 3] * high;
      }
    }
    for (int64_t k = 0; k < kept; ++k) values.push_back(own[k] + bias[k]);
  }
  check_product(stream, {stream, dtype, {rows, 2, kept}}, kept, values,
                [&](const Stream& own, const Arg& epilogue, const TensorView<void>& y) {
                  detail::call(own, "butterfly_multiply",
                               {{"twiddle", twiddle.input()},
                                {"x", x.input()},
                                {"bias", bias.input()},
                                epilogue,
                                {"y", y}});
                });
}

/// The first factor is 4 blocks of 24 by 16, and any second one 4 blocks of 19 by 24.
void check_monarch(const Stream& stream, DType dtype, const Dims& batch, bool has_second) {
  std::mt19937_64 random(1);
  const int64_t features = has_second ? 76 : 96;
  const Random x(stream, dtype, {batch[0], batch[1], 64}, random);
  const Random w1(stream, dtype, {4, 24, 16}, random, 0.5);
  const Random w2(stream, dtype, {4, 19, 24}, random, 0.5);
  const Random bias(stream, dtype, {features}, random);
  Values values;
  for (int64_t row = 0; row < batch[0] * batch[1]; ++row) {
    std::array<double, 96> u{};
    for (int64_t k = 0; k < w1.tensor.view().shape()[2] * std::ssize(u); ++k)
      u.at(k / 16) += w1[k] * x[row * 64 + k / 16 / 24 * 16 + k % 16];
    for (int64_t k = 0; k < features; ++k) {
      double sum = has_second ? 0 : u.at(k);
      for (int64_t i = 0; has_second && i < 24; ++i)
        sum += w2[(k % 4 * 19 + k / 4) * 24 + i] * u.at(i * 4 + k % 4);
      values.emplace_back(sum + bias[k]);
    }
  }
  check_product(stream, {stream, dtype, {batch[0], batch[1], features}}, features, values,
                [&](const Stream& own, const Arg& epilogue, const TensorView<void>& y) {
                  detail::call(own,
                               has_second ? "blockdiag_butterfly_multiply" : "blockdiag_multiply",
                               {{"x", x.input()},
                                {has_second ? "w1" : "weight", w1.input()},
                                has_second ? Arg("w2", w2.input()) : Arg(),
                                {"bias", bias.input()},
                                epilogue,
                                {"y", y}});
                });
}

/// Five taps for each of three channels, and then the GELU.
void check_convolution(const Stream& stream, DType dtype, int64_t length) {
  std::mt19937_64 random(1);
  const Random u(stream, dtype, {2, 3, length}, random);
  const Random k(stream, dtype, {3, 5}, random);
  const TestTensor spectrum(stream, complex_of(dtype), {3, fftconv_spectrum_size(length)});
  detail::call(stream, "fftconv_spectrum",
               {{"k", k.input()}, {"spectrum", spectrum.view()}, {"length", length}});
  Values values;
  for (int64_t at = 0; at < 6 * length; ++at) {
    double sum = 0;
    for (int64_t lag = 0; lag < 5 && lag <= at % length; ++lag)
      sum += k[at / length % 3 * 5 + lag] * u[at - lag];
    values.emplace_back(sum * std::erfc(-sum / std::numbers::sqrt2) / 2);
  }
  check_product(stream, {stream, dtype, {2, 3, length}}, length, values,
                [&](const Stream& own, const Arg& epilogue, const TensorView<void>& y) {
                  detail::call(own, "fftconv_prepared",
                               {{"u", u.input()},
                                {"spectrum", spectrum.input()},
                                epilogue,
                                {"y", y},
                                {"gelu", true},
                                {"length", length}});
                });
}

/// Both passes of the epilogue alone. Row r of the result reads row min(r, skip_rows - 1) of
/// `skip`.
void check_passes(const Stream& stream, DType dtype, int64_t rows, int64_t columns,
                  int64_t skip_rows, Placement placement = Placement::dense) {
  std::mt19937_64 random(1);
  const Random value(stream, dtype, {rows, columns}, random, 1, placement);
  const Random grad_y(stream, dtype, {rows, columns}, random);
  const Random gate(stream, dtype, {columns}, random);
  const Random gain(stream, dtype, {rows}, random);
  const Random skip(stream, dtype, {skip_rows, columns}, random);
  const UserFunction epilogue(
      "return gate[column] * tanh(value) + gain[row] * skip(row, column) * skip(row, column);",
      {{"gate", gate.input()}, {"skip", skip.input()}, {"gain", gain.input()}});
  const TestTensor y(stream, dtype, {rows, columns}, placement);
  const TestTensor grad_value(stream, dtype, {rows, columns}, placement);
  const TestTensor grad_gate(stream, dtype, {columns});
  const TestTensor grad_gain(stream, dtype, {rows}, Placement::sparse);
  const TestTensor grad_skip(stream, dtype, {skip_rows, columns}, Placement::padded);
  const std::array captures{Arg("gate", grad_gate.view()), Arg("skip", grad_skip.view()),
                            Arg("gain", grad_gain.view())};
  detail::call(stream, "apply_epilogue",
               {{"value", value.input()}, epilogue.arg("epilogue"), {"y", y.view()}});
  detail::call(stream, "apply_epilogue_backward",
               {{"value", value.input()},
                epilogue.arg("epilogue"),
                {"grad_value", grad_value.view()},
                Arg::list("grad_epilogue", captures),
                {"grad_y", grad_y.input()}});

  Values of_y;
  Values of_value;
  Values of_gate(columns);
  Values of_gain(rows);
  Values of_skip(skip_rows * columns);
  for (int64_t at = 0; at < rows * columns; ++at) {
    const int64_t row = at / columns;
    const int64_t column = at % columns;
    const int64_t read = std::min(row, skip_rows - 1) * columns + column;
    const double bent = std::tanh(value[at]);
    of_y.emplace_back(gate[column] * bent + gain[row] * skip[read] * skip[read]);
    of_value.emplace_back(grad_y[at] * gate[column] * (1 - bent * bent));
    of_gate[column] += grad_y[at] * bent;
    of_gain[row] += grad_y[at] * skip[read] * skip[read];
    of_skip[read] += grad_y[at] * gain[row] * 2 * skip[read];
  }
  CHECK(error_of(y.read(), of_y) <= tolerance_of(dtype));
  CHECK(error_of(grad_value.read(), of_value) <= tolerance_of(dtype));
  CHECK(error_of(grad_gate.read(), of_gate) <= tolerance_of(dtype));
  CHECK(error_of(grad_gain.read(), of_gain) <= tolerance_of(dtype));
  CHECK(error_of(grad_skip.read(), of_skip) <= tolerance_of(dtype));
}

}  // namespace

DEVICE_TEST("epilogue: sparse tiles, whole and split") {
  for (const StreamK stream_k : {StreamK::off, StreamK::on})
    check_sparse(
        stream,
        {.dtype = DType::bf16, .tile = 64, .units_across = 40, .n = 77, .stream_k = stream_k});
}

DEVICE_TEST("epilogue: sparse tiles by columns") {
  check_sparse(stream, {.tile = 16, .n = 21, .first = Placement::transposed});
}

DEVICE_TEST("epilogue: block rows that share the dense operand") {
  const sparse::Scenario scenario{.dtype = DType::f16, .n = 77};
  if (const auto sharing = sparse::sharing_or_skip(stream, scenario))
    check_sparse(*sharing, scenario);
}

DEVICE_TEST("epilogue: sparse rows") {
  check_sparse(stream, {.dtype = DType::f16, .tile = 1, .n = 37, .route = SparseRoute::rows});
}

DEVICE_TEST("epilogue: a sparse matrix times a vector") { check_sparse(stream, {.vector = true}); }

DEVICE_TEST("epilogue: a butterfly of two blocks") {
  check_butterfly(stream, DType::bf16, 37, 6, 2);
}

DEVICE_TEST("epilogue: a butterfly of several passes") {
  check_butterfly(stream, DType::f32, 3, 15, 1);
}

DEVICE_TEST("epilogue: a butterfly of so many rows that a GPU takes dense blocks, or a cluster") {
  check_butterfly(stream, DType::bf16, stream.device().kind == DeviceKind::cuda ? 131 : 5, 12, 1);
}

DEVICE_TEST("epilogue: a Monarch matrix") {
  check_monarch(stream, DType::bf16, {2, 3}, true);
  check_monarch(stream, DType::bf16, {3, 47}, true);
}

DEVICE_TEST("epilogue: a Monarch matrix of doubles") {
  check_monarch(stream, DType::f64, {3, 7}, true);
}

DEVICE_TEST("epilogue: a block-diagonal matrix") {
  check_monarch(stream, DType::f16, {1, 7}, false);
}

DEVICE_TEST("epilogue: a short convolution") { check_convolution(stream, DType::bf16, 100); }

DEVICE_TEST("epilogue: convolutions that tensor cores can do") {
  check_convolution(stream, DType::f16, 1000);
  check_convolution(stream, DType::bf16, 16383);
}

DEVICE_TEST("epilogue: a convolution in stages") { check_convolution(stream, DType::f32, 40000); }

DEVICE_TEST("epilogue: gradients of the value and of each kind of capture") {
  for (const DType dtype : {DType::bf16, DType::f64}) {
    for (const auto& [rows, columns] : {std::pair(45, 300), {700, 3}, {5000, 1}, {1, 1000}})
      check_passes(stream, dtype, rows, columns, rows);
    check_passes(stream, dtype, 70, 33, 70, Placement::transposed);
  }
  check_passes(stream, DType::bf16, 45, 300, 7);
}

DEVICE_TEST("epilogue: exact sums in deterministic mode") {
  Settings deterministic = settings();
  deterministic.deterministic = true;
  check_passes(stream.with_settings(deterministic), DType::f32, 45, 300, 45);
}

DEVICE_TEST("epilogue: a residual's gradient needs no scratch, unless another row may be read") {
  const Device device = stream.device();
  const Buffer<float> value(stream, {2, 2}, std::vector<float>{1, 2, 3, 4});
  Buffer<float> gradient(device, {2, 2});
  const auto scratch_and_gradient = [&](const char* code) {
    const UserFunction epilogue(code, {{"skip", value.view()}});
    const auto call = [&](const Stream& own) {
      apply_epilogue_backward(own, value.view(), value.view(), epilogue,
                              {.captures = {{"skip", gradient.view()}}});
    };
    call(stream);
    return std::pair(prepare(stream, call).at(0).scratch_bytes, gradient.download(stream));
  };
  const auto [none, own] = scratch_and_gradient("return value + skip(row, column);");
  CHECK(none == 0);
  CHECK(own == std::vector<float>{1, 2, 3, 4});
  const auto [some, first] =
      scratch_and_gradient("{ int row = 0; return value + skip(row, column); }");
  CHECK(some > 0);
  CHECK(first == std::vector<float>{4, 6, 0, 0});
}

DEVICE_TEST("epilogue: what cannot be honoured is refused") {
  const Device device = stream.device();
  const UserFunction epilogue("return value;");
  const Buffer<c64> blocks(device, {1, 2, 2});
  Buffer<c64> product(device, {1, 2, 2});
  check_error(ErrorCode::invalid_type, {"epilogue", "real"}, [&] {
    blockdiag_multiply(stream, blocks.view(), blocks.view(), product.view(),
                       {.epilogue = &epilogue});
  });
  const Buffer<float> signal(device, {4});
  Buffer<float> gradient(device, {4});
  check_error(ErrorCode::invalid_argument, {"fftconv_backward has no argument \"epilogue\""}, [&] {
    fftconv_backward(stream, signal.view(), signal.view(), signal.view(), {.u = gradient.view()},
                     {.epilogue = &epilogue});
  });
  const TensorView<const float> endless(device, signal.data(), {int64_t{1} << 31, 1}, {0, 0});
  const UserFunction gated("return gate[0] * value;", {{"gate", signal.view()}});
  check_error(ErrorCode::invalid_argument, {"2147483648 rows", "int"}, [&] {
    apply_epilogue_backward(stream, endless, endless, gated,
                            {.captures = {{"gate", gradient.view()}}});
  });
}
