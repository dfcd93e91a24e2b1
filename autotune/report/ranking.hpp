#pragma once

#include <string>
#include <vector>

#include "autotune/report/report.hpp"

// Who won. What these return points into the Report.
namespace structjit::report {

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

}  // namespace structjit::report
