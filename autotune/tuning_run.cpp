#include "autotune/tuning_run.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <ranges>

#include <structjit/diagnostics.hpp>

#include "autotune/records.hpp"
#include "autotune/remote_bench.hpp"
#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/host_limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

using cache::Json;

constexpr int kFormat = 1;
constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20;

bool is_fault(std::string_view verdict) {
  return std::ranges::any_of(std::array{"wrong", "faulted", "hung", "failed"},
                             [&](const char* word) { return verdict.starts_with(word); });
}

std::optional<double> speed_beside(double other_seconds, const TuneResult& result) {
  if (other_seconds == 0 || result.best_seconds == 0) return {};
  return other_seconds / result.best_seconds;
}

Json describe(const TunedProblem& problem, std::uint64_t calls) {
  const auto& [result, record] = problem;
  return {{"problem", Json::parse(result.problem)},
          {"calls", calls},
          {"state", name_of(result.state)},
          {"gain", cache::or_null(gain_of(result))},
          {"share_of_limit", cache::or_null(share_of_limit(result))},
          {"faults", result.faults},
          {"record", record ? Json::parse(to_json(*record)) : Json()}};
}

TunedProblem tuned_problem(TuneResult::State state, const cache::Record& record) {
  TuneResult result{.problem = record.problem,
                    .state = state,
                    .config = record.config,
                    .first_seconds = record.attempts.empty() ? 0 : record.attempts.front().seconds,
                    .best_seconds = record.best_seconds(),
                    .copy_seconds = record.copy_seconds};
  for (const auto& [config, seconds, verdict] : record.attempts) {
    if (is_fault(verdict)) result.faults.push_back(concat(config, ": ", verdict));
  }
  return {result, record};
}

/// Throws an Error, and leaves it alone, if the file exists and is not a report.
void write_report(const std::filesystem::path& path, const Target& device,
                  std::span<const TunedProblem> problems, std::span<const std::uint64_t> calls) {
  Json report{{"format", kFormat},
              {"library_version", version()},
              {"device_model", device.model},
              {"architecture", device.architecture},
              {"results", Json::array()}};
  for (std::size_t i = 0; i < problems.size(); ++i)
    report["results"].push_back(describe(problems[i], calls[i]));
  cache::update_user_file(path, kMaxReportBytes, [&](std::string_view earlier) {
    cache::within(concat(path.string(), " will not be written over as a report"), [&] {
      if (earlier.empty()) return;
      const Json document = cache::parse_document(earlier, kFormat);
      cache::list_at(document, "results");
      cache::text_at(document, "library_version");
      cache::text_at(document, "device_model");
    });
    return cache::to_text(report, 2) + "\n";
  });
}

using Clock = std::chrono::steady_clock;
using State = TuneResult::State;

/// With a small budget it is better to finish a few searches than to start them all.
constexpr Seconds kLeastShare{10};

Clock::time_point after(Seconds seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(seconds);
}

/// One Problem that is to be searched.
struct Job {
  std::size_t position;  ///< In the workload.
  Problem problem;
  std::vector<Config> candidates;
  std::optional<cache::Record> earlier;
  double weight = 0;       ///< The share of the program's time that its search can shorten.
  double weight_left = 0;  ///< With those of the jobs after it.
};

autotune::Outcome search(RemoteBench& bench, const Job& job, autotune::Deadline deadline) {
  std::map<std::string, std::string> verdicts;
  if (job.earlier && !job.earlier->exhaustive) {
    // Waiting for these again could use up the share again, and the search would never finish.
    for (const auto& [config, seconds, verdict] : job.earlier->attempts) {
      if (verdict.starts_with("hung")) verdicts[config] = verdict;
    }
  }
  const auto check = [&](std::size_t i) {
    const std::string name = to_string(job.candidates[i]);
    if (!verdicts.contains(name)) verdicts[name] = bench.check(job.candidates[i]);
    return verdicts[name];
  };
  std::size_t measured = 0;
  const auto measure = [&](std::size_t i) { return bench.measure(job.candidates[measured = i]); };
  const autotune::Contest contest{job.candidates.size(), check, measure};
  for (;;) {
    try {
      autotune::Outcome outcome = autotune::search(contest, deadline);
      autotune::confirm(contest, outcome);
      return outcome;
    } catch (const CandidateFailed& failure) {
      // It had passed its check. The contest starts again without it.
      verdicts[to_string(job.candidates[measured])] = failure.what();
    }
  }
}

class TuningRun {
 public:
  TuningRun(Device device, const Workload& workload, const TuneOptions& options)
      : options_(options),
        calls_(workload.calls),
        end_(after(Seconds(options.budget_seconds))),
        target_(backend_of(device).target()),
        store_(default_session().store()),
        bench_(device, options) {
    // Both files are tried now, so that a bad path costs no tuning.
    if (cache::is_same_file(options.output, options.report))
      fail(ErrorCode::invalid_argument, "the report would write over the records in ",
           options.output);
    report();
    const Records filed = options.output.empty() ? Records() : merge_into_file(options.output, {});
    Records resumed;
    const std::vector<double> shares = shares_of_time(workload);
    for (const Problem& problem : workload.problems) {
      Job job{results_.size(), problem, problem.operation->candidates(bucket_of(problem), target_),
              earlier_record(problem, filed)};
      if (!options.again && is_finished(job) && (!options.cold || job.earlier->cold_cache)) {
        results_.push_back(tuned_problem(State::resumed, *job.earlier));
        merge(resumed, *job.earlier);
      } else {
        results_.push_back({{to_json(problem)}});
        if (job.candidates.size() > 1) job.weight = shares[job.position];
        jobs_.push_back(std::move(job));
      }
    }
    std::ranges::sort(jobs_, {},
                      [](const Job& job) { return std::pair(-job.weight, job.position); });
    double weight_left = 0;
    for (Job& job : std::views::reverse(jobs_)) job.weight_left = weight_left += job.weight;
    if (!options.output.empty()) merge_into_file(options.output, resumed);
  }

  std::vector<TunedProblem> run() {
    try {
      run_jobs();
    } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): the rest are "not reached".
    }
    report();
    return results_;
  }

 private:
  std::optional<cache::Record> earlier_record(const Problem& problem, const Records& filed) {
    const std::string key = record_key(problem, target_.model);
    const auto found = filed.find(key);
    return found != filed.end() ? found->second : cached_record(store_, key);
  }

  static bool is_finished(const Job& job) {
    return job.earlier && job.earlier->exhaustive &&
           std::ranges::any_of(job.candidates, [&](const Config& config) {
             return to_string(config) == job.earlier->config;
           });
  }

  void run_jobs() {
    const auto group = static_cast<std::size_t>(usable_cores());
    for (std::size_t done = 0; done < jobs_.size() && (done == 0 || Clock::now() < end_); ++done) {
      const std::span<const Job> left = std::span(jobs_).subspan(done);
      if (done % group == 0) compile_ahead(left, std::min(group, left.size()));
      const Job& job = left.front();
      try {
        results_[job.position] = tune(job, after(share_of(1, left)));
      } catch (const Error& error) {
        if (error.code() == ErrorCode::unavailable) throw;
        results_[job.position] = {
            {.problem = to_json(job.problem), .state = State::failed, .faults = {error.what()}}};
      }
      save(job);
      if (options_.on_progress) {
        options_.on_progress(results_[job.position].result, done + 1, jobs_.size());
      }
    }
  }

  /// The time for the next `count` of the `left` jobs.
  [[nodiscard]] Seconds share_of(std::size_t count, std::span<const Job> left) const {
    const Seconds remaining = end_ - Clock::now();
    Seconds share{};
    for (const Job& job : left.first(count)) {
      const Seconds own = job.weight > 0 ? remaining * (job.weight / left.front().weight_left)
                                         : remaining / left.size();
      share += std::max(own, kLeastShare);
    }
    return std::min(remaining, share);
  }

  /// One Problem has too few candidates to keep the cores busy, so several are compiled together.
  void compile_ahead(std::span<const Job> left, std::size_t count) {
    std::vector<std::pair<Problem, Config>> candidates;
    for (const Job& job : left.first(count)) {
      for (const Config& config : job.candidates) candidates.emplace_back(job.problem, config);
    }
    bench_.compile(candidates, share_of(count, left) * 2 / 3);
  }

  TunedProblem tune(const Job& job, autotune::Deadline deadline) {
    bench_.open(job.problem);
    const autotune::Outcome outcome = search(bench_, job, deadline);
    ++counters.tunings;
    cache::Record record = record_of(target_, job.problem, job.candidates, outcome);
    if (!outcome.winner) return tuned_problem(State::failed, record);
    record.exhaustive =
        std::ranges::count(record.attempts, autotune::kNotTried, &cache::Attempt::verdict) == 0;
    record.copy_seconds = bench_.measure_copy();
    record.cold_cache = bench_.is_cold();
    return tuned_problem(record.exhaustive ? State::tuned : State::partial, record);
  }

  void save(const Job& job) {
    const auto& [result, record] = results_[job.position];
    if (result.state == State::failed || (result.state == State::partial && is_finished(job)))
      return;
    store_.write(cache::Shelf::records, record_key(job.problem, target_.model), {to_json(*record)});
    if (!options_.output.empty()) replace_in_file(options_.output, *record);
  }

  void report() const {
    if (!options_.report.empty()) write_report(options_.report, target_, results_, calls_);
  }

  const TuneOptions& options_;
  std::span<const std::uint64_t> calls_;
  Clock::time_point end_;
  const Target& target_;
  cache::Store& store_;
  RemoteBench bench_;
  std::vector<Job> jobs_;
  std::vector<TunedProblem> results_;
};

}  // namespace

std::string_view name_of(TuneResult::State state) {
  constexpr std::array kNames{"tuned", "resumed", "partial", "not reached", "failed"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::optional<double> gain_of(const TuneResult& result) {
  return speed_beside(result.first_seconds, result);
}

std::optional<double> share_of_limit(const TuneResult& result) {
  return speed_beside(result.copy_seconds, result);
}

std::vector<double> shares_of_time(const Workload& workload) {
  const bool is_counted = std::ranges::any_of(workload.calls, [](auto calls) { return calls > 0; });
  std::vector<double> shares;
  double total = 0;
  for (const Problem& problem : workload.problems) {
    const double calls = is_counted ? static_cast<double>(workload.calls[shares.size()]) : 1;
    total += shares.emplace_back(calls * std::max(problem.operation->bytes_moved(problem), 1.0));
  }
  for (double& share : shares) share /= total;
  return shares;
}

std::vector<TunedProblem> tune_with_records(Device device, const Workload& workload,
                                            const TuneOptions& options) {
  check_seconds("budget", options.budget_seconds);
  return TuningRun(device, workload, options).run();
}

std::vector<TuneResult> results_of(std::span<const TunedProblem> problems) {
  std::vector<TuneResult> results(problems.size());
  std::ranges::transform(problems, results.begin(), &TunedProblem::result);
  return results;
}

std::vector<TuneResult> tune_problems(Device device, const Workload& workload,
                                      const TuneOptions& options) {
  return results_of(tune_with_records(device, workload, options));
}

std::vector<TuneResult> tune_workload(Device device, const std::string& workload,
                                      const TuneOptions& options) {
  return tune_problems(device, read_workload_to_run(workload, settings()), options);
}

}  // namespace structjit
