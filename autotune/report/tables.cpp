#include "autotune/report/tables.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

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

constexpr std::string_view kHeader =
    "device,model,task,size,batch,variant,tier,limit,status,seconds,timings,error,"
    "error_bound,training_steps,parameters,memory_bytes,note\r\n";

/// An apostrophe goes before whatever would start a formula. In some locales a semicolon ends a
/// field even inside quotes, so what follows one counts as a start too.
std::string text_field(std::string_view text) {
  constexpr std::string_view kFormulaSigns = "=+-@";
  std::string field = "\"";
  bool at_start = true;
  for (const char letter : printable(text)) {
    if (at_start && kFormulaSigns.find(letter) != std::string_view::npos) field += '\'';
    if (letter == '"') field += '"';
    field += letter;
    at_start = letter == ';' || (at_start && (letter == ' ' || letter == '"'));
  }
  return field + '"';
}

std::string number_field(std::optional<double> value) { return value ? concat(*value) : ""; }

}  // namespace

std::string rounded(double value) {
  return fmt::format("{:.1f}", std::abs(value) < 0.05 ? 0 : value);
}

std::string time_text(double seconds) {
  constexpr std::array kUnits{"s", "ms", "us", "ns"};
  std::size_t unit = 0;
  // From 0.9995 on, three digits would make it 1e+03 of the next unit.
  for (; seconds < 0.9995 && unit + 1 < kUnits.size(); ++unit) seconds *= 1000;
  return fmt::format("{:.3g} {}", seconds, kUnits[unit]);
}

std::string error_text(double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); }

std::string bytes_text(std::uint64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return concat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    // U+0080 to U+009F are controls too, and take two bytes.
    if (result.ends_with('\xc2') && byte >= 0x80 && byte < 0xa0) {
      result.back() = ' ';
    } else {
      result += byte < 0x20 || byte == 0x7f ? ' ' : letter;
    }
  }
  return result;
}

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

bool is_own_csv(std::string_view file) { return file.starts_with(kHeader); }

std::string to_csv(const Report& report) {
  std::string text(kHeader);
  for (const Row& row : report.rows) {
    const auto fields = std::to_array<std::string>(
        {text_field(row.cell.device), text_field(row.cell.model), text_field(row.cell.task),
         concat(row.cell.size), concat(row.cell.batch), text_field(row.variant),
         text_field(row.tier), row.limit ? "true" : "false", text_field(name_of(row.status)),
         number_field(row.seconds), concat(row.timings), number_field(row.error),
         number_field(row.error_bound), concat(row.training_steps), concat(row.parameters),
         concat(row.memory_bytes), text_field(row.note)});
    text += join(fields, ",") + "\r\n";
  }
  return text;
}

}  // namespace structjit::report
