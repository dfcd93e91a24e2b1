#include <cmath>

#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/ops/scan/schema.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// Every policy has several candidates for a few long rows.
CountingScan tunable_scan(const Stream& stream, std::int64_t length = 300000) {
  return {stream, 2, length};
}

std::string config_of(const Stream& stream, CountingScan& scan) {
  return prepare(stream, std::ref(scan)).at(0).config;
}

}  // namespace

DEVICE_TEST("tuning: an in-place call can trigger it, and its record serves nearby shapes") {
  const TemporaryFolder cache;
  CountingScan scan = tunable_scan(stream);
  const Stream first = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  CHECK(scan.count(first).tunings == 1);
  CHECK(scan.count(first).tunings == 0);

  CountingScan nearby = tunable_scan(stream, 400001);
  const Stream restarted = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  const Stats stats = nearby.count(restarted);
  CHECK(stats.tunings + stats.compiles == 0);
  CHECK(stats.record_hits == 1);
  CHECK(config_of(restarted, nearby) == config_of(first, scan));

  CHECK(scan.count(stream.with_settings(cache.fresh_settings(TuneMode::full))).tunings == 1);
  CHECK(scan.count(stream.with_settings(cache.fresh_settings(TuneMode::full))).tunings == 0);
}

DEVICE_TEST("tuning: a new size adopts the nearest one's winner, until it is far larger") {
  const TemporaryFolder cache;
  const Target& target = backend_of(stream.device()).target();
  const auto fresh = [&](TuneMode mode) {
    return stream.with_settings(cache.fresh_settings(mode));
  };
  CountingScan scan(stream, 64, 1 << 15);
  const Problem problem =
      problem_from_json(prepare(fresh(TuneMode::off), std::ref(scan)).at(0).problem, operations());
  const std::vector<Config> ranked = problem.operation->candidates(bucket_of(problem), target);
  const auto store_record = [&](std::int64_t divisor, std::size_t winner,
                                const std::string& model) {
    auto tuned = decltype(ops::scan::kLinearRecurrence)::restore(problem);
    tuned.length /= divisor;
    const Problem other = ops::scan::kLinearRecurrence.erase(tuned);
    const cache::Record record{
        model, to_json(other), to_string(ranked.at(winner)), false, {{to_string(ranked[0]), 1}}};
    cache::Store(cache.path(), 1 << 30)
        .write(cache::Shelf::records, record_key(other, model), {to_json(record)});
  };
  // Whether a search starts shows in the first thing that it asks for.
  struct Watching final : Allocator {
    void* allocate(std::size_t /*bytes*/, const Stream& /*stream*/) override {
      searched = true;
      return nullptr;
    }
    void deallocate(void* /*data*/, std::size_t /*bytes*/,
                    const Stream& /*stream*/) noexcept override {}
    bool searched = false;
  };
  const auto outcome = [&](TuneMode mode) {
    const auto watching = std::make_shared<Watching>();
    const std::string config = config_of(fresh(mode).with_allocator(watching), scan);
    return watching->searched ? "a search" : config;
  };

  store_record(2, 1, "another device");
  store_record(32, 1, target.model);
  CHECK(outcome(TuneMode::quick) == "a search");
  store_record(16, 0, target.model);
  CHECK(outcome(TuneMode::quick) == to_string(ranked[0]));
  store_record(4, 1, target.model);
  CHECK(outcome(TuneMode::quick) == to_string(ranked[1]));
  CHECK(outcome(TuneMode::off) == to_string(ranked[0]));
  CHECK(outcome(TuneMode::full) == "a search");
}

DEVICE_TEST("tuning: one search serves the next sizes, with no cache on disk") {
  const TemporaryFolder cache;
  Settings in_memory = cache.fresh_settings(TuneMode::quick);
  in_memory.cache_dir.clear();
  const Stream own = stream.with_settings(in_memory);
  CHECK(tunable_scan(stream).count(own).tunings == 1);
  for (const std::int64_t length : {600000, 1200000})
    CHECK(tunable_scan(stream, length).count(own).tunings == 0);
}

DEVICE_TEST("tuning: a kernel that a small size loaded serves every other, with no search") {
  const TemporaryFolder cache;
  const Stream untuned = stream.with_settings(cache.fresh_settings(TuneMode::off));
  CountingScan small = tunable_scan(stream, 140000);
  CountingScan larger = tunable_scan(stream);
  REQUIRE(config_of(untuned, small) == config_of(untuned, larger));

  const Stream own = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  CHECK(small.count(own).tunings == 0);
  const Stats stats = larger.count(own);
  CHECK(stats.tunings + stats.compiles == 0);
  CHECK(larger.count(stream.with_settings(cache.fresh_settings(TuneMode::quick))).tunings == 1);
}

DEVICE_TEST("tuning: a far larger size whose first choice lost an earlier search is not searched") {
  using ops::scan::RecurrenceProblem;
  static const auto& scan = ops::scan::kLinearRecurrence;
  static std::vector<Config> ranking;
  const OperationParts<RecurrenceProblem>::BackEnd ranked{
      [](const RecurrenceProblem&, const Target&) { return ranking; },
      [](const RecurrenceProblem& bucket, const Config& config, const Target& target) {
        return scan.plan(scan.erase(bucket), config, target);
      }};
  static const std::remove_cvref_t<decltype(scan)> steep{
      {.name = "steep",
       .cuda = ranked,
       .cpu = ranked,
       .bytes_moved = [](const RecurrenceProblem& own) { return std::pow(own.sequences, 30.0); },
       .set_up = [](const RecurrenceProblem& own,
                    Trial& trial) { return scan.set_up(scan.erase(own), trial); }}};

  const TemporaryFolder cache;
  const Stream tuned = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  const StreamState& state = StreamState::of(tuned);
  const DeviceScope scope(*state.backend, state.native_queue);
  RecurrenceProblem problem{};
  problem.sequences = 2;
  problem.length = 1 << 18;
  problem.channels = 1;
  ranking = scan.candidates(scan.erase(problem), state.backend->target());
  ranking.resize(2);
  // On a busy machine the search would have no time to compile them both.
  for (const Config& config : ranking)
    REQUIRE(build(state, state.session(), bucket_of(steep.erase(problem)), config));
  const auto before = stats().tunings;
  if (select(tuned, state.session(), steep.erase(problem)).config == ranking.front())
    std::ranges::reverse(ranking);
  problem.sequences = 4;
  CHECK(select(tuned, state.session(), steep.erase(problem)).config == ranking.front());
  CHECK(stats().tunings == before + 1);
}

DEVICE_TEST("tuning: it is skipped when off, deterministic or small") {
  const TemporaryFolder cache;
  Settings deterministic = cache.fresh_settings(TuneMode::quick);
  deterministic.deterministic = true;
  CHECK(tunable_scan(stream).count(stream.with_settings(deterministic)).tunings == 0);
  CHECK(tunable_scan(stream).count(stream.with_settings(cache.fresh_settings())).tunings == 0);
  CHECK(tunable_scan(stream, 40000)
            .count(stream.with_settings(cache.fresh_settings(TuneMode::quick)))
            .tunings == 0);
}

DEVICE_TEST("tuning: a record is followed, unless it is stale or the mode is deterministic") {
  const TemporaryFolder cache;
  CountingScan scan = tunable_scan(stream);
  const Target& target = backend_of(stream.device()).target();
  const std::string json = prepare(stream, std::ref(scan)).at(0).problem;
  const Problem problem = problem_from_json(json, operations());
  const std::vector<Config> ranked = problem.operation->candidates(bucket_of(problem), target);
  const auto store_record = [&](const std::string& config) {
    cache::Store(cache.path(), 1 << 30)
        .write(cache::Shelf::records, record_key(problem, target.model),
               {to_json(cache::Record{target.model, json, config})});
  };

  store_record(to_string(ranked.at(1)));
  CHECK(config_of(stream.with_settings(cache.fresh_settings()), scan) == to_string(ranked[1]));
  Settings deterministic = cache.fresh_settings();
  deterministic.deterministic = true;
  CHECK(config_of(stream.with_settings(deterministic), scan) == to_string(ranked[0]));

  store_record("retired width=3");
  CHECK(config_of(stream.with_settings(cache.fresh_settings()), scan) == to_string(ranked[0]));
}

DEVICE_TEST("tuning: a fast but wrong candidate loses, and the record says why") {
  static constexpr std::array<std::string_view, 1> kIdle{"idle"};
  static constexpr Planted kWithIdle{kIdle};
  const TemporaryFolder cache;
  const Stream tuned = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  const StreamState& state = StreamState::of(tuned);
  const DeviceScope scope(*state.backend, state.native_queue);
  const Problem problem = kWithIdle.square_problem(1024);

  const Warnings warnings;
  CHECK(select(tuned, state.session(), problem).config.kernel != "idle");
  const auto entry = state.session().store().read(
      cache::Shelf::records, record_key(problem, state.backend->target().model));
  const cache::Attempt idle =
      cache::record_from_json(entry.value().metadata).value().attempts.at(0);
  CHECK(idle.config == "idle");
  CHECK(idle.verdict.starts_with("wrong: element 0 of y is"));
  CHECK(warnings.messages.size() == 1);
}

DEVICE_TEST("tuning: the butterfly family's trials agree with its kernels") {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  for (
      const char* json :
      {R"({"op":"butterfly_multiply","dtype":"bf16","blocks":"many","size":64,"rows":99,"stacks":3})",
       R"({"op":"butterfly_multiply","dtype":"c64","backward":true,"grad_twiddle":true,"size":32,
            "base4":true,"blocks":"two","shared_input":true,"rows":99,"stacks":2})",
       R"({"op":"butterfly_multiply","backward":true,"rows":5})",
       R"({"op":"hadamard_transform","dtype":"f16","size":512,"rows":9})",
       R"({"op":"hadamard_kronecker","factor":"transposed","order":12,"size":8,"rows":9})",
       R"({"op":"hadamard_kronecker","dtype":"f16","factor":"given","order":5,"size":8,"rows":9})",
       R"({"op":"diag_mult","dtype":"c128","summed":true,"elements":3000})"}) {
    const Problem problem = problem_from_json(json, operations());
    const auto configs = problem.operation->candidates(bucket_of(problem), state.backend->target());
    const cache::Record record = tune(stream, state.session(), problem, {configs.data(), 1},
                                      std::chrono::steady_clock::now());
    CHECK_MESSAGE(record.attempts.at(0).verdict.empty(), record.problem,
                  record.attempts[0].verdict);
  }
}

DEVICE_TEST("tuning: the trial's reference agrees with every kind of problem") {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  for (const char* fields :
       {R"("dtype":"c64","log_coefficients":true,"backward":true,"grad_c":true,"reverse":true)",
        R"("dtype":"bf16","wide_c":true,"layout":"channels_last","channels":24,"reverse":true)",
        R"("dtype":"f64","backward":true,"grad_c":true,"coefficients":"constant")",
        R"("dtype":"f16","backward":true,"grad_c":true,"coefficients":"shared","nested":true)",
        R"("backward":true,"unaligned":true,"coefficients":"strided")"}) {
    const Problem problem = problem_from_json(
        concat(R"({"op":"linear_recurrence","sequences":48,"length":777,)", fields, "}"),
        operations());
    const auto configs = problem.operation->candidates(bucket_of(problem), state.backend->target());
    const cache::Record record = tune(stream, state.session(), problem, {configs.data(), 1},
                                      std::chrono::steady_clock::now());
    CHECK_MESSAGE(record.attempts.at(0).verdict.empty(), record.problem,
                  record.attempts[0].verdict);
  }
}
