#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/report/tables.hpp"

// The parts of a page that needs no other file: tables, and charts as inline SVG. The texts in
// charts and tables are escaped here.
namespace structjit::report {

struct Point {
  double x;
  double y;
  bool hollow = false;
};

struct Series {
  std::string name;
  std::size_t colour;         ///< Any number. The palette repeats.
  std::vector<Point> points;  ///< From left to right.
};

using Formatter = std::string (*)(double);

struct Bar {
  std::string name;
  std::size_t colour;
  double length;
  std::string label;
};

/// For HTML and SVG, in an element or in a quoted attribute.
std::string escaped(std::string_view text);

/// A problem's JSON has no space at which a line could end.
std::string breakable(std::string text);

/// Both axes are logarithmic, so points that are not positive are left out. Returns nothing if no
/// point remains.
std::string line_chart(const std::string& title, std::vector<Series> series, Formatter y_text);

/// Returns nothing if there is no bar.
std::string bar_chart(const std::string& title, const std::vector<Bar>& bars);

/// Its arguments are HTML. Returns nothing if there is no figure.
std::string chart_section(std::string_view title, std::string_view explanation,
                          const std::string& figures);
std::string table_section(const Table& table);

/// Both arguments are HTML.
std::string whole_page(std::string_view title, const std::string& body);
bool is_page(std::string_view title, std::string_view file);

}  // namespace structjit::report
