// Hadamard transforms whose size is no power of two, and those with the user's own factor.

#include <algorithm>
#include <cmath>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// Paley's matrices over a prime field, from a list of its squares. The Python tests have the
/// others.
Values paley(int64_t order, int64_t prime) {
  std::vector<double> character(prime, -1);
  for (int64_t a = 0; a < prime; ++a) character[a * a % prime] = a == 0 ? 0 : 1;
  const auto conference = [&](int64_t i, int64_t j) {
    return i > 0 && j > 0 ? character[(i - j + prime) % prime] : static_cast<double>(i != j);
  };
  const auto first = [&](int64_t i, int64_t j) {
    if (i == j) return 1.0;
    return j == 0 ? -1 : conference(i, j);
  };
  const auto second = [&](int64_t i, int64_t j) {
    const int64_t corner = i % 2 + j % 2;
    if (i / 2 == j / 2) return corner == 0 ? 1.0 : -1.0;
    return conference(i / 2, j / 2) * (corner == 2 ? -1 : 1);
  };
  Values matrix;
  for (int64_t at = 0; at < order * order; ++at)
    matrix.emplace_back(order == prime + 1 ? first(at / order, at % order)
                                           : second(at / order, at % order));
  return matrix;
}

struct Case {
  int64_t order;
  int64_t prime;  ///< Of Paley's field, or 0 for a random factor.
  int bits;
  DType dtype = DType::f32;
  bool transposed = false;
  Placement placement = Placement::dense;
};

Values define(const Case& own, const Values& factor, Values x, double scale) {
  const int64_t size = int64_t{1} << own.bits;
  for (int64_t half = 1; half < size; half *= 2) {
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if ((i & half) == 0)
        std::tie(x[i], x[i + half]) = std::pair(x[i] + x[i + half], x[i] - x[i + half]);
    }
  }
  Values y(x.size());
  for (int64_t at = 0; at < std::ssize(y); ++at) {
    const int64_t i = at / size % own.order;
    for (int64_t j = 0; j < own.order; ++j) {
      const Exact entry = factor[own.transposed ? j * own.order + i : i * own.order + j];
      y[at] += scale * entry.real() * x[at + (j - i) * size];
    }
  }
  return y;
}

void check(const Stream& stream, const Case& own) {
  const int64_t n = own.order << own.bits;
  INFO(concat(own.dtype, ", order ", own.order, ", n ", n, ", placement ",
              static_cast<int>(own.placement)));
  const Dims shape{std::min<int64_t>((1 << 15) / n, 300) + (n > 1 << 16 ? 1 : 3), n};
  const bool in_place = own.bits % 2 == 1;
  const double scale = 1 / std::sqrt(n);
  std::mt19937_64 random(n);
  TestTensor x(stream, own.dtype, shape, own.placement);
  TestTensor y(stream, own.dtype, shape, own.placement);
  TestTensor given(stream, own.transposed ? accumulator_of(own.dtype) : own.dtype,
                   {own.order, own.order}, own.placement);
  const Values factor = own.prime > 0 ? paley(own.order, own.prime)
                                      : given.write(random_values(given.size(), random));
  const Values inputs = x.write(random_values(x.size(), random));
  const Values expected = define(own, factor, inputs, scale);

  const auto call = [&](const Stream& on) {
    detail::call(on, "hadamard_transform",
                 {{"x", in_place ? y.input() : x.input()},
                  {"factor", own.prime > 0 ? nullptr : &given.input()},
                  {"y", y.view()},
                  {"scale", scale},
                  {"transposed", own.transposed}});
  };
  for_each_candidate(stream, call, [&](const Stream& candidate) {
    y.poison();
    if (in_place) y.write(inputs);
    call(candidate);
    CHECK(error_of(y.read(), expected) <= tolerance_of(own.dtype));
  });
}

}  // namespace

DEVICE_TEST("hadamard: the hidden sizes of language models") {
  check(stream, {36, 17, 4, DType::f16});
  check(stream, {12, 11, 7, DType::bf16});
  check(stream, {20, 19, 8, DType::bf16, true});
  check(stream, {28, 13, 9, DType::bf16});
  check(stream, {28, 13, 7, DType::f32});
}

DEVICE_TEST("hadamard: Paley's factors with segments of any length") {
  check(stream, {12, 11, 0, DType::f16, true});
  check(stream, {12, 11, 1, DType::bf16});
  check(stream, {60, 59, 2});
  check(stream, {12, 11, 11, DType::f16});
  check(stream, {20, 19, 6, DType::f64});
  // These are too large to compile in.
  check(stream, {108, 107, 5, DType::bf16, true});
  check(stream, {252, 251, 0, DType::f64});
}

DEVICE_TEST("hadamard: large factors, and segments of a few elements") {
  check(stream, {140, 139, 3, DType::f16});
  check(stream, {252, 251, 1, DType::f32, true});
  check(stream, {108, 107, 7, DType::f32, false, Placement::sparse});
  check(stream, {37, 0, 2, DType::bf16, false, Placement::offset});
  check(stream, {28, 13, 2, DType::bf16, false, Placement::padded});
  check(stream, {20, 19, 1, DType::f32, true, Placement::flipped});
}

DEVICE_TEST("hadamard: Paley's factors in rows that outgrow a GPU's shared memory") {
  check(stream, {12, 11, 13, DType::f32, true});
  check(stream, {12, 11, 16, DType::bf16});
  check(stream, {76, 37, 9, DType::f64});
}

DEVICE_TEST("hadamard: the user's own factor") {
  check(stream, {1, 0, 15, DType::f16});
  check(stream, {3, 0, 3, DType::f16, true});
  check(stream, {10, 0, 0, DType::f64, true});
  check(stream, {172, 0, 6, DType::bf16});
}

DEVICE_TEST("hadamard: factors in every placement") {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    check(stream, {12, 11, 6, DType::f16, false, placement});
    check(stream, {17, 0, 3, DType::f16, true, placement});
  }
}

DEVICE_TEST("hadamard: along another axis, and back by the transpose") {
  const Dims shape{2, 24, 5};
  std::mt19937_64 random(1);
  const Values inputs = random_values(240, random);
  std::vector<float> values;
  for (const Exact value : inputs) values.push_back(static_cast<float>(value.real()));
  const Values factor = paley(12, 11);
  Values expected(values.size());
  for (int64_t signal = 0; signal < 10; ++signal) {
    const auto at = [&](int64_t t) { return (signal / 5 * 24 + t) * 5 + signal % 5; };
    Values row;
    for (int64_t t = 0; t < 24; ++t) row.emplace_back(values[at(t)]);
    row = define({12, 11, 1}, factor, row, 1);
    for (int64_t t = 0; t < 24; ++t) expected[at(t)] = row[t];
  }

  Buffer<float> data(stream, shape, values);
  const auto error = [&](const Values& wanted) {
    const std::vector<float> found = data.download(stream);
    return error_of({found.begin(), found.end()}, wanted);
  };
  hadamard_transform(stream, data.view(), data.view(), {.axis = 1});
  CHECK(error(expected) <= tolerance_of(DType::f32));
  std::vector<float> entries;
  for (const Exact entry : factor) entries.push_back(static_cast<float>(entry.real()));
  const Buffer<float> given(stream, {12, 12}, entries);
  hadamard_transform(stream, given.view(), data.view(), data.view(),
                     {.scale = 1.0 / 24, .axis = -2, .transposed = true});
  CHECK(error({values.begin(), values.end()}) <= tolerance_of(DType::f32));
}
