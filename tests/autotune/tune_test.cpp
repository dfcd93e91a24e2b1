#include <sched.h>

#include <nlohmann/json.hpp>

#include "autotune/records.hpp"
#include "autotune/tuning_run.hpp"
#include "core/shared_library.hpp"
#include "runtime/engine/bench.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using State = TuneResult::State;

namespace {

/// A workload of three problems, and a cache that is the process's own while this lives.
class Workshop {
 public:
  Workshop() {
    write_file(path("workload.json"), R"({"problems": [
        {"op": "linear_recurrence", "dtype": ["f32", "f16", "bf16"], "sequences": 2, "length": 1e5}]})");
    set_settings(folder_.fresh_settings());
  }
  ~Workshop() { set_settings(before_); }
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;

  [[nodiscard]] std::string path(const char* name) const { return folder_.path() / name; }

  [[nodiscard]] std::vector<State> tune(const Stream& stream, const TuneOptions& options) const {
    std::vector<State> states;
    for (const TuneResult& result :
         tune_workload(stream.device(), path("workload.json"), options)) {
      states.push_back(result.state);
    }
    return states;
  }

 private:
  Settings before_ = settings();
  TemporaryFolder folder_;
};

}  // namespace

DEVICE_TEST("tune: candidates that are wrong, fault or hang are recorded, and the run goes on") {
  const Workshop shop;
  const Problem problem = kPlanted.square_problem(1024);
  const TuneResult result = tune_problems(stream.device(), {{problem}, {0}},
                                          {.timeout_seconds = 3,
                                           .report = shop.path("report.json"),
                                           .tool = own_folder() / "structjit_planted_worker"})
                                .at(0);
  INFO(contents_of(shop.path("report.json")));
  CHECK(result.state == State::tuned);
  CHECK(result.config ==
        to_string(kPlanted.candidates(problem, backend_of(stream.device()).target()).back()));
  CHECK(result.first_seconds > result.best_seconds);
  CHECK(result.copy_seconds > 0);
  REQUIRE(result.faults.size() == 5);
  CHECK(result.faults[0].starts_with("idle: wrong: element 0 of y"));
  CHECK(result.faults[1].starts_with("fault: faulted: "));
  CHECK(result.faults[2] == "hang: hung: no answer within 3 s");
  CHECK(result.faults[3].starts_with("broken: failed: "));
  CHECK(result.faults[4].starts_with("flaky: faulted: the worker died of signal 9"));

  const auto reported = nlohmann::json::parse(contents_of(shop.path("report.json")))["results"][0];
  CHECK(reported["faults"] == result.faults);
  CHECK(reported["gain"] == result.first_seconds / result.best_seconds);
  CHECK(reported["record"]["attempts"].size() == 7);
}

TEST_CASE("tune: a spent budget leaves work for the next run, which takes it up") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const Workshop shop;
  CHECK(shop.tune(*stream, {.budget_seconds = 0.001}) ==
        std::vector{State::partial, State::not_reached, State::not_reached});
  CHECK(shop.tune(*stream, {}) == std::vector(3, State::tuned));
  const std::vector<std::string> output{shop.path("records.json")};
  CHECK(shop.tune(*stream, {.output = output[0]}) == std::vector(3, State::resumed));
  CHECK(read_records(output).size() == 3);

  // A search that is cut short does not replace one that was finished.
  const std::string before = contents_of(output[0]);
  CHECK(shop.tune(*stream, {.budget_seconds = 0.001, .output = output[0], .again = true}).at(0) ==
        State::partial);
  CHECK(contents_of(output[0]) == before);
}

TEST_CASE("tune: a record that was timed warm does not serve a cold run") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const Workshop shop;
  write_file(shop.path("workload.json"),
             R"({"problems": [{"op": "linear_recurrence", "sequences": 2, "length": 1e4}]})");
  CHECK(shop.tune(*stream, {}) == std::vector{State::tuned});
  CHECK(shop.tune(*stream, {.cold = true}) == std::vector{State::tuned});
  CHECK(shop.tune(*stream, {.cold = true}) == std::vector{State::resumed});
}

TEST_CASE("tune: the budget goes first where the time does, and the summary is short") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const Workshop shop;
  write_file(shop.path("workload.json"), R"({"problems": [
      {"op": "linear_recurrence", "sequences": {"from": 4, "to": 1e6}, "length": {"from": 1, "to": 1e6}},
      {"op": "linear_recurrence", "sequences": 2, "length": 4e5, "calls": 10},
      {"op": "linear_recurrence", "sequences": 2, "length": 1e5, "calls": 360}]})");
  const std::string output =
      expect(tool(concat("tune ", shop.path("workload.json"),
                         " --device cpu --budget 0.001 --report ", shop.path("report.json")),
                  ""),
             0,
             {"[1/401] partial", "360    90%", "and 400 more",
              "401 problems: 1 partial, 400 not reached"});
  CHECK(std::ranges::count(output, '\n') < 20);
  const auto last = nlohmann::json::parse(contents_of(shop.path("report.json")))["results"].back();
  CHECK(last["calls"] == 360);
  CHECK(last["state"] == "partial");

  write_file(shop.path("workload.json"), R"({"problems": [
      {"op": "linear_recurrence", "sequences": 2, "length": [1e5, 4e5]}]})");
  CHECK(shop.tune(*stream, {.budget_seconds = 0.001}) ==
        std::vector{State::not_reached, State::partial});
}

TEST_CASE("tune: the tool keeps what it has done after Ctrl-C, and resumes") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const Workshop shop;
  const std::string tune =
      concat("tune ", shop.path("workload.json"), " --device cpu --output ",
             shop.path("records.json"), " --report ", shop.path("report.json"));
  const std::string log = shop.path("log");
  // On one core each problem waits for its own compiles, so the signal comes in time.
  expect(concat("taskset -c ", sched_getcpu(), " ", tool(tune, ""), " 2>", log,
                " & until grep -qs '1/3' ", log,
                " || ! kill -0 $!; do sleep 0.01; done; kill -INT $!; wait $!"),
         130, {"first choice", "tuned", "not reached"});
  CHECK(contents_of(log).find("fault") == std::string::npos);
  CHECK(contents_of(shop.path("report.json")).find("not reached") != std::string::npos);
  const std::string output = expect(tool(tune, ""), 0, {"resumed", "tuned"});
  CHECK(output.find("not reached") == std::string::npos);
}

TEST_CASE("tune: a bad option is refused before any work, and no file is written over") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const Workshop shop;
  const std::string workload = shop.path("workload.json");
  const std::string before = contents_of(workload);
  const auto check = [&](ErrorCode code, std::string_view words, const TuneOptions& options) {
    check_error(code, {words}, [&] { (void)shop.tune(*stream, options); });
  };
  check(ErrorCode::invalid_argument, "budget is -1", {.budget_seconds = -1});
  check(ErrorCode::invalid_argument, "it is a workload", {.output = workload});
  check(ErrorCode::invalid_argument, "will not be written over", {.report = workload});
  check(ErrorCode::invalid_argument, "could not write", {.output = shop.path("absent/records")});
  check(ErrorCode::invalid_argument, "would write over the records",
        {.output = shop.path("both"), .report = shop.path("./both")});
  CHECK_FALSE(std::filesystem::exists(shop.path("both")));
  check(ErrorCode::unavailable, "could not start", {.tool = shop.path("absent")});
  check(ErrorCode::unavailable, "did not start as a worker", {.tool = "/bin/true"});
  CHECK(contents_of(workload) == before);
}

DEVICE_TEST("tune: the cache is emptied for a problem that would not stay in it") {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  CHECK_FALSE(Bench(stream, kPlanted.square_problem(64), CacheState::as_in_use).is_cold());
  CHECK(Bench(stream, kPlanted.square_problem(64), CacheState::cold).is_cold());
  constexpr std::size_t kBytes = std::size_t{3} * 4 * 4096 * 4096;
  CHECK(Bench(stream, kPlanted.square_problem(4096), CacheState::as_in_use).is_cold() ==
        (kBytes > state.backend->cache_bytes() / 2));
}
