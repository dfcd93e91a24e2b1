// The kernel whose jobs have several block rows, and the order of rows that suits it.

#include <numeric>

#include "runtime/formats/schedule.hpp"
#include "tests/block_sparse/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::sparse;

namespace {

void check_shared(const Stream& stream, Scenario scenario) {
  const std::optional<Stream> sharing = sharing_or_skip(stream, scenario);
  if (!sharing) return;
  // Several jobs for each block, of which the last lack rows and columns.
  scenario.units_down = 45;
  scenario.units_across = 3;
  scenario.ragged = true;
  scenario.n = 5000;
  scenario.bias = BiasAlong::rows;
  scenario.activation = Activation::relu;
  check_spmm(*sharing, scenario);

  // Rows of more links than a warp has lanes.
  scenario.units_down = 7;
  scenario.units_across = 70;
  scenario.density = 0.2;
  scenario.skewed = true;
  scenario.n = 264;
  for (const StreamK stream_k : {StreamK::off, StreamK::on}) {
    scenario.stream_k = stream_k;
    check_spmm(*sharing, scenario);
  }

  std::swap(scenario.units_down, scenario.units_across);
  scenario.transpose = true;
  scenario.bias = BiasAlong::columns;
  scenario.first = scenario.second = Placement::transposed;
  check_spmm(*sharing, scenario);
  scenario.density = 0;
  scenario.skewed = false;
  check_spmm(*sharing, scenario);
}

}  // namespace

DEVICE_TEST("spmm: block rows share the dense operand, in tiles of 32") {
  check_shared(stream, {DType::f16, 32});
}

DEVICE_TEST("spmm: block rows share the dense operand, in tiles of 64") {
  check_shared(stream, {DType::bf16, 64});
}

TEST_CASE("sparse formats: a schedule brings together the rows that have the same columns") {
  constexpr int kKinds = 5;
  constexpr int kRows = kKinds * kernels::sharing_runs(32);
  int length = 3;
  SUBCASE("short rows") {}
  SUBCASE("rows that also have pieces") { length = 13; }
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> columns;
  for (int tile = 0; tile < length * kRows; ++tile) {
    rows.push_back(tile / length);
    columns.push_back(tile / length % kKinds * length + tile % length);
  }
  const ops::block_sparse::Schedule schedule = ops::block_sparse::make_schedule(
      {std::int64_t{32} * (kRows + 1), std::int64_t{32} * length * kKinds, 32, rows, columns, 1, 1,
       1});
  const kernels::Runs runs =
      ops::block_sparse::ScheduleView(schedule.summary, schedule.words.data()).runs(false, false);

  std::vector<int> seen;
  for (int i = 0; i < runs.count; ++i) {
    seen.push_back(runs[i].row);
    CHECK(runs[i].row % kKinds == runs[i - i % kernels::sharing_runs(32)].row % kKinds);
  }
  std::vector<int> all(kRows + 1);
  std::iota(all.begin(), all.end(), 0);
  CHECK(std::ranges::is_permutation(seen, all));
}
