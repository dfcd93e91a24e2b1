#include "runtime/engine/tuning.hpp"

#include <atomic>

#include "core/host_limits.hpp"
#include "core/log.hpp"
#include "runtime/engine/bench.hpp"
#include "runtime/engine/building.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit {
namespace {

using Clock = std::chrono::steady_clock;

struct Built {
  std::optional<Executable> executable;
  std::string failure{autotune::kNotTried};
};

/// Starts no compile, except the first, that would probably end past the deadline.
std::vector<Built> build_all(const StreamState& stream, Session& session, const Problem& bucket,
                             std::span<const Config> candidates, autotune::Deadline deadline) {
  std::vector<Built> built(candidates.size());
  std::atomic<Clock::duration> last{};
  run_on_all_cores(built.size(), [&](std::size_t i) {
    const auto start = Clock::now();
    if (i > 0 && start + last.load() > deadline) return;
    try {
      built[i].executable = build(stream, session, bucket, candidates[i]);
    } catch (const Error& error) {
      built[i].failure = concat("failed: ", error.what());
    }
    last = Clock::now() - start;
  });
  return built;
}

}  // namespace

cache::Record tune(const Stream& stream, Session& session, const Problem& problem,
                   std::span<const Config> candidates, autotune::Deadline deadline) {
  const StreamState& state = StreamState::of(stream);
  Bench bench(stream, problem, CacheState::warm);
  // A third of what is left is kept for the timing.
  const autotune::Deadline build_deadline = deadline - (deadline - Clock::now()) / 3;
  const std::vector<Built> built =
      build_all(state, session, bucket_of(problem), candidates, build_deadline);

  const auto check = [&](std::size_t i) {
    return built[i].executable ? bench.check(*built[i].executable) : built[i].failure;
  };
  const auto measure = [&](std::size_t i) { return bench.measure(built[i].executable.value()); };
  const autotune::Outcome outcome = autotune::search({candidates.size(), check, measure}, deadline);
  ++counters.tunings;
  return record_of(state.backend->target(), problem, candidates, outcome);
}

cache::Record record_of(const Target& target, const Problem& problem,
                        std::span<const Config> candidates, const autotune::Outcome& outcome) {
  cache::Record record{.device_model = target.model,
                       .problem = to_json(problem),
                       .config = outcome.winner ? to_string(candidates[*outcome.winner]) : "",
                       .architecture = target.architecture,
                       .multiprocessors = target.multiprocessors};
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const auto& [seconds, verdict] = outcome.standings[i];
    record.attempts.push_back({to_string(candidates[i]), seconds, verdict});
    log(verdict.starts_with("wrong") ? LogLevel::warning : LogLevel::info, "tuning ",
        problem.operation->name(), ": ", to_string(candidates[i]), ": ", seconds * 1e6, " us, ",
        verdict.empty() ? "chosen" : verdict);
  }
  return record;
}

}  // namespace structjit
