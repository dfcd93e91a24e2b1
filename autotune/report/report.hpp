#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What a sweep measured, and its file, which docs/sweep.md describes.
namespace structjit::report {

enum class Status { ok, inaccurate, failed };

std::string_view name_of(Status status);

/// One task on one device. Only rows of the same Cell compete.
struct Cell {
  std::string device{};
  std::string model{};
  std::string task{};  ///< A direction of the Fourier study, or a workload's problem.
  int size = 0;        ///< Both are 0 for a workload's problem.
  int batch = 0;

  friend auto operator<=>(const Cell&, const Cell&) = default;
};

struct Row {
  Cell cell;
  std::string variant;
  std::string tier;
  bool limit = false;  ///< It is from a limit sweep.
  Status status = Status::failed;
  std::optional<double> seconds{};  ///< Of one call: the median of so many `timings`.
  int timings = 0;
  /// The largest error over the largest value. Empty if it was not measured, or not finite.
  std::optional<double> error{};
  double error_bound = 0;
  int training_steps = 0;
  std::uint64_t parameters = 0;
  std::uint64_t memory_bytes = 0;
  std::string note{};

  /// Keeps an error, and the status that it earns against `error_bound`.
  void judge(double measured_error);
  [[nodiscard]] bool can_win() const { return status == Status::ok && seconds.has_value(); }
};

/// One use of `structjit sweep`.
struct Run {
  std::string library_version;
  std::string command;
  double seconds = 0;
};

struct Report {
  std::vector<Run> runs{};
  std::vector<Row> rows{};

  /// Rows that repeat a Cell and a variant stay.
  void merge(const Report& other);

  /// Holds every row to this bound too.
  void tighten(double error_bound);
};

std::string to_json(const Report& report);

// Each of these throws an Error that says what is wrong.

/// A row's "ok" is not taken on trust: its error must be within its bound.
Report parse_report(std::string_view text);
Report read_report(const std::filesystem::path& path);

/// Adds the runs and rows that the file lacks, taking turns with other writers. `outdated` is what
/// this writer added before, and goes. A file that holds anything but a report is left alone.
void add_to_report(const std::filesystem::path& path, const Report& report,
                   const Report& outdated = {});

/// The rows, under the names that they have in JSON. No spreadsheet takes a text for a formula.
std::string to_csv(const Report& report);

/// Whether `to_csv` wrote it.
bool is_own_csv(std::string_view file);

/// One HTML page with the charts and the tables. It has no script, and fetches nothing.
std::string to_page(const Report& report);

/// Whether `to_page` wrote it, in any release.
bool is_own_page(std::string_view file);

}  // namespace structjit::report
