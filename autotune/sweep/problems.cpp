#include <algorithm>

#include "autotune/remote_bench.hpp"
#include "autotune/sweep/failures.hpp"
#include "autotune/sweep/sweep.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::sweep {
namespace {

using report::Row;
using report::Status;

constexpr int kTimings = 7;
/// What is not compiled ahead in this time is compiled when its turn comes.
constexpr Seconds kCompileAhead{600};

void assess(RemoteBench& bench, const Config& config, Row& row) {
  try {
    const std::string verdict = bench.check(config);
    if (!verdict.empty() && !verdict.starts_with("wrong")) throw CandidateFailed(verdict);
    const auto [accuracy, bytes] = bench.assess(config);
    row.error_bound = accuracy.bound;
    row.memory_bytes = bytes;
    row.judge(accuracy.error);
    if (verdict.empty()) return;
    // It may be wrong only now and then.
    row.status = Status::inaccurate;
    row.note = excerpt(verdict);
  } catch (const CandidateFailed& failure) {
    mark_failed(row, failure.what());
  }
}

/// They take turns, so that a drifting clock favours none. A wrong kernel is not run again.
void time_in_turn(RemoteBench& bench, std::span<const Config> configs, std::span<Row> rows) {
  std::vector<std::vector<double>> timings(rows.size());
  for (int round = 1; round <= kTimings; ++round) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].status != Status::ok) continue;
      try {
        timings[i].push_back(bench.measure(configs[i]));
        rows[i].seconds = autotune::median(timings[i]);
        rows[i].timings = round;
      } catch (const CandidateFailed& failure) {
        mark_failed(rows[i], failure.what());
      }
    }
  }
}

std::vector<Row> sweep_problem(RemoteBench& bench, Device device, const Problem& problem) {
  const Target& target = backend_of(device).target();
  const std::vector<Config> configs = problem.operation->candidates(bucket_of(problem), target);
  const report::Cell cell{to_string(device), target.model, to_minimal_json(problem)};
  std::vector<Row> rows;
  std::vector<std::pair<Problem, Config>> candidates;
  for (const Config& config : configs) {
    rows.push_back({.cell = cell, .variant = to_string(config), .tier = config.kernel});
    candidates.emplace_back(problem, config);
  }
  rows.front().note = "the policy's first choice";
  record_failure(rows, [&] {
    bench.compile(candidates, kCompileAhead);
    bench.open(problem);
    for (std::size_t i = 0; i < rows.size(); ++i) assess(bench, configs[i], rows[i]);
    time_in_turn(bench, configs, rows);
  });
  return rows;
}

}  // namespace

void sweep_problems(Device device, std::span<const Problem> problems, const TuneOptions& options,
                    const Listener& listener) {
  RemoteBench bench(device, options);
  std::size_t done = 0;
  for (const Problem& problem : problems)
    listener(sweep_problem(bench, device, problem), ++done, problems.size());
}

}  // namespace structjit::sweep
