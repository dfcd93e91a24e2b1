#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "autotune/report/report.hpp"

// The tables that both the terminal and the page show.
namespace structjit::report {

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
