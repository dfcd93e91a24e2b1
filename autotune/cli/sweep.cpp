#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>

#include <structjit/diagnostics.hpp>

#include "autotune/cli/commands.hpp"
#include "autotune/report/report.hpp"
#include "autotune/report/tables.hpp"
#include "cache/files.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit::cli {
namespace {

using report::Report;

void print_report(const Report& results) {
  for (const std::string& line : report::DeviceNames(results).legend()) print_line(line);
  for (const report::Table& table : report::tables_of(results)) {
    print_line(concat("\n", table.title));
    print_table(table.lines);
  }
}

bool is_ok(const report::Row& row) { return row.status == report::Status::ok; }

void print_progress(std::span<const report::Row> rows, std::size_t done, std::size_t total) {
  const report::Cell& cell = rows.front().cell;
  print_note(concat("[", done, "/", total, "] ", cell.device, " ", cell.task,
                    cell.size > 0 ? concat(", size ", cell.size, ", batch ", cell.batch) : "", ": ",
                    std::ranges::count_if(rows, is_ok), " of ", rows.size(), " ok"));
}

/// Throws an Error if one of them cannot be used.
std::vector<Device> devices_named(const std::vector<std::string>& names) {
  std::vector<Device> found(names.size());
  std::ranges::transform(names, found.begin(), device_named);
  if (found.empty()) found.push_back(best_device());
  for (const Device device : found) device_info(device);
  return found;
}

/// Throws an Error if writing `path` would lose one of the `others`.
void check_apart(std::string_view option, const std::string& path,
                 const std::vector<std::string>& others) {
  for (const std::string& other : others) {
    if (cache::is_same_file(path, other))
      fail(ErrorCode::invalid_argument, option, " would write over ", other);
  }
}

/// Throws an Error if `path` holds anything but what `option` writes.
void check_replaceable(std::string_view option, const std::string& path,
                       bool (*is_own)(std::string_view)) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 30;
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return;
  const std::string earlier = cache::read_user_file(path, kMaxBytes);
  if (!earlier.empty() && !is_own(earlier)) {
    fail(ErrorCode::invalid_argument, option, " would write over ", path, ", which ", option,
         " did not write");
  }
}

}  // namespace

Status run_sweep(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const bool is_study = arguments.workload.empty();
  sweep::check(arguments.study);
  const std::vector<Problem> problems =
      is_study ? std::vector<Problem>()
               : read_workload_to_run(arguments.workload, settings()).problems;
  const std::vector<Device> devices = devices_named(arguments.devices);
  if (!arguments.output.empty()) report::add_to_report(arguments.output, {});

  Report results{.runs = {{std::string(version()), arguments.command_line}}};
  const auto keep = [&](std::span<const report::Row> rows, std::size_t done, std::size_t total) {
    const Report outdated{.runs = results.runs};
    results.rows.insert(results.rows.end(), rows.begin(), rows.end());
    results.runs.front().seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (!arguments.output.empty()) report::add_to_report(arguments.output, results, outdated);
    print_progress(rows, done, total);
  };
  TuneOptions tuning = arguments.tuning;
  tuning.tool = std::filesystem::read_symlink("/proc/self/exe");
  for (const Device device : devices) {
    if (is_study) {
      sweep::run_study(device, arguments.study, keep);
    } else {
      sweep::sweep_problems(device, problems, tuning, keep);
    }
  }
  print_report(results);
  // A limit sweep is meant to meet failures.
  return arguments.study.limit || std::ranges::all_of(results.rows, is_ok) ? Status::success
                                                                           : Status::failure;
}

Status merge_reports(const Arguments& arguments) {
  if (arguments.max_error && (std::isnan(*arguments.max_error) || *arguments.max_error < 0)) {
    fail(ErrorCode::invalid_argument, "--max-error is ", *arguments.max_error,
         ", but must be at least 0");
  }
  std::vector<std::string> taken = arguments.reports;
  taken.push_back(arguments.output);
  check_apart("--csv", arguments.csv, taken);
  taken.push_back(arguments.csv);
  check_apart("--html", arguments.html, taken);
  check_replaceable("--csv", arguments.csv, report::is_own_csv);
  check_replaceable("--html", arguments.html, report::is_own_page);

  Report merged;
  for (const std::string& path : arguments.reports) merged.merge(report::read_report(path));
  // The merged file keeps the bounds that were measured against.
  if (!arguments.output.empty()) report::add_to_report(arguments.output, merged);
  if (arguments.max_error) merged.tighten(*arguments.max_error);
  if (!arguments.csv.empty()) cache::write_user_file(arguments.csv, report::to_csv(merged));
  if (!arguments.html.empty()) cache::write_user_file(arguments.html, report::to_page(merged));
  print_report(merged);
  return Status::success;
}

}  // namespace structjit::cli
