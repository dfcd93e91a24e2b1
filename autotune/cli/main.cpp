#include <CLI/CLI.hpp>

#include <algorithm>
#include <iostream>

#include <structjit/diagnostics.hpp>

#include <structjit/settings.hpp>

#include "autotune/cli/commands.hpp"
#include "autotune/remote_bench.hpp"
#include "core/environment.hpp"
#include "core/shared_library.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/engine/operation.hpp"

// The structjit tool's arguments. Only this file includes CLI11, which is slow to compile.
namespace structjit::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", concat("structjit ", version()));
    app_.require_subcommand(1);
    app_.footer(
        "Exit status: 0 success; 1 a failure, or a fault was found; 2 a bad argument or file;\n"
        "3 a device or a compiler is missing; 130 tuning was interrupted.");
    add_json(add_command(app_, "info", info, "Show the devices, compilers, cache and bundles",
                         "structjit info --json"));
    add_tune();
    add_preseed();
    add_warm();
    add_inspect();
    add_merge();
    add_cache();
    add_sweep();
    add_report();
    // `tune` and `sweep` start this one, and no help shows it.
    app_.add_subcommand("worker")->group("")->callback([] { serve_bench(); });
    refuse_empty_values(app_);
  }

  Status run(int argc, char** argv) {
    if (argc > 0) given_.command_line = "structjit " + join(std::span(argv, argc).subspan(1), " ");
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (const auto unknown = app_.remaining(/*recurse=*/true);
          error.get_name() == "RequiredError" && !unknown.empty()) {
        fail(ErrorCode::invalid_argument, "\"", excerpt(unknown.front()),
             "\" is no command or option here; --help lists them");
      }
      return app_.exit(error) == 0 ? Status::success : Status::bad_input;
    }
    return status_;
  }

 private:
  CLI::App& add_command(CLI::App& parent, const std::string& name,
                        Status (*command)(const Arguments&), const std::string& summary,
                        std::string_view example) {
    return *parent.add_subcommand(name, summary)
                ->footer(concat("Example:\n  ", example))
                ->callback([this, command] { status_ = command(given_); });
  }

  /// A shell gives one for a variable that is not set, and it would stand for the default.
  static void refuse_empty_values(CLI::App& command) {
    for (CLI::Option* option : command.get_options()) {
      option->check([](const std::string& value) { return value.empty() ? "it is empty" : ""; });
    }
    for (CLI::App* child : command.get_subcommands({})) refuse_empty_values(*child);
  }

  static void add_allow_code(CLI::App& command) {
    const auto allow = [] {
      Settings own = settings();
      own.allow_code = true;
      set_settings(own);
    };
    command.add_flag_callback("--allow-code", allow,
                              "Trust the users' code that the workload holds");
  }

  void add_json(CLI::App& command) { command.add_flag("--json", given_.json, "Print JSON"); }

  CLI::Option* add_device(CLI::App& command) {
    return command.add_option("--device", given_.device, "cpu or cuda:N; by default the best one");
  }

  /// An option that is given once for each value, so that it cannot swallow what follows it.
  static void add_repeated(CLI::App& command, const std::string& name,
                           std::vector<std::string>& values, const std::string& summary) {
    command.add_option(name, values, summary + "; may be repeated")->allow_extra_args(false);
  }

  template <class Value>
  static CLI::Option* add_list(CLI::App& command, const std::string& name,
                               std::vector<Value>& values, const std::string& summary) {
    return command.add_option(name, values, summary)->delimiter(',')->allow_extra_args(false);
  }

  void add_tune() {
    CLI::App& command =
        add_command(app_, "tune", tune, "Find the fastest kernel for each problem of a workload",
                    "structjit tune workload.json --budget 120 --output records.json");
    TuneOptions& options = given_.tuning;
    command.add_option("workload", given_.workload, "The workload file")->required();
    add_device(command);
    command.add_option("--budget", options.budget_seconds, "Seconds for the whole run")
        ->capture_default_str();
    command.add_option("--output", options.output, "A records file to add to");
    command.add_option(
        "--report", options.report,
        "A JSON file for every candidate's time, or a page with charts if it ends in .html");
    command.add_option("--timeout", options.timeout_seconds, "Seconds until a candidate has hung")
        ->capture_default_str();
    add_allow_code(command);
    command.add_flag("--again", options.again, "Tune the problems that have a record too");
    command.add_flag("--cold", options.cold, "Empty the device's cache before every timing");
  }

  void add_preseed() {
    CLI::App& command = add_command(
        app_, "preseed", preseed, "Build a bundle of kernels, with no need for the devices",
        "structjit preseed workload.json --target sm_90 --records records.json --output bundle");
    command.add_option("workload", given_.workload, "The workload file, or a bundle to build on");
    add_repeated(command, "--target", given_.targets, "sm_90, x86-64-v3 and so on, or native");
    add_repeated(command, "--records", given_.records, "A records file");
    add_repeated(command, "--add", given_.problems, "One more entry for the workload, as JSON");
    command.add_option("--output", given_.output, "The bundle's folder")->required();
    add_allow_code(command);
    command.add_flag("--replace", given_.replace,
                     "Write over a bundle that has other problems, records or targets");
  }

  void add_warm() {
    CLI::App& command =
        add_command(app_, "warm", warm, "Load a workload's kernels, and list what is missing",
                    "STRUCTJIT_BUNDLES=bundle STRUCTJIT_JIT=off structjit warm");
    add_allow_code(command);
    command.add_option("workload", given_.workload,
                       "The workload file; by default the bundles' own");
    command.add_flag("--strict", given_.strict,
                     "Fail unless the bundles hold each problem's own kernels");
    add_device(command);
    add_json(command);
  }

  void add_inspect() {
    CLI::App& command = add_command(
        app_, "inspect", inspect_problem,
        "Show a problem's configuration, resources, source and assembly",
        R"(structjit inspect '{"op": "fft", "points": 1024}' --target sm_90 --assembly)");
    command
        .add_option("problem", given_.workload, "One entry as JSON, or a workload file with one")
        ->required();
    command.add_option("--target", given_.target, "Inspect for a target such as sm_90 instead")
        ->excludes(add_device(command));
    command.add_option("--config", given_.config, "A candidate, in place of the chosen one");
    command.add_flag("--source", given_.source, "Print each kernel's generated source");
    command.add_flag("--assembly", given_.assembly, "Print each kernel's PTX, or a CPU's assembly");
    add_json(command);
  }

  void add_merge() {
    CLI::App& command = add_command(app_, "merge", merge, "Merge records files",
                                    "structjit merge h100.json a100.json --output records.json");
    command.add_option("records", given_.records, "Records files")->required();
    command.add_option("--output", given_.output, "A records file to add to")->required();
  }

  void add_cache() {
    CLI::App& cache = *app_.add_subcommand("cache", "Look after the disk cache");
    cache.require_subcommand(1)->footer("Example:\n  structjit cache list");
    add_json(add_command(cache, "list", cache_list, "List the kernels and tuning records",
                         "structjit cache list --json"));
    add_json(add_command(cache, "verify", cache_verify,
                         "Check the cache and the bundles for damage",
                         "STRUCTJIT_BUNDLES=bundle structjit cache verify"));

    CLI::App& prune =
        add_command(cache, "prune", cache_prune, "Remove damaged, stale and little used kernels",
                    "structjit cache prune --idle-days 30 --max-bytes 200MiB");
    const auto not_negative = [](const std::string& value) {
      return value.starts_with('-') ? "it must be at least 0" : "";
    };
    prune.add_option("--idle-days", given_.idle_days, "Remove kernels unused for longer")
        ->check(not_negative)
        ->check(CLI::NonNegativeNumber);
    prune.add_option("--max-bytes", given_.max_bytes, "Keep no more; by default the cache's cap")
        ->transform(CLI::Validator(not_negative, "") & CLI::AsSizeValue(true));

    add_command(cache, "clear", cache_clear, "Remove every kernel",
                "structjit cache clear --records")
        .add_flag("--records", given_.with_records, "Remove the tuning records too");

    CLI::App& explain = add_command(cache, "explain", cache_explain, "Say why problems hit or miss",
                                    R"(structjit cache explain '{"op": "linear_recurrence"}')");
    explain.add_option("workload", given_.workload, "A workload file, or one entry as JSON")
        ->required();
    explain.add_option("--target", given_.target, "Explain for a target such as sm_90 instead")
        ->excludes(add_device(explain));
    add_json(explain);

    add_command(cache, "export", cache_export, "Add the cache's tuning records to a file",
                "structjit cache export records.json")
        .add_option("records", given_.output, "A records file")
        ->required();
    add_command(cache, "import", cache_import, "Merge records files into the cache",
                "structjit cache import records.json")
        .add_option("records", given_.records, "Records files")
        ->required();
  }

  void add_sweep() {
    CLI::App& command = add_command(
        app_, "sweep", run_sweep, "Time and check the ways to an FFT, or a workload's kernels",
        "structjit sweep --sizes 64,1024 --batches 1,256 --output sweep.json");
    sweep::StudyOptions& study = given_.study;
    CLI::Option* workload = command.add_option("workload", given_.workload,
                                               "A workload file, in place of the Fourier study");
    add_list(command, "--device", given_.devices, "cpu or cuda:N; by default the best one");
    command.add_option("--output", given_.output, "A JSON report to add to, after every cell");
    CLI::Option* sizes =
        add_list(command, "--sizes", study.sizes, "Powers of two")->capture_default_str();
    CLI::Option* batches =
        add_list(command, "--batches", study.batches, "Signals in a call")->capture_default_str();
    for (CLI::Option* option :
         {sizes, batches,
          add_list(command, "--variants", study.variants,
                   "Of reference, fft, butterfly, learned, f16, int8 and fused; by default all"),
          add_list(command, "--directions", study.directions,
                   "Of forward, inverse, welch and filter; by default all"),
          command.add_option("--limit", study.limit, "Double the size from 64 up to this one")
              ->expected(0, 1)
              ->default_str(concat(sweep::kUsualLimit))
              ->excludes(sizes, batches),
          command.add_option("--steps", study.training_steps,
                             "Training steps; by default 1500, and fewer past size 4096"),
          command.add_option("--seed", study.seed, "For the signals and the training")
              ->capture_default_str(),
          command.add_option("--seconds", study.seconds_per_row, "How long to time each row")
              ->capture_default_str()})
      option->excludes(workload)->group("The Fourier study");
    command
        .add_option("--timeout", given_.tuning.timeout_seconds, "Seconds until a kernel has hung")
        ->capture_default_str()
        ->needs(workload);
    add_allow_code(command);
    command.add_flag("--cold", given_.tuning.cold, "Empty the device's cache before every timing")
        ->needs(workload);
  }

  void add_report() {
    CLI::App& command =
        add_command(app_, "report", merge_reports, "Merge the reports of sweeps, and rank the rows",
                    "structjit report h100.json cpu.json --html sweep.html --csv sweep.csv");
    command.add_option("reports", given_.reports, "What sweeps wrote")->required();
    command.add_option("--output", given_.output, "A JSON report to add the merged ones to");
    command.add_option("--csv", given_.csv, "A CSV file for the rows");
    command.add_option("--html", given_.html, "A page with charts and tables");
    command.add_option("--max-error", given_.max_error, "Hold every row to this error bound too");
  }

  CLI::App app_{"Tunes, preseeds and looks after structjit's kernels", "structjit"};
  Status status_ = Status::success;
  Arguments given_;
};

Status status_of(ErrorCode code) {
  if (code == ErrorCode::invalid_argument) return Status::bad_input;
  return code == ErrorCode::unavailable ? Status::unavailable : Status::failure;
}

Status run(int argc, char** argv) {
  try {
    // The tool holds the library's code, and CMake installs it away from the CPU modules.
    cpu::add_module_folder(own_folder() / STRUCTJIT_BIN_TO_LIB);
    if (!log_level_from_environment()) {
      set_log_callback([](LogLevel /*level*/, std::string_view message) {
        print_note(concat("structjit: warning: ", message));
      });
    }
    return CommandLine().run(argc, argv);
  } catch (const Error& error) {
    print_note(concat("structjit: ", error.what()));
    return status_of(error.code());
  } catch (const std::exception& error) {
    print_note(concat("structjit: ", error.what()));
    return Status::failure;
  }
}

}  // namespace

void print_line(std::string_view line) { std::cout << line << '\n' << std::flush; }
void print_note(std::string_view line) { std::cerr << concat(line, "\n"); }

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may be long, and pushes nothing aside.
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (Row row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) row[i].resize(widths[i], ' ');
    const std::string line = join(row, "  ");
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace structjit::cli

int main(int argc, char** argv) { return static_cast<int>(structjit::cli::run(argc, argv)); }
