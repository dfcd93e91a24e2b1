#include <bit>
#include <cmath>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void transform(std::span<Exact> values) {
  const std::size_t half = values.size() / 2;
  if (half == 0) return;
  transform(values.first(half));
  transform(values.last(half));
  for (std::size_t i = 0; i < half; ++i) {
    std::tie(values[i], values[half + i]) =
        std::pair(values[i] + values[half + i], values[i] - values[half + i]);
  }
}

void check_hadamard(const Stream& stream, DType dtype, int bits,
                    Placement placement = Placement::dense) {
  const std::int64_t size = std::int64_t{1} << bits;
  const Dims shape{bits > 16 ? 2 : std::min<std::int64_t>((1 << 16) / size, 300) + 3, size};
  const bool in_place = bits % 2 == 1;
  const double scale = 1 / std::sqrt(size);
  std::mt19937_64 random(bits);
  TestTensor x(stream, dtype, shape, placement);
  TestTensor y(stream, dtype, shape, placement);
  const Values inputs = x.write(random_values(x.size(), random));
  Values expected = inputs;
  for (std::int64_t row = 0; row < shape[0]; ++row)
    transform(std::span(expected).subspan(row * size, size));
  for (Exact& value : expected) value *= scale;

  const auto call = [&](const Stream& on) {
    detail::call(on, "hadamard_transform",
                 {{"x", in_place ? y.input() : x.input()}, {"y", y.view()}, {"scale", scale}});
  };
  for_each_candidate(stream, call, [&](const Stream& candidate) {
    y.poison();
    if (in_place) y.write(inputs);
    call(candidate);
    CHECK(error_of(y.read(), expected) <= tolerance_of(dtype));
  });
}

}  // namespace

DEVICE_TEST("hadamard: the smallest sizes give the matrix") {
  for (const unsigned n : {1, 2, 4, 8}) {
    std::vector<float> identity(n * n);
    std::vector<float> matrix(n * n);
    for (unsigned i = 0; i < n * n; ++i) {
      identity[i] = i / n == i % n ? 1 : 0;
      matrix[i] = std::popcount(i / n & i % n) % 2 == 0 ? 1 : -1;
    }
    Buffer<float> data(stream, {n, n}, identity);
    hadamard_transform(stream, data.view(), data.view());
    CHECK(data.download(stream) == matrix);
  }
}

DEVICE_TEST("hadamard: sizes up to 2^11 in f32") {
  for (int bits = 0; bits <= 11; ++bits) check_hadamard(stream, DType::f32, bits);
}

DEVICE_TEST("hadamard: larger sizes in f32") {
  for (int bits = 12; bits <= 20; ++bits) check_hadamard(stream, DType::f32, bits);
}

DEVICE_TEST("hadamard: f16") {
  for (const int bits : {0, 1, 2, 3, 7, 10, 12, 15, 18}) check_hadamard(stream, DType::f16, bits);
}

DEVICE_TEST("hadamard: bf16 and f64") {
  for (const int bits : {1, 9, 17}) check_hadamard(stream, DType::bf16, bits);
  for (const int bits : {0, 6, 14, 20}) check_hadamard(stream, DType::f64, bits);
}

DEVICE_TEST("hadamard: every placement") {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    check_hadamard(stream, DType::f32, 9, placement);
    check_hadamard(stream, DType::f16, 16, placement);
  }
}
