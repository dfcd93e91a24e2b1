#pragma once

#include <cstddef>
#include <string>
#include <vector>

// Charts as HTML figures with inline SVG. Every text is escaped here.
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

/// Both axes are logarithmic, so points that are not positive are left out. Returns nothing if no
/// point remains.
std::string line_chart(const std::string& title, std::vector<Series> series, Formatter y_text);

struct Bar {
  std::string name;
  std::size_t colour;
  double length;
  std::string label;
};

/// Returns nothing if there is no bar.
std::string bar_chart(const std::string& title, const std::vector<Bar>& bars);

}  // namespace structjit::report
