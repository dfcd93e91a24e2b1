#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <csignal>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include <structjit/diagnostics.hpp>

#include "autotune/cli/commands.hpp"
#include "autotune/preseed.hpp"
#include "autotune/records.hpp"
#include "autotune/tuning_run.hpp"
#include "cache/document.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::cli {
namespace {

using State = TuneResult::State;

volatile std::sig_atomic_t was_interrupted = 0;

std::string time_text(double seconds) { return seconds == 0 ? "-" : report::time_text(seconds); }

std::string gain_text(const TuneResult& result) {
  const std::optional<double> gain = gain_of(result);
  return gain ? concat(rounded(100 * (*gain - 1)), "%") : "-";
}

std::string percent(double share) { return concat(std::lround(100 * share), "%"); }

std::string share_text(const TuneResult& result) {
  const std::optional<double> share = share_of_limit(result);
  return share ? percent(*share) : "-";
}

std::string problem_text(const TuneResult& result) {
  return to_minimal_json(problem_from_json(result.problem, operations()));
}

void print_progress(const TuneResult& result, std::size_t done, std::size_t total) {
  print_note(concat("[", done, "/", total, "] ", name_of(result.state), " ", problem_text(result),
                    result.config.empty() ? "" : ": ", result.config));
  for (const std::string& fault : result.faults) print_note("  " + fault);
}

/// The start and the end of each target, and a line a second between them.
void print_compiled(std::string_view target, std::size_t done, std::size_t total) {
  static std::chrono::steady_clock::time_point last;
  const auto now = std::chrono::steady_clock::now();
  if (done > 0 && done < total && now - last < std::chrono::seconds(1)) return;
  last = now;
  print_note(concat("[", done, "/", total, "] kernels compiled for ", target));
}

/// Those of the problems reached that matter most, and then a line on them all.
void print_results(const Workload& workload, const std::vector<TuneResult>& results) {
  constexpr std::size_t kMostRows = 10;
  const std::vector<double> shares = shares_of_time(workload);
  std::vector<std::size_t> order(results.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t i) { return results[i].state == State::not_reached; });
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(-shares[i], i); });
  order.resize(std::min(order.size(), kMostRows));

  std::vector<Row> rows{
      {"calls", "of traffic", "first choice", "best", "gain", "of limit", "state", "problem"}};
  for (const std::size_t i : order) {
    const TuneResult& result = results[i];
    rows.push_back({workload.calls[i] > 0 ? concat(workload.calls[i]) : "-", percent(shares[i]),
                    time_text(result.first_seconds), time_text(result.best_seconds),
                    gain_text(result), share_text(result), std::string(name_of(result.state)),
                    problem_text(result)});
  }
  print_table(rows);
  if (results.size() > order.size())
    print_line(concat("and ", results.size() - order.size(), " more, which --report lists"));

  std::map<State, std::size_t> counts;
  double finished = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    ++counts[results[i].state];
    if (results[i].state == State::tuned || results[i].state == State::resumed)
      finished += shares[i];
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [state, count] : counts) parts.push_back(concat(count, " ", name_of(state)));
  print_line(concat(counted(results.size(), "problem"), parts.empty() ? "" : ": ",
                    join(parts, ", "), ". Those that are finished have ", percent(finished),
                    " of the memory traffic"));
}

}  // namespace

Device device_named(const std::string& name) {
  const std::string given = lower_case(name);
  if (given.empty()) return best_device();
  if (given == "cpu") return Device::cpu();
  if (given == "cuda") return Device::cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; given.starts_with(kPrefix)) {
    int index = 0;
    const char* end = given.data() + given.size();
    const auto [stop, error] = std::from_chars(given.data() + kPrefix.size(), end, index);
    if (error == std::errc{} && stop == end) return Device::cuda(index);
  }
  fail(ErrorCode::invalid_argument, "--device is \"", name, "\", but must be cpu, cuda or cuda:N");
}

Target target_named(const Arguments& arguments) {
  return arguments.target.empty() ? backend_of(device_named(arguments.device)).target()
                                  : named_target(lower_case(arguments.target));
}

Status tune(const Arguments& arguments) {
  const Device device = device_named(arguments.device);
  TuneOptions options = arguments.tuning;
  options.tool = std::filesystem::read_symlink("/proc/self/exe");
  options.on_progress = print_progress;
  options.should_stop = [] { return was_interrupted != 0; };
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { was_interrupted = 1; });

  print_note(concat("Tuning on ", device, ", ", device_info(device).model));
  const Workload workload = read_workload_to_run(arguments.workload, settings());
  const std::vector<TuneResult> results = tune_problems(device, workload, options);
  print_results(workload, results);
  const auto count = [&](State state) {
    return static_cast<std::size_t>(std::ranges::count(results, state, &TuneResult::state));
  };
  if (const std::size_t unfinished = count(State::partial) + count(State::not_reached)) {
    print_note(concat(counted(unfinished, "problem"), " unfinished; run this again to go on"));
  }
  if (was_interrupted != 0) return Status::interrupted;
  return count(State::failed) > 0 ? Status::failure : Status::success;
}

Status preseed(const Arguments& arguments) {
  const PreseedResult built = preseed_with_progress(
      arguments.workload, arguments.output,
      {arguments.targets, arguments.records, arguments.problems, arguments.replace},
      print_compiled);
  print_line(concat(arguments.output, ": ", counted(built.problems, "problem"), ", ",
                    counted(built.records_used, "tuning record"), ", ",
                    counted(built.kernels, "kernel"), ", ", bytes_text(built.bytes)));
  const cache::Bundle bundle(arguments.output);
  std::vector<std::string> targets;
  for (const cache::BundledTarget& target : bundle.manifest().targets)
    targets.push_back(target.name);
  print_line(concat("It has code for ", join(targets, ", "), ". It needs structjit ", version(),
                    built.minimum_driver.empty() ? "" : ", and on a GPU at least ",
                    built.minimum_driver));
  if (built.records_passed_over > 0) {
    print_note(concat("Passed over ", counted(built.records_passed_over, "tuning record"),
                      " for other problems or targets, or whose winner these targets lack"));
  }
  return Status::success;
}

Status warm(const Arguments& arguments) {
  const Device device = device_named(arguments.device);
  const WarmUpReport report = warm_up(Stream(device), arguments.workload);
  if (arguments.json) {
    print_line(cache::to_text({{"device", to_string(device)},
                               {"ready", report.ready},
                               {"compiles", stats().compiles},
                               {"misses", report.misses},
                               {"fallbacks", report.fallbacks},
                               {"mismatches", report.mismatches}},
                              2));
  } else {
    for (const std::string& text : report.mismatches) print_line("mismatch: " + text);
    for (const std::string& text : report.misses) print_line("miss: " + text);
    for (const std::string& text : report.fallbacks) print_line("fallback: " + text);
    print_line(concat(counted(report.ready, "problem"), " ready on ", device, ", after ",
                      counted(stats().compiles, "compile")));
  }
  const bool passes = report.ok() && (!arguments.strict || report.fallbacks.empty());
  return passes ? Status::success : Status::failure;
}

Status merge(const Arguments& arguments) {
  const Records merged = merge_into_file(arguments.output, read_records(arguments.records));
  print_line(concat(arguments.output, " has ", counted(merged.size(), "tuning record")));
  return Status::success;
}

}  // namespace structjit::cli
