#include "autotune/sweep/sweep.hpp"

#include <algorithm>

#include "autotune/sweep/variants.hpp"
#include "core/shared_library.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::sweep;
using namespace structjit::testing;
using report::Row;
using report::Status;

namespace {

Listener appending_to(std::vector<Row>& all) {
  return [&all](std::span<const Row> rows, std::size_t done, std::size_t total) {
    CHECK(done <= total);
    all.insert(all.end(), rows.begin(), rows.end());
  };
}

std::vector<Row> study(const Stream& stream, StudyOptions options) {
  options.seconds_per_row = 0;
  std::vector<Row> rows;
  run_study(stream.device(), options, appending_to(rows));
  return rows;
}

}  // namespace

DEVICE_TEST("sweep: every variant is measured in every direction") {
  const std::vector<Row> rows = study(stream, {.sizes = {32}, .batches = {9}});
  REQUIRE(rows.size() == 4 * 6 + 1);
  for (const Row& row : rows) {
    INFO(row.cell.task, " ", row.variant, " ", row.note);
    REQUIRE(row.status == Status::ok);
    CHECK(row.seconds > 0);
    // An error far below the bound would mean that it was not measured, or nothing was rounded.
    CHECK(row.error > row.error_bound / (row.variant == "reference" ? 1e6 : 1e3));
    CHECK(row.memory_bytes >= 2 * 9 * 32 * sizeof(float));
    const int transforms = row.cell.task == "filter" ? 2 : 1;
    const bool is_fixed =
        row.variant == "reference" || row.variant == "fft" || row.variant == "fused";
    CHECK(row.parameters == (is_fixed ? 0 : transforms * 5 * 16 * 8));
    CHECK(row.training_steps == (row.variant == "learned" ? transforms * 1500 : 0));
  }
}

DEVICE_TEST("sweep: a variant that is wrong or idle is inaccurate") {
  const Row untrained = study(stream, {{"learned"}, {"forward"}, {32}, {9}, {}, 3}).at(0);
  CHECK(untrained.status == Status::inaccurate);
  CHECK(untrained.error > 0.1);
  CHECK(untrained.training_steps == 3);

  const Task task(Direction::forward, 32, 9, 0);
  Row row;
  row.error_bound = 1e9;
  Contender idle(stream, task, row);
  idle.call = [y = idle.output<c64>()](const Stream& /*stream*/) {};
  idle.measure(0);
  CHECK(row.status == Status::inaccurate);
  CHECK_FALSE(row.error.has_value());
}

DEVICE_TEST("sweep: a failure becomes a row, and the sweep goes on") {
  const std::vector<Row> rows = study(stream, {{"fft"}, {"forward"}, {1024}, {1 << 30, 9}});
  REQUIRE(rows.size() == 2);
  CHECK(rows[0].status == Status::failed);
  CHECK(rows[0].note.find("MiB of host memory") != std::string::npos);
  CHECK_FALSE(rows[0].seconds.has_value());
  CHECK(rows[1].status == Status::ok);

  const Row too_long = study(stream, {{"int8"}, {"forward"}, {1 << 21}, {1}}).at(0);
  CHECK(too_long.status == Status::failed);
  CHECK(too_long.note.find("size is 2097152") != std::string::npos);
}

DEVICE_TEST("sweep: kernels that are wrong, fault or do not compile cannot win") {
  const Problem problem = kPlanted.square_problem(1024);
  std::vector<Row> rows;
  sweep_problems(stream.device(), {&problem, 1},
                 {.timeout_seconds = 3, .tool = own_folder() / "structjit_planted_worker"},
                 appending_to(rows));
  std::vector<std::string_view> statuses(rows.size());
  std::ranges::transform(rows, statuses.begin(),
                         [](const Row& row) { return name_of(row.status); });
  REQUIRE(join(statuses, " ") == "ok inaccurate failed failed failed failed ok");
  CHECK(rows[1].note.starts_with("wrong: "));
  CHECK(rows[3].note.starts_with("hung: "));
  CHECK(std::ranges::count_if(rows, &Row::can_win) == 2);
  CHECK(rows.back().error > 0);
  CHECK(rows.back().error_bound == 4e-5);
  CHECK(rows.back().memory_bytes >= 3 * sizeof(float) * 1024 * 1024);
}

DEVICE_TEST("tool: sweep writes a report, for a limit sweep and for a workload") {
  const TemporaryFolder folder;
  const std::string output = folder.path() / "report.json";
  const auto sweep = [&](const std::string& options) {
    return tool(concat("sweep --device ", stream.device(), " --output ", output, " ", options),
                folder.path());
  };
  expect(sweep("--limit 128 --variants fft --directions inverse --seconds 0"), 0,
         {"[2/2]", "Winners"});
  const report::Report limits = report::read_report(output);
  REQUIRE(limits.rows.size() == 2);
  CHECK(limits.rows[1].cell == report::Cell{to_string(stream.device()),
                                            device_info(stream.device()).model, "inverse", 128,
                                            4096});
  CHECK(limits.rows[1].limit);
  CHECK(limits.runs.at(0).command.ends_with("--seconds 0"));

  const std::string workload = folder.path() / "workload.json";
  write_file(workload, R"({"problems": [{"op": "bit_reverse", "elements": [64, 4096]}]})");
  expect(sweep(workload), 0, {R"({"op":"bit_reverse","elements":4096}  groups)"});
  CHECK(report::read_report(output).rows.size() == 4);
  CHECK(report::read_report(output).runs.size() == 2);
  expect(sweep("--sizes 1073741824 --batches 1073741824 --variants fft"), 1, {"failed"});
}

TEST_CASE("tool: sweep names a bad argument, and writes nothing") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  const std::string notes = folder.path() / "notes";
  write_file(notes, "not a report");
  const auto before = files_under(folder.path());
  const auto refused = [&](const std::string& options, std::string_view words) {
    expect(tool(concat("sweep --output ", folder.path().string(), "/new ", options), ""), 2,
           {words});
  };
  refused("--sizes 64,100", "a size is 100");
  refused("--limit 32", "the limit is 32");
  refused("--limit --sizes 64", "excludes");
  refused("--batches 0", "a batch is 0");
  refused("--variants fft,ftt", "no variant \"ftt\"");
  refused("--directions up", "forward, inverse, welch, filter");
  refused("--variants fused --directions forward", "nothing to sweep");
  refused("--steps -1", "steps are -1");
  refused("--seconds nan", "seconds for a row");
  refused("--device cpu,tpu", "\"tpu\"");
  refused(notes, "not JSON");
  expect(tool("sweep --device cpu --output " + notes, ""), 2, {"will not be written over"});
  CHECK(files_under(folder.path()) == before);
}
