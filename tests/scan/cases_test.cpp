// Inputs with known results, most of which have broken another library.

#include <cmath>
#include <cstring>
#include <fstream>
#include <limits>
#include <numbers>

#include "runtime/engine/stream_state.hpp"
#include "tests/scan/scenario.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Floats = std::vector<float>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Buffer<float> buffer_of(const Stream& stream, const Floats& values) {
  return {stream, {std::ssize(values)}, values};
}

struct Results {
  Floats y;
  Floats grad_x;
  Floats grad_c;
};

/// The gradients are those of the sum of y.
Results run(const Stream& stream, const Floats& x, const Floats& c, bool reverse = false,
            bool log = false) {
  const auto coefficients = buffer_of(stream, c);
  const auto ones = buffer_of(stream, Floats(x.size(), 1));
  auto y = buffer_of(stream, x);
  auto grad_x = buffer_of(stream, Floats(x.size(), kNan));
  auto grad_c = buffer_of(stream, Floats(c.size(), kNan));
  linear_recurrence(stream, y.view(), coefficients.view(), y.view(),
                    {.reverse = reverse, .log_coefficients = log});
  linear_recurrence_backward(stream, ones.view(), coefficients.view(), y.view(), grad_x.view(),
                             grad_c.view(), {.reverse = reverse, .log_coefficients = log});
  return {y.download(stream), grad_x.download(stream), grad_c.download(stream)};
}

/// Under every candidate, y is the plain loop's, bit for bit. The values must make that exact.
void check_equals_plain_loop(const Stream& stream, const Floats& x, const Floats& c,
                             bool log = false) {
  Floats expected = x;
  for (std::size_t t = 1; t < x.size(); ++t) {
    if (!log || c[t] != -kInfinity) expected[t] += (log ? std::exp(c[t]) : c[t]) * expected[t - 1];
  }
  const auto inputs = buffer_of(stream, x);
  const auto coefficients = buffer_of(stream, c);
  auto y = buffer_of(stream, x);
  const auto call = [&](const Stream& on) {
    linear_recurrence(on, inputs.view(), coefficients.view(), y.view(), {.log_coefficients = log});
  };
  for_each_candidate(stream, call, [&](const Stream& candidate) {
    y.upload(stream, Floats(x.size(), -77));
    call(candidate);
    const Floats actual = y.download(stream);
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    CHECK(std::ranges::mismatch(actual, expected, same).in1 - actual.begin() == std::ssize(x));
  });
}

}  // namespace

DEVICE_TEST("scan: a worked example") {
  const Results forward = run(stream, {1, 2, 3}, {5, 0.5, 2});
  CHECK(forward.y == Floats{1, 2.5, 8});
  CHECK(forward.grad_x == Floats{2.5, 3, 1});
  CHECK(forward.grad_c == Floats{0, 3, 2.5});

  const Results reversed = run(stream, {1, 2, 3}, {5, 0.5, 2}, true);
  CHECK(reversed.y == Floats{18.5, 3.5, 3});
  CHECK(reversed.grad_x == Floats{1, 6, 4});
  CHECK(reversed.grad_c == Floats{3.5, 18, 0});

  const Floats by_logarithm =
      run(stream, {1, 2, 3}, {std::log(5.F), std::log(0.5F), std::numbers::ln2_v<float>}, false,
          true)
          .grad_c;
  CHECK(by_logarithm[0] == 0);
  CHECK(by_logarithm[1] == doctest::Approx(1.5));
  CHECK(by_logarithm[2] == doctest::Approx(5));
}

DEVICE_TEST("scan: awkward lengths") {
  CHECK(run(stream, Floats(3, 1), Floats(3, 0.5)).y == Floats{1, 1.5, 1.75});
  CHECK(run(stream, Floats(33, 1), Floats(33, 1)).y[32] == 33);
}

DEVICE_TEST("scan: an initial state, carried in place") {
  auto state = Buffer<float>(stream, {}, Floats{4});
  auto grad_state = Buffer<float>(stream, {}, Floats{kNan});
  const auto c = Buffer<float>(stream, {}, Floats{0.5});
  auto y = buffer_of(stream, {1, 1});
  auto gradient = buffer_of(stream, {0, 1});
  linear_recurrence_backward(stream, gradient.view(), c.view(), gradient.view(),
                             {.initial = state.view(), .grad_initial = grad_state.view()});
  linear_recurrence(stream, y.view(), c.view(), y.view(),
                    {.initial = state.view(), .final_state = state.view()});
  CHECK(y.download(stream) == Floats{3, 2.5});
  CHECK(state.download(stream) == Floats{2.5});
  CHECK(grad_state.download(stream) == Floats{0.25});
}

DEVICE_TEST("scan: a reset in log space") {
  const Results results = run(stream, {1, 1, 1}, {0, -kInfinity, 0}, false, true);
  CHECK(results.y == Floats{1, 1, 2});
  CHECK(results.grad_x == Floats{1, 2, 1});
  CHECK(results.grad_c == Floats{0, 0, 1});
}

DEVICE_TEST("scan: a reset in log space drops an infinite or NaN state") {
  for (const float poison : {kInfinity, kNan}) {
    const Results results = run(stream, {poison, 1, 1}, {0, -kInfinity, 0}, false, true);
    CHECK(Floats(results.y.begin() + 1, results.y.end()) == Floats{1, 2});
    CHECK(results.grad_x == Floats{1, 2, 1});
    CHECK(results.grad_c == Floats{0, 0, 1});
    for (const int length : {100, 4096, 300000}) {
      Floats x(length, 1);
      Floats c(length, 0);
      x[length / 10] = c[length * 6 / 10] = poison;
      c[length / 2] = c[length * 6 / 10 + 3] = -kInfinity;
      check_equals_plain_loop(stream, x, c, true);
    }
  }
}

DEVICE_TEST("scan: logarithms of every size") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const double limit = dtype == DType::f32 ? 87 : 708;
    constexpr std::int64_t kCount = 4001;
    TestTensor c(stream, dtype, {kCount, 1});
    TestTensor y(stream, dtype, {kCount, 1});
    TestTensor one(stream, dtype, {});
    Values logarithms(kCount);
    for (int i = 0; i < kCount; ++i)
      logarithms[i] = limit * std::pow(2.0 * i / (kCount - 1) - 1, 3);
    logarithms = c.write(logarithms);
    y.write(Values(kCount));
    one.write({1});
    detail::call(stream, "linear_recurrence",
                 {{"x", y.input()},
                  {"c", c.input()},
                  {"initial", one.input()},
                  {"y", y.view()},
                  {"log_coefficients", true}});
    const Values powers = y.read();
    double worst = 0;
    for (int i = 0; i < kCount; ++i)
      worst = std::max(worst, error_of({powers[i] / std::exp(logarithms[i])}, {1}));
    CHECK(worst < (dtype == DType::f32 ? 3e-7 : 5e-16));
  }
}

DEVICE_TEST("scan: the unused coefficient may be anything") {
  for (const float unused : {kNan, kInfinity}) {
    const Results results = run(stream, {1, 1, 1}, {unused, 2, 2});
    CHECK(results.y == Floats{1, 3, 7});
    CHECK(results.grad_x == Floats{7, 3, 1});
    CHECK(results.grad_c == Floats{0, 3, 3});
    CHECK(run(stream, {1, 1, 1}, {2, 2, unused}, true).y == Floats{7, 3, 1});
  }
}

DEVICE_TEST("scan: no overflow or underflow that the plain loop does not have") {
  for (const int length : {4096, 300000}) {
    Floats x(length, 0);
    std::fill(x.end() - 96, x.end(), 1.F);
    check_equals_plain_loop(stream, x, Floats(length, 2));

    // The state stays at 1, though the terms that make it up are huge.
    x.assign(length, -1);
    x[0] = 1;
    check_equals_plain_loop(stream, x, Floats(length, 2));

    // The gain falls below the smallest float and comes back, while the state stays in range.
    x.assign(length, 0);
    x[0] = 0x1p90F;
    for (const int steps : {2, 40, 200}) {
      Floats c(length, 1);
      std::fill_n(c.begin() + length / 2, steps, std::ldexp(1.F, -200 / steps));
      std::fill_n(c.begin() + length / 2 + steps, steps, std::ldexp(1.F, 200 / steps));
      check_equals_plain_loop(stream, x, c);
    }
  }
}

DEVICE_TEST("scan: a state that all but vanishes can grow back much later") {
  Floats x(32768, 0);
  Floats c(x.size(), 1);
  x[0] = 1;
  std::fill_n(c.begin() + 5000, 110, 0.5F);
  std::fill_n(c.begin() + 19000, 110, 2.F);
  check_equals_plain_loop(stream, x, c);
}

DEVICE_TEST("scan: a large state outlasts a gain that underflows") {
  for (const int length : {4096, 300000}) {
    Floats x(length, 0);
    Floats c(length, 1);
    x[0] = 0x1p90F;
    std::fill_n(c.begin() + length / 2, 10, 0x1p-20F);
    check_equals_plain_loop(stream, x, c);
  }
}

DEVICE_TEST("scan: a constant coefficient's gradient overflows to infinity") {
  CHECK(run(stream, Floats(100, 1e10F), {2}).grad_c == Floats{kInfinity});
}

DEVICE_TEST("scan: infinity and NaN spread as in the plain loop") {
  for (const float poison : {kInfinity, kNan}) {
    Floats x(100000, 0);
    x[5000] = poison;
    check_equals_plain_loop(stream, x, Floats(x.size(), 0.5));
  }
}

DEVICE_TEST("scan: growth in the backward pass and across channels") {
  const auto grows_then_resets = [](std::int64_t i) { return i / 8 % 50 == 0 ? 0.0 : 1.7; };
  check_scenario(stream,
                 {.shape = {9000, 8}, .axis = 0, .states = true, .c_at = grows_then_resets});
  check_scenario(stream, {.shape = {2, 50000}, .states = true, .c_at = [](std::int64_t i) {
                            return i % 50 == 0 ? 0.0 : 1.7;
                          }});
}

DEVICE_TEST("scan: the same bits on every run") {
  std::mt19937 random(3);
  Floats values(1 << 20);
  for (float& value : values) value = std::uniform_real_distribution<float>(0.999F, 1)(random);
  const auto data = buffer_of(stream, values);
  const auto c = Buffer<float>(stream, {}, Floats{0.9999F});
  auto grad_x = buffer_of(stream, values);
  auto grad_c = Buffer<float>(stream.device(), {});
  const auto call = [&](const Stream& on) {
    linear_recurrence_backward(on, data.view(), c.view(), data.view(), grad_x.view(),
                               grad_c.view());
  };
  for_each_candidate(stream, call, [&](const Stream& candidate) {
    call(candidate);
    const auto first = std::pair(grad_x.download(stream), grad_c.download(stream));
    for (int repeat = 0; repeat < 20; ++repeat) {
      call(candidate);
      REQUIRE((std::pair(grad_x.download(stream), grad_c.download(stream)) == first));
    }
  });
}

DEVICE_TEST("scan: the order of a gradient's sum is fixed") {
  const Buffer<float> y(stream, {3, 2}, Floats{1e8, 0, 1, 0, -1e8, 0});
  const Buffer<float> ones(stream, {3, 2}, Floats(6, 1));
  const Buffer<float> c(stream, {}, Floats{1});
  Buffer<float> grad_x(stream.device(), {3, 2});
  Buffer<float> grad_c(stream.device(), {});
  Floats first;
  for (int repeat = 0; repeat < 100; ++repeat) {
    linear_recurrence_backward(stream, ones.view(), c.view(), y.view(), grad_x.view(),
                               grad_c.view());
    if (repeat == 0) first = grad_c.download(stream);
    REQUIRE(grad_c.download(stream) == first);
  }
  CHECK((first[0] == 0 || first[0] == 1));
}

DEVICE_TEST("scan: offsets past 32 bits") {
  constexpr std::int64_t kRows = 32769;
  constexpr std::int64_t kLength = 65536;
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  if (state.backend->available_memory() < std::size_t{6} << 30) {
    skip("it needs 6 GiB of free memory");
    return;
  }
  std::vector<bf16> row_values(kRows);
  for (int row = 0; row < kRows; ++row) row_values[row] = bf16(static_cast<float>(row % 251));
  const Buffer<bf16> rows(stream, {kRows}, row_values);
  const Buffer<bf16> zero(stream, {}, std::vector{bf16(0.F)});
  Buffer<bf16> y(stream.device(), {kRows, kLength});
  const TensorView<const bf16> x(stream.device(), rows.data(), y.shape(), {1, 0});
  linear_recurrence(stream, x, zero.view(), y.view());

  // Again in place, for the packed kernel. With c = 1, the second step holds twice the first.
  const Buffer<bf16> one(stream, {}, std::vector{bf16(1.F)});
  const auto element = [&](std::int64_t row, std::int64_t step) {
    bf16 value{};
    const TensorView<const bf16> view(stream.device(), y.data() + row * kLength + step, {});
    detail::download(stream, view.untyped(), &value, 1);
    return static_cast<float>(value);
  };
  CHECK(element(kRows - 1, 0) == 138);
  CHECK(element(kRows - 1, kLength - 1) == 138);
  CHECK(element(1, kLength - 1) == 1);
  linear_recurrence(stream, y.view(), one.view(), y.view());
  CHECK(element(kRows - 1, 1) == 276);
  CHECK(element(kRows - 1, kLength - 1) == 138 * kLength);
}

// Record 208 of the MIT-BIH Arrhythmia Database (Moody and Mark, 2001; PhysioNet), at 360 Hz.
DEVICE_TEST("scan: the baseline of an ECG") {
  const auto path = data_or_skip("data/signals/ecg_mitdb208.u16");
  if (!path) return;
  std::vector<std::uint16_t> samples(108000);
  std::ifstream file(*path, std::ios::binary);
  REQUIRE(file.read(reinterpret_cast<char*>(samples.data()), std::ssize(samples) * 2).good());

  const double pole = std::exp(-2 * M_PI * 0.5 / 360);
  const auto millivolts = [&](std::int64_t t) { return (1 - pole) * (samples[t] - 1024) / 200; };
  for (const bool reverse : {false, true}) {
    check_scenario(stream, {.shape = {std::ssize(samples)},
                            .c_shape = Dims{},
                            .reverse = reverse,
                            .x_at = millivolts,
                            .c_at = [=](std::int64_t) { return pole; }});
  }
}
