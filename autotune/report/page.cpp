#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "autotune/report/html.hpp"
#include "autotune/report/report.hpp"
#include "autotune/report/tables.hpp"
#include "core/text.hpp"

namespace structjit::report {
namespace {

constexpr std::string_view kTitle = "structjit sweep";

/// A name keeps its colour from chart to chart.
class Colours {
 public:
  std::size_t of(const std::string& name) {
    return numbers_.try_emplace(name, numbers_.size()).first->second;
  }

 private:
  std::map<std::string, std::size_t> numbers_;
};

/// Gathers one value for each chart, variant and size.
class SizeCharts {
 public:
  /// Of two for the same place, `prefer_larger` says which stays.
  SizeCharts(Formatter y_text, bool prefer_larger)
      : y_text_(y_text), prefer_larger_(prefer_larger) {}

  /// Charts come in the order of `group`, whose size is not read.
  void add(Cell group, const std::string& title, const Row& row, double value) {
    group.size = 0;
    Chart& chart = charts_[group];
    chart.title = title;
    const Point point{static_cast<double>(row.cell.size), value, row.status != Status::ok};
    Point& kept = chart.variants[row.variant].try_emplace(row.cell.size, point).first->second;
    if ((value > kept.y) == prefer_larger_) kept = point;
  }

  [[nodiscard]] std::string draw(Colours& colours) const {
    std::string figures;
    for (const auto& [group, chart] : charts_) {
      std::vector<Series> series;
      for (const auto& [variant, points] : chart.variants) {
        series.push_back({variant, colours.of(variant), {}});
        for (const auto& [size, point] : points) series.back().points.push_back(point);
      }
      figures += line_chart(chart.title, series, y_text_);
    }
    return figures;
  }

 private:
  struct Chart {
    std::string title;
    std::map<std::string, std::map<int, Point>> variants;
  };

  Formatter y_text_;
  bool prefer_larger_;
  std::map<Cell, Chart> charts_;
};

std::string time_charts(const Report& report, const DeviceNames& devices, Colours& colours) {
  SizeCharts charts(time_text, /*prefer_larger=*/false);
  for (const Row& row : report.rows) {
    if (!row.seconds || row.cell.batch == 0) continue;
    // The batch of a limit sweep shrinks as its size grows.
    Cell group = row.cell;
    if (row.limit) group.batch = 0;
    const std::string batch = row.limit ? "limit sweep" : concat("batch ", group.batch);
    charts.add(group, concat(devices.of(group), ", ", group.task, ", ", batch), row,
               *row.seconds / row.cell.batch);
  }
  return charts.draw(colours);
}

std::string error_charts(const Report& report, const DeviceNames& devices, Colours& colours) {
  SizeCharts charts(error_text, /*prefer_larger=*/true);
  for (const Row& row : report.rows) {
    Cell group = row.cell;
    group.batch = 0;
    if (row.error) charts.add(group, concat(devices.of(group), ", ", group.task), row, *row.error);
  }
  return charts.draw(colours);
}

std::string problem_charts(const Report& report, const DeviceNames& devices, Colours& colours) {
  constexpr std::size_t kMostBars = 8;
  std::string figures;
  for (const auto& [cell, rows] : rank(report)) {
    if (cell->size > 0) continue;
    std::vector<Bar> bars;
    for (const Row* row : rows) {
      if (bars.size() == kMostBars) break;
      bars.push_back(
          {row->variant, colours.of(row->tier), *row->seconds, time_text(*row->seconds)});
    }
    figures += bar_chart(concat(devices.of(*cell), ", ", breakable(cell->task)), bars);
  }
  return figures;
}

std::string tier_chart(const Report& report) {
  std::vector<Bar> bars;
  for (const auto& [tier, wins, cells] : score_tiers(report))
    bars.push_back({tier, 0, static_cast<double>(wins), concat(wins, " of ", cells)});
  return bar_chart("Cells won, of those entered", bars);
}

std::string introduction(const Report& report, const DeviceNames& devices) {
  const auto count = [&](Status status) {
    return std::ranges::count(report.rows, status, &Row::status);
  };
  std::string html = concat("<p>", counted(report.rows.size(), "row"), ": ", count(Status::ok),
                            " ok, ", count(Status::inaccurate), " inaccurate and ",
                            count(Status::failed), " failed.</p>\n<ul>\n");
  for (const std::string& line : devices.legend()) html += concat("<li>", escaped(line), "</li>\n");
  for (const auto& [version, command, seconds] : report.runs) {
    html += concat("<li><code>", escaped(command), "</code> took ", rounded(seconds),
                   " s, with version ", escaped(version), "</li>\n");
  }
  return html + "</ul>\n";
}

}  // namespace

bool is_own_page(std::string_view file) { return is_page(kTitle, file); }

std::string to_page(const Report& report) {
  const DeviceNames devices(report);
  Colours colours;
  std::string page = introduction(report, devices);
  page += chart_section("Tiers",
                        "A cell is a device, a task, a size and a batch. Its fastest row wins, "
                        "unless that is outside its error bound.",
                        tier_chart(report));
  page += chart_section("Time for each signal", "A hollow point is outside its error bound.",
                        time_charts(report, devices, colours));
  page += chart_section("Error", "The largest error over the largest value, against float64.",
                        error_charts(report, devices, colours));
  page += chart_section("Kernel variants", "The time of one call, for the fastest variants.",
                        problem_charts(report, devices, colours));
  // The longest table goes last.
  std::vector<Table> tables = tables_of(report);
  std::ranges::rotate(tables, tables.begin() + 1);
  for (const Table& table : tables) page += table_section(table);
  return whole_page(kTitle, page);
}

}  // namespace structjit::report
