#include "tests/block_sparse/scenario.hpp"
#include "tests/support/deployment.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::sparse;

namespace {

/// Runs both products, and checks the first one and that the second wrote its result.
void multiply(const Stream& stream, const Scenario& scenario) {
  std::mt19937_64 random(1);
  RandomMatrix a(stream, scenario, random);
  TestTensor b(stream, scenario.dtype, {a.pattern.shape()[1], scenario.n});
  const TestTensor c(stream, scenario.dtype, {a.pattern.shape()[0], scenario.n});
  const Values input = b.write(random_values(b.size(), random));
  const detail::Arg pattern = detail::arg_of(a.pattern);
  detail::call(stream, "spmm",
               {{"b", b.input()}, {"values", a.tensor.input()}, pattern, {"c", c.view()}});
  const Values product = c.read();
  CHECK(error_of(product, a.times(input, scenario.n, false)) <= tolerance_of(scenario.dtype));

  Values expected(a.tensor.size());
  a.for_each_value([&](std::int64_t row, std::int64_t column, std::size_t index) {
    for (std::int64_t j = 0; j < scenario.n; ++j)
      expected[index] += product[row * scenario.n + j] * input[column * scenario.n + j];
  });
  detail::call(stream, "sampled_product",
               {{"left", c.input()}, {"right", b.input()}, pattern, {"values", a.tensor.view()}});
  CHECK(error_of(a.tensor.read(), expected) <= tolerance_of(scenario.dtype));
}

void deploy(const Stream& stream, const Scenario& scenario) {
  const auto with_another_pattern = [&](const Stream& own) {
    Scenario other = scenario;
    other.units_down = 23;
    other.ragged = true;
    for (const std::int64_t n : {1, 37}) {
      other.n = n;
      multiply(own, other);
    }
  };
  check_deployment(
      stream, 2, [&](const Stream& own) { multiply(own, scenario); }, with_another_pattern);
}

}  // namespace

DEVICE_TEST("spmm: tiles are recorded, tuned and preseeded") { deploy(stream, {DType::f16, 32}); }

DEVICE_TEST("spmm: scattered entries are recorded, tuned and preseeded") {
  deploy(stream, {DType::f32, 1});
}
