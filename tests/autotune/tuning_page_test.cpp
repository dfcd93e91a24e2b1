#include "autotune/report/tuning.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using State = TuneResult::State;

namespace {

/// Checks that the page has each of `parts`, in their order.
void check_in_order(const std::string& page, std::initializer_list<std::string_view> parts) {
  std::size_t at = 0;
  for (const std::string_view part : parts) {
    at = page.find(part, at);
    REQUIRE_MESSAGE(at != std::string::npos, part);
  }
}

}  // namespace

TEST_CASE("tuning page: it ranks problems by traffic, draws to scale, and keeps texts as text") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "workload.json";
  write_file(path, R"({"problems": [
      {"op": "linear_recurrence", "length": 4096, "calls": 1},
      {"op": "linear_recurrence", "length": 1024, "calls": 12}]})");
  const Workload workload = read_workload_to_run(path, settings());
  const std::vector<TunedProblem> problems{
      {{.problem = to_json(workload.problems[0])}},
      {{.problem = to_json(workload.problems[1]),
        .state = State::tuned,
        .config = "quick",
        .first_seconds = 4e-6,
        .best_seconds = 2e-6,
        .copy_seconds = 1e-6,
        .faults = {"bad: failed: <script>"}},
       cache::Record{
           .device_model = "",
           .problem = "",
           .config = "quick",
           .attempts = {{"first", 4e-6, "slower"}, {"bad", 0, "failed"}, {"quick", 2e-6}}}}};

  const std::string page = report::to_tuning_page("<b>chip", workload, problems);
  CHECK(report::is_tuning_page(page));
  CHECK_FALSE(report::is_own_page(page));
  CHECK(page.find("<script>") == std::string::npos);
  check_in_order(page, {"&#60;b&#62;chip",
                        "2 problems: 1 tuned, 1 not reached",
                        "75%",
                        "1. linear_recurrence, tuned",
                        "width='330'",
                        "75%",
                        "2. linear_recurrence, not reached",
                        "width='110'",
                        "25%",
                        "Gain over the first choice",
                        "100.0%",
                        "Share of the limit",
                        "50%",
                        ">quick<",
                        "width='165'",
                        "#009e73",
                        "2 us",
                        ">first<",
                        "width='330'",
                        "#0072b2",
                        "4 us",
                        "Faults",
                        "&#60;script&#62;",
                        "Problems",
                        "<td>1</td><td>12</td>",
                        "<td>quick</td>",
                        "<td>2</td><td>1</td>",
                        "</html>"});
}

TEST_CASE("tuning page: tune writes one under a name in .html, and over no other file") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  const std::string page = folder.path() / "Report.HTML";
  write_file(workload,
             R"({"problems": [{"op": "linear_recurrence", "sequences": 2, "length": 1e5}]})");
  const auto tune = [&](const std::string& report, const std::string& more = "") {
    return tool(concat("tune ", workload, " --device cpu --report ", report, more), folder.path());
  };
  const auto check_refusal = [](const std::string& command, std::string_view cause) {
    CHECK(expect(command, 2, {cause}).find("[1/1]") == std::string::npos);
  };
  check_refusal(tune(folder.path() / "workload.json/report.html"), "report.html");
  check_refusal(tune(page, " --output " + page), "would write over the records");
  check_refusal(tune(page, " --budget -1"), "budget");
  CHECK_FALSE(std::filesystem::exists(page));
  write_file(page, "<p>Mine</p>");
  check_refusal(tune(page), "would write over");
  CHECK(contents_of(page) == "<p>Mine</p>");

  std::filesystem::remove(page);
  for (const char* state : {"1 tuned", "1 resumed"}) {
    expect(tune(page), 0, {state});
    check_in_order(contents_of(page), {state, "Their candidates", "<rect", "linear_recurrence"});
  }
}
