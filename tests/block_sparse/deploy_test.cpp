#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/block_sparse/scenario.hpp"
#include "tests/support/process.hpp"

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
  const detail::SparseOperand pattern = detail::operand_of(a.pattern);
  detail::spmm(stream, {}, pattern, a.tensor.input(), b.input(), c.view(), nullptr);
  const Values product = c.read();
  CHECK(error_of(product, a.times(input, scenario.n, false)) <= tolerance_of(scenario.dtype));

  Values expected(a.tensor.size());
  a.for_each_value([&](std::int64_t row, std::int64_t column, std::size_t index) {
    for (std::int64_t j = 0; j < scenario.n; ++j)
      expected[index] += product[row * scenario.n + j] * input[column * scenario.n + j];
  });
  detail::sampled_product(stream, pattern, c.input(), b.input(), a.tensor.view());
  CHECK(error_of(a.tensor.read(), expected) <= tolerance_of(scenario.dtype));
}

void check_deployment(const Stream& stream, Scenario scenario) {
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  const std::string records = folder.path() / "records.json";
  const std::string bundle = folder.path() / "bundle";
  Settings recording = folder.fresh_settings();
  recording.record_file = workload;
  multiply(stream.with_settings(recording), scenario);

  expect(tool(concat("tune ", workload, " --output ", records, " --device ", stream.device()),
              folder.path()),
         0, {"[2/2] tuned"});
  const std::string target =
      named_targets_for(backend_of(stream.device()).target()).at(0).architecture;
  CHECK(preseed(workload, bundle, {{target}, {records}}).records_used == 2);

  const TemporaryFolder empty_cache;
  Settings deployed = empty_cache.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {bundle};
  const auto fallbacks = stats().fallbacks;
  multiply(stream.with_settings(deployed), scenario);
  CHECK(stats().fallbacks == fallbacks);

  // Neither this pattern nor these columns were foreseen.
  scenario.units_down = 23;
  scenario.ragged = true;
  for (const std::int64_t n : {1, 37}) {
    scenario.n = n;
    multiply(stream.with_settings(deployed), scenario);
  }
}

}  // namespace

DEVICE_TEST("spmm: tiles are recorded, tuned and preseeded") {
  check_deployment(stream, {DType::f16, 32});
}

DEVICE_TEST("spmm: scattered entries are recorded, tuned and preseeded") {
  check_deployment(stream, {DType::f32, 1});
}
