#include "autotune/report/tables.hpp"

#include <algorithm>
#include <tuple>

#include "autotune/report/ranking.hpp"
#include "autotune/report/wording.hpp"
#include "core/text.hpp"

namespace structjit::report {
namespace {

using Line = std::vector<std::string>;

constexpr std::size_t kTop = 5;

std::string unless_zero(std::uint64_t count) { return count == 0 ? "" : concat(count); }

/// Builds a table whose lines each start with a Cell.
class CellTable {
 public:
  CellTable(const DeviceNames& devices, std::string title, const Line& headings)
      : devices_(devices), table_{std::move(title), {{"device", "task", "size", "batch"}}} {
    table_.lines[0].insert(table_.lines[0].end(), headings.begin(), headings.end());
  }

  /// Texts that are left out at the end are empty.
  void add(const Cell& cell, const Line& texts) {
    Line line{devices_.of(cell), cell.task, unless_zero(cell.size), unless_zero(cell.batch)};
    line.insert(line.end(), texts.begin(), texts.end());
    line.resize(table_.lines[0].size());
    std::ranges::transform(line, line.begin(), printable);
    table_.lines.push_back(std::move(line));
  }

  /// Drops the columns that have only a heading.
  Table finish() && {
    auto& lines = table_.lines;
    for (auto column = std::ssize(lines[0]) - 1; column > 0; --column) {
      const auto is_empty = [&](const Line& line) { return line[column].empty(); };
      if (!std::all_of(lines.begin() + 1, lines.end(), is_empty)) continue;
      for (Line& line : lines) line.erase(line.begin() + column);
    }
    return std::move(table_);
  }

 private:
  const DeviceNames& devices_;
  Table table_;
};

Table all_rows(const Report& report, const DeviceNames& devices) {
  std::multimap<Cell, const Row&> by_cell;
  for (const Row& row : report.rows) by_cell.emplace(row.cell, row);
  CellTable table(devices, "Rows",
                  {"variant", "tier", "time", "error", "bound", "steps", "parameters", "memory",
                   "status", "note"});
  for (const auto& [cell, row] : by_cell) {
    table.add(cell, {row.variant, row.tier, row.seconds ? time_text(*row.seconds) : "",
                     row.error ? error_text(*row.error) : "",
                     row.error_bound > 0 ? error_text(row.error_bound) : "",
                     unless_zero(row.training_steps), unless_zero(row.parameters),
                     row.memory_bytes > 0 ? bytes_text(row.memory_bytes) : "",
                     std::string(name_of(row.status)), row.note});
  }
  return std::move(table).finish();
}

Table winners(const std::vector<Ranking>& rankings, const DeviceNames& devices) {
  CellTable table(devices, "Winners", {"winner", "tier", "time", "error", "lead"});
  for (const auto& [cell, rows] : rankings) {
    if (rows.empty()) {
      table.add(*cell, {"none"});
      continue;
    }
    const Row& first = *rows.front();
    const std::string lead =
        rows.size() > 1 ? rounded(*rows[1]->seconds / *first.seconds) + "x" : "";
    table.add(*cell, {first.variant, first.tier, time_text(*first.seconds),
                      error_text(*first.error), lead});
  }
  return std::move(table).finish();
}

/// Times of different batches, devices or tasks do not compare, so a size has a line for each.
Table top_five(std::vector<Ranking> rankings, const DeviceNames& devices) {
  std::ranges::sort(rankings, {},
                    [](const Ranking& own) { return std::tie(own.cell->size, *own.cell); });
  CellTable table(devices, "Top five for each size", {"1st", "2nd", "3rd", "4th", "5th"});
  for (const auto& [cell, rows] : rankings) {
    Line places(std::min(rows.size(), kTop));
    for (std::size_t place = 0; place < places.size(); ++place)
      places[place] = concat(rows[place]->variant, " (", time_text(*rows[place]->seconds), ")");
    table.add(*cell, places);
  }
  return std::move(table).finish();
}

Table wins_per_tier(const Report& report) {
  Table table{"Wins for each tier", {{"tier", "wins", "cells entered"}}};
  for (const auto& [tier, wins, cells] : score_tiers(report))
    table.lines.push_back({printable(tier), concat(wins), concat(cells)});
  return table;
}

}  // namespace

std::vector<Table> tables_of(const Report& report) {
  const DeviceNames devices(report);
  const std::vector<Ranking> rankings = rank(report);
  return {all_rows(report, devices), winners(rankings, devices), top_five(rankings, devices),
          wins_per_tier(report)};
}

DeviceNames::DeviceNames(const Report& report) {
  for (const Row& row : report.rows) models_[row.cell.device].insert(row.cell.model);
}

std::string DeviceNames::of(const Cell& cell) const {
  return models_.at(cell.device).size() == 1 ? cell.device
                                             : concat(cell.device, " (", cell.model, ")");
}

std::vector<std::string> DeviceNames::legend() const {
  std::vector<std::string> lines;
  lines.reserve(models_.size());
  for (const auto& [device, models] : models_)
    lines.push_back(printable(concat(device, " is ", join(models, " or "))));
  return lines;
}

}  // namespace structjit::report
