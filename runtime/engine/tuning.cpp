#include "runtime/engine/tuning.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "runtime/core/counters.hpp"
#include "runtime/core/host_limits.hpp"
#include "runtime/core/log.hpp"
#include "runtime/engine/building.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/trial.hpp"

namespace structjit {
namespace {

using Clock = std::chrono::steady_clock;

/// Short calls are repeated until one timing covers this many bytes, to rise above the timer's
/// noise.
constexpr double kBytesPerTiming = 256e6;
constexpr int kMaxRepeats = 16;

struct Built {
  std::optional<Executable> executable;
  std::string failure = "not tried: the time was up";
};

/// Starts no compile, except the first, that would probably end past the deadline.
std::vector<Built> build_all(const StreamState& stream, Session& session, const Problem& bucket,
                             std::span<const Config> candidates, autotune::Deadline deadline) {
  std::vector<Built> built(candidates.size());
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    Clock::duration last{};
    for (std::size_t i = next++; i < built.size(); i = next++) {
      const auto start = Clock::now();
      if (i > 0 && start + last > deadline) return;
      try {
        built[i].executable = build(stream, session, bucket, candidates[i]);
      } catch (const Error& error) {
        built[i].failure = concat("failed: ", error.what());
      }
      last = Clock::now() - start;
    }
  };
  std::vector<std::future<void>> helpers;
  const std::size_t threads = std::min(built.size(), static_cast<std::size_t>(usable_cores()));
  for (std::size_t i = 1; i < threads; ++i) {
    // Where no thread can be started, the work is deferred, and is done by then.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return built;
}

}  // namespace

cache::Record tune(const Stream& stream, Session& session, const Problem& problem,
                   std::span<const Config> candidates, autotune::Deadline deadline) {
  const StreamState& state = StreamState::of(stream);
  Trial trial(stream);
  const std::shared_ptr<const void> operands = problem.operation->set_up(problem, trial);
  // A third of what is left is kept for the timing.
  const autotune::Deadline build_deadline = deadline - (deadline - Clock::now()) / 3;
  const std::vector<Built> built =
      build_all(state, session, bucket_of(problem), candidates, build_deadline);

  const auto run = [&](std::size_t i) { built[i].executable.value().run(stream, operands.get()); };
  const auto check = [&](std::size_t i) {
    if (!built[i].executable) return built[i].failure;
    trial.poison();
    run(i);
    return trial.disagreement();
  };
  const int repeats = static_cast<int>(std::clamp<double>(
      kBytesPerTiming / problem.operation->bytes_moved(problem), 1, kMaxRepeats));
  const auto measure = [&](std::size_t i) {
    // A GPU that is still busy when the timing starts does not count the host's time to launch.
    if (state.device.kind == DeviceKind::cuda) run(i);
    const auto repeat = [&] {
      for (int round = 0; round < repeats; ++round) run(i);
    };
    return state.backend->time(state.native_queue, repeat) / repeats;
  };
  const autotune::Outcome outcome = autotune::search({candidates.size(), check, measure}, deadline);
  ++counters.tunings;

  cache::Record record{state.backend->target().model, to_json(problem),
                       outcome.winner ? to_string(candidates[*outcome.winner]) : ""};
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
