#include "autotune/report/ranking.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace structjit::report {

std::vector<Ranking> rank(const Report& report) {
  std::map<Cell, Ranking> cells;
  for (const Row& row : report.rows) {
    Ranking& ranking = cells.try_emplace(row.cell, Ranking{&row.cell}).first->second;
    if (row.can_win()) ranking.rows.push_back(&row);
  }
  std::vector<Ranking> rankings;
  for (auto& [cell, all] : cells) {
    std::ranges::sort(all.rows, {},
                      [](const Row* row) { return std::tuple(*row->seconds, *row->error, row); });
    Ranking& ranking = rankings.emplace_back(Ranking{all.cell});
    std::set<std::string_view> variants;
    for (const Row* row : all.rows) {
      if (variants.insert(row->variant).second) ranking.rows.push_back(row);
    }
  }
  return rankings;
}

std::vector<TierScore> score_tiers(const Report& report) {
  std::map<std::string, std::set<Cell>> entered;
  for (const Row& row : report.rows) entered[row.tier].insert(row.cell);
  std::map<std::string, int> wins;
  for (const Ranking& ranking : rank(report)) {
    if (!ranking.rows.empty()) ++wins[ranking.rows.front()->tier];
  }
  std::vector<TierScore> scores;
  scores.reserve(entered.size());
  for (const auto& [tier, cells] : entered)
    scores.push_back({tier, wins[tier], static_cast<int>(cells.size())});
  std::ranges::sort(scores, {},
                    [](const TierScore& own) { return std::pair(-own.wins, own.tier); });
  return scores;
}

}  // namespace structjit::report
