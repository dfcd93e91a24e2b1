#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include <structjit/diagnostics.hpp>

#include "autotune/cli/commands.hpp"
#include "autotune/preseed.hpp"
#include "autotune/records.hpp"
#include "autotune/report/tuning.hpp"
#include "autotune/tuning_run.hpp"
#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::cli {
namespace {

using State = TuneResult::State;

volatile std::sig_atomic_t was_interrupted = 0;

void print_progress(const TuneResult& result, std::size_t done, std::size_t total) {
  print_note(concat("[", done, "/", total, "] ", name_of(result.state), " ",
                    report::problem_text(result), result.config.empty() ? "" : ": ",
                    result.config));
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
void print_results(const Workload& workload, std::span<const TunedProblem> problems) {
  constexpr std::size_t kMostRows = 10;
  const report::Table table = report::largest_problems(workload, problems, kMostRows);
  print_table(table.lines);
  if (const std::size_t rest = problems.size() + 1 - table.lines.size(); rest > 0)
    print_line(concat("and ", rest, " more, which --report lists"));
  print_line(report::tuning_summary(workload, problems));
}

bool names_a_page(const std::string& path) {
  const std::string name = lower_case(path);
  return std::ranges::any_of(std::array{".html", ".htm", ".html.gz", ".htm.gz"},
                             [&](const char* ending) { return name.ends_with(ending); });
}

/// Throws an Error, and leaves it alone, if the file holds anything but such a page.
void write_page(const std::string& path, const std::optional<std::string>& page) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 30;
  cache::update_user_file(path, kMaxBytes, [&](std::string_view earlier) {
    if (!earlier.empty() && !report::is_tuning_page(earlier))
      fail(ErrorCode::invalid_argument, "--report would write over ", path,
           ", which tune did not draw");
    return page;
  });
}

/// So that a bad path costs no tuning.
void check_writable(const std::string& path) {
  std::error_code ignored;
  const bool is_new = !std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  write_page(path, {});
  if (is_new) std::filesystem::remove(path, ignored);
}

std::vector<TunedProblem> tune_and_report(Device device, const Workload& workload,
                                          TuneOptions options) {
  if (!names_a_page(options.report)) return tune_with_records(device, workload, options);
  const std::string path = std::exchange(options.report, {});
  if (cache::is_same_file(options.output, path))
    fail(ErrorCode::invalid_argument, "the report would write over the records in ", path);
  check_writable(path);
  std::vector<TunedProblem> problems = tune_with_records(device, workload, options);
  write_page(path, report::to_tuning_page(device_info(device).model, workload, problems));
  return problems;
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

std::vector<Problem> problems_named(const Arguments& arguments) {
  if (std::error_code absent; arguments.workload.find('{') != std::string::npos &&
                              !std::filesystem::exists(arguments.workload, absent))
    return parse_workload_entry(arguments.workload, operations());
  return read_workload(arguments.workload, operations());
}

void check_cache() {
  if (settings().cache_dir.empty())
    fail(ErrorCode::invalid_argument, "there is no cache: set STRUCTJIT_CACHE_DIR or HOME");
  cache::check_can_write_in(default_session().store().folder_of(cache::Shelf::records));
}

Target target_named(const Arguments& arguments) {
  const std::string name = lower_case(arguments.target);
  if (name.empty()) return backend_of(device_named(arguments.device)).target();
  return name == "native" ? native_target(best_device()) : named_target(name);
}

Status tune(const Arguments& arguments) {
  const Device device = device_named(arguments.device);
  TuneOptions options = arguments.tuning;
  if (options.output.empty() && options.report.empty()) {
    cache::within("with no --output, the records would be lost", check_cache);
  }
  options.tool = std::filesystem::read_symlink("/proc/self/exe");
  options.on_progress = print_progress;
  options.should_stop = [] { return was_interrupted != 0; };
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { was_interrupted = 1; });

  print_note(concat("Tuning on ", device, ", ", device_info(device).model));
  const Workload workload = read_workload_to_run(arguments.workload, settings());
  const std::vector<TunedProblem> problems = tune_and_report(device, workload, options);
  print_results(workload, problems);
  const std::vector<TuneResult> results = results_of(problems);
  const auto count = [&](State state) {
    return static_cast<std::size_t>(std::ranges::count(results, state, &TuneResult::state));
  };
  if (const std::size_t unfinished = count(State::partial) + count(State::not_reached)) {
    print_note(concat(counted(unfinished, "problem"), " unfinished; ",
                      options.again ? "--again starts from the first, so give it a larger --budget"
                                    : "run this again to go on"));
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
  if (std::error_code absent; std::filesystem::is_directory(arguments.workload, absent)) {
    fail(ErrorCode::invalid_argument, arguments.workload,
         " is a folder, but a workload file is needed; name a bundle in STRUCTJIT_BUNDLES");
  }
  const WarmUpReport report = warm_up(Stream(device), arguments.workload);
  if (arguments.strict && report.ok() && report.ready == 0)
    fail(ErrorCode::invalid_argument, "the workload has no problems");
  if (arguments.json) {
    print_line(cache::to_text({{"device", to_string(device)},
                               {"ready", report.ready},
                               {"compiles", stats().compiles},
                               {"misses", report.misses},
                               {"fallbacks", report.fallbacks},
                               {"unbundled", report.unbundled},
                               {"mismatches", report.mismatches}},
                              2));
  } else {
    for (const std::string& text : report.mismatches) print_line("mismatch: " + text);
    for (const std::string& text : report.misses) print_line("miss: " + text);
    for (const std::string& text : report.fallbacks) print_line("fallback: " + text);
    if (arguments.strict)
      for (const std::string& text : report.unbundled) print_line("in no bundle: " + text);
    print_line(concat(counted(report.ready, "problem"), " ready on ", device, ", after ",
                      counted(stats().compiles, "compile")));
  }
  const bool is_bundled = report.fallbacks.empty() && report.unbundled.empty();
  const bool passes = report.ok() && (!arguments.strict || is_bundled);
  return passes ? Status::success : Status::failure;
}

Status merge(const Arguments& arguments) {
  const Records merged = merge_into_file(arguments.output, read_records(arguments.records));
  print_line(concat(arguments.output, " has ", counted(merged.size(), "tuning record")));
  return Status::success;
}

}  // namespace structjit::cli
