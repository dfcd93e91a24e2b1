#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/report/report.hpp"

// A report as people read it.
namespace structjit::report {

// Figures and texts as people read them, whatever the locale.

/// `value` with one decimal.
std::string rounded(double value);

/// "1.23 us".
std::string time_text(double seconds);

/// "2.5e-07".
std::string error_text(double error);

/// "12.3 KiB".
std::string bytes_text(std::uint64_t bytes);

/// Control characters become spaces, so that a text from a file stays on its line and cannot
/// command a terminal.
std::string printable(std::string_view text);

// Who won. What these return points into the Report.

struct Ranking {
  const Cell* cell;
  /// Each variant's fastest row that can win, by time and then by error. It may be empty.
  std::vector<const Row*> rows{};
};

/// One for each Cell, in their order.
std::vector<Ranking> rank(const Report& report);

struct TierScore {
  std::string tier;
  int wins = 0;
  int cells = 0;  ///< Those in which it has a row.
};

/// The most wins first.
std::vector<TierScore> score_tiers(const Report& report);

// The tables that both the terminal and the page show.

struct Table {
  std::string title;
  /// The first holds the headings. The texts are printable, but not escaped.
  std::vector<std::vector<std::string>> lines;
};

/// Every row, the winner of each Cell, the top five, and the wins of each tier, in that order.
std::vector<Table> tables_of(const Report& report);

/// Merged reports may have several models under one name, such as "cuda:0".
class DeviceNames {
 public:
  explicit DeviceNames(const Report& report);

  /// It has the model too if the name alone would not do.
  [[nodiscard]] std::string of(const Cell& cell) const;

  /// "cuda:0 is NVIDIA H100 80GB HBM3", for each one.
  [[nodiscard]] std::vector<std::string> legend() const;

 private:
  std::map<std::string, std::set<std::string>> models_;
};

}  // namespace structjit::report
