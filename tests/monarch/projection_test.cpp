#include <cmath>
#include <limits>

#include "tests/monarch/scenario.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::monarch;

namespace {

/// Row-major.
Values dense_of(const Dims& first_shape, const Values& w1, const Dims& second_shape,
                const Values& w2) {
  const Factor first(first_shape, false);
  const Factor second(second_shape, true);
  Values matrix(second.outputs * first.inputs);
  for (std::int64_t column = 0; column < first.inputs; ++column) {
    Values unit(first.inputs);
    unit[column] = 1;
    const Values image = second.times(w2, first.times(w1, unit));
    for (std::int64_t row = 0; row < second.outputs; ++row)
      matrix[row * first.inputs + column] = image[row];
  }
  return matrix;
}

double distance(const Values& a, const Values& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) squares += std::norm(a[i] - b[i]);
  return std::sqrt(squares);
}

struct Fit {
  TestTensor matrix;
  TestTensor w1;
  TestTensor w2;

  Fit(const Stream& stream, DType dtype, const Dims& first, const Dims& second)
      : matrix(stream, dtype, {second[0] * second[1], first[0] * first[2]}, Placement::transposed),
        w1(stream, dtype, first, Placement::padded),
        w2(stream, dtype, second, Placement::flipped) {}

  [[nodiscard]] double run() const {
    return detail::project_to_monarch(matrix.input(), w1.view(), w2.view());
  }
  [[nodiscard]] Values dense(const Values& first, const Values& second) const {
    return dense_of(w1.view().shape(), first, w2.view().shape(), second);
  }
};

const std::vector<std::pair<Dims, Dims>>& shapes() {
  static const std::vector<std::pair<Dims, Dims>> kShapes{{{5, 5, 5}, {5, 5, 5}},
                                                          {{2, 8, 8}, {2, 12, 8}},
                                                          {{3, 10, 7}, {5, 4, 6}},
                                                          {{4, 2, 3}, {8, 3, 1}},
                                                          {{1, 9, 2}, {1, 3, 9}}};
  return kShapes;
}

}  // namespace

TEST_CASE("projection: a Monarch matrix is recovered") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::f64, DType::c128, DType::f32, DType::bf16}) {
    for (const auto& [first, second] : shapes()) {
      INFO(concat(dtype, " ", first, " ", second));
      Fit fit(*stream, dtype, first, second);
      const Values matrix =
          fit.matrix.write(fit.dense(fit.w1.write(random_values(fit.w1.size(), random)),
                                     fit.w2.write(random_values(fit.w2.size(), random))));
      fit.w1.poison();
      fit.w2.poison();
      CHECK(fit.run() <= tolerance_of(dtype));
      CHECK(error_of(fit.dense(fit.w1.read(), fit.w2.read()), matrix) <= tolerance_of(dtype));
    }
  }
}

TEST_CASE("projection: the residual is true, and no nearby Monarch matrix has a smaller one") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  std::mt19937_64 random(2);
  for (const auto& [first, second] : shapes()) {
    Fit fit(*stream, DType::c128, first, second);
    const Values matrix = fit.matrix.write(random_values(fit.matrix.size(), random));
    const double residual = fit.run();
    const double least = distance(fit.dense(fit.w1.read(), fit.w2.read()), matrix);
    CHECK(std::abs(residual - least / distance(matrix, Values(matrix.size()))) < 1e-12);
    const auto nudged = [&](Values values) {
      const Values noise = random_values(values.size(), random);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] += 1e-4 * noise[i];
      return values;
    };
    for (int round = 0; round < 10; ++round)
      CHECK(distance(fit.dense(nudged(fit.w1.read()), nudged(fit.w2.read())), matrix) > least);
  }
}

TEST_CASE("projection: zeros, huge values and bad input") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  Fit fit(*stream, DType::f64, {2, 2, 2}, {2, 2, 2});
  fit.matrix.write(Values(16));
  CHECK(fit.run() == 0);
  CHECK(fit.w1.read() == Values(8));
  Values values(16, 1e300);
  fit.matrix.write(values);
  CHECK(fit.run() < 1e-12);

  const Values before = fit.w2.read();
  values[6] = std::numeric_limits<double>::infinity();
  fit.matrix.write(values);
  check_error(ErrorCode::invalid_argument, {"not finite at [1, 2]"}, [&] { (void)fit.run(); });
  fit.matrix = TestTensor(*stream, DType::f64, {4, 5});
  check_error(ErrorCode::invalid_argument, {"[4, 5]", "[4, 4]", "[2, 2, 2]"},
              [&] { (void)fit.run(); });
  CHECK(fit.w2.read() == before);
}
