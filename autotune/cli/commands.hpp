#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <structjit/deploy.hpp>

#include "autotune/report/tables.hpp"
#include "autotune/sweep/sweep.hpp"
#include "core/text.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/kernel.hpp"

// The tool's commands. Each throws an Error for what stops it, and otherwise returns a status.
namespace structjit::cli {

/// What the process exits with.
enum class Status {
  success = 0,
  failure = 1,        ///< The command ran, and failed or found a fault.
  bad_input = 2,      ///< An argument or a file is wrong.
  unavailable = 3,    ///< A device or a compiler is missing.
  interrupted = 130,  ///< Ctrl-C ended a tuning run.
};

/// The arguments of all the commands. Each reads those that main.cpp binds for it.
struct Arguments {
  bool json = false;
  std::string workload;
  std::string device;  ///< Empty for the best one.
  std::string target;
  std::string output;
  bool replace = false;
  bool strict = false;
  std::string config;
  bool source = false;
  bool assembly = false;
  std::vector<std::string> records;
  std::vector<std::string> problems;
  std::vector<std::string> targets;
  TuneOptions tuning;
  std::optional<std::uint64_t> max_bytes;
  std::optional<double> idle_days;
  bool with_records = false;

  std::string command_line;
  std::vector<std::string> devices;
  sweep::StudyOptions study;
  std::vector<std::string> reports;
  std::string csv;
  std::string html;
  std::optional<double> max_error;
};

/// Throws an Error unless `name` is "cpu", "cuda", "cuda:N" or empty.
Device device_named(const std::string& name);

/// That of --target, or else of --device.
Target target_named(const Arguments& arguments);

/// Those of a workload file, or of one entry that is given as JSON.
std::vector<Problem> problems_named(const Arguments& arguments);

/// Throws an Error unless there is a disk cache that can be written.
void check_cache();

Status info(const Arguments& arguments);
Status inspect_problem(const Arguments& arguments);

// deploy.cpp
Status tune(const Arguments& arguments);
Status preseed(const Arguments& arguments);
Status warm(const Arguments& arguments);
Status merge(const Arguments& arguments);

// sweep.cpp
Status run_sweep(const Arguments& arguments);
Status merge_reports(const Arguments& arguments);

// cache.cpp
Status cache_list(const Arguments& arguments);
Status cache_verify(const Arguments& arguments);
Status cache_prune(const Arguments& arguments);
Status cache_clear(const Arguments& arguments);
Status cache_explain(const Arguments& arguments);
Status cache_export(const Arguments& arguments);
Status cache_import(const Arguments& arguments);

using report::bytes_text;
using report::rounded;

/// Results go to standard output, and progress and errors to standard error. Both add a newline.
void print_line(std::string_view line);
void print_note(std::string_view line);

using Row = std::vector<std::string>;

/// Pads the columns so that they line up.
void print_table(const std::vector<Row>& rows);

}  // namespace structjit::cli
