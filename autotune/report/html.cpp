#include "autotune/report/html.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.hpp"

namespace structjit::report {
namespace {

/// After Okabe and Ito's palette, which colour-blind readers can tell apart.
constexpr std::array kPalette{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                              "#e69f00", "#56b4e9", "#767676"};

constexpr double kWidth = 400;

std::string_view colour_of(std::size_t number) { return kPalette[number % kPalette.size()]; }

std::string figure(const std::string& title, double height, const std::string& drawing,
                   const std::string& legend = {}) {
  return concat("<figure><figcaption>", escaped(title), "</figcaption><svg role='img' aria-label='",
                escaped(title), "' viewBox='0 0 ", kWidth, " ", height, "'>\n", drawing, "</svg>",
                legend, "</figure>\n");
}

std::string text_at(double x, double y, std::string_view anchor, const std::string& text) {
  return concat("<text x='", x, "' y='", y, "' text-anchor='", anchor, "'>", escaped(text),
                "</text>\n");
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return concat("<path class='grid' d='M", x1, " ", y1, "L", x2, " ", y2, "'/>");
}

/// Runs between two whole powers of its base.
class LogAxis {
 public:
  LogAxis(double base, const std::vector<double>& values, double from_pixel, double to_pixel)
      : base_(base), from_pixel_(from_pixel), to_pixel_(to_pixel) {
    constexpr double kRounding = 1e-9;
    const auto [least, most] = std::ranges::minmax(values);
    first_ = static_cast<int>(std::floor(exponent_of(least) + kRounding));
    last_ = std::max(static_cast<int>(std::ceil(exponent_of(most) - kRounding)), first_ + 1);
  }

  [[nodiscard]] double pixel_of(double value) const {
    return std::lerp(from_pixel_, to_pixel_, (exponent_of(value) - first_) / (last_ - first_));
  }

  [[nodiscard]] std::vector<double> ticks() const {
    constexpr int kMostTicks = 7;
    std::vector<double> values;
    for (int power = first_; power <= last_; power += (last_ - first_) / kMostTicks + 1)
      values.push_back(std::pow(base_, power));
    return values;
  }

 private:
  [[nodiscard]] double exponent_of(double value) const { return std::log(value) / std::log(base_); }

  double base_;
  double from_pixel_;
  double to_pixel_;
  int first_ = 0;
  int last_ = 0;
};

/// Past these, the next power of the base would not be finite.
bool is_drawable(double value) { return value > 1e-300 && value < 1e300; }

std::string size_text(double size) { return concat(std::llround(size)); }

std::string draw(const Series& series, const LogAxis& across, const LogAxis& up, Formatter y_text) {
  std::string corners;
  std::string marks;
  for (const auto& [x, y, hollow] : series.points) {
    corners += concat(across.pixel_of(x), ",", up.pixel_of(y), " ");
    marks += concat("<circle r='3.5' cx='", across.pixel_of(x), "' cy='", up.pixel_of(y), "'",
                    hollow ? " class='hollow'" : "", "><title>", escaped(series.name), " at ",
                    size_text(x), ": ", escaped(y_text(y)), "</title></circle>");
  }
  const std::string_view colour = colour_of(series.colour);
  return concat("<g stroke='", colour, "' fill='", colour, "'><polyline points='", corners, "'/>",
                marks, "</g>\n");
}

/// With the title it marks a page as ours, so it must not change.
constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

constexpr std::string_view kStyle = R"(<style>
:root { color-scheme: light dark; --faint: #8883; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 84rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; }
p, li, figcaption { overflow-wrap: anywhere; }
.charts { display: grid; gap: 1.5rem; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); }
figure { margin: 0; }
figcaption { font-weight: 600; font-size: 14px; }
svg text { fill: CanvasText; font-size: 12px; }
.grid { stroke: var(--faint); }
polyline { fill: none; stroke-width: 1.5; }
.hollow { fill: Canvas; }
.legend { display: flex; flex-wrap: wrap; gap: 0 0.8rem; margin: 0; padding: 0; font-size: 13px; }
.legend li { list-style: none; }
.legend li::before { content: "\25cf\a0"; color: var(--colour); }
.table { overflow: auto; max-height: 80vh; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.7rem; text-align: left; white-space: nowrap; }
th { position: sticky; top: 0; background: Canvas; }
.long { white-space: normal; min-width: 13rem; }
td { border-top: 1px solid var(--faint); }
</style>
)";

std::string mark_of(std::string_view title) {
  return concat(kHead, "<title>", title, "</title>\n");
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    if (std::string_view("<>&\"'").find(letter) == std::string_view::npos) {
      result += letter;
    } else {
      result += concat("&#", static_cast<int>(letter), ";");
    }
  }
  return result;
}

std::string breakable(std::string text) {
  for (auto comma = text.find(",\""); comma != std::string::npos; comma = text.find(",\"", comma))
    text.insert(++comma, " ");
  return text;
}

std::string line_chart(const std::string& title, std::vector<Series> series, Formatter y_text) {
  constexpr double kHeight = 250;
  constexpr double kLeft = 52;
  constexpr double kRight = kWidth - 26;
  constexpr double kTop = 10;
  constexpr double kBottom = kHeight - 36;
  std::vector<double> xs;
  std::vector<double> ys;
  for (Series& one : series) {
    std::erase_if(one.points, [](const Point& point) {
      return !is_drawable(point.x) || !is_drawable(point.y);
    });
    for (const Point& point : one.points) {
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  }
  if (xs.empty()) return {};

  const LogAxis across(2, xs, kLeft, kRight);
  const LogAxis up(10, ys, kBottom, kTop);
  std::string drawing = text_at((kLeft + kRight) / 2, kHeight - 4, "middle", "size");
  for (const double tick : across.ticks()) {
    const double x = across.pixel_of(tick);
    drawing += grid_line(x, kTop, x, kBottom) + text_at(x, kBottom + 16, "middle", size_text(tick));
  }
  for (const double tick : up.ticks()) {
    const double y = up.pixel_of(tick);
    drawing += grid_line(kLeft, y, kRight, y) + text_at(kLeft - 7, y + 4, "end", y_text(tick));
  }
  std::string legend;
  for (const Series& one : series) {
    if (one.points.empty()) continue;
    drawing += draw(one, across, up, y_text);
    legend +=
        concat("<li style='--colour:", colour_of(one.colour), "'>", escaped(one.name), "</li>");
  }
  return figure(title, kHeight, drawing, concat("<ul class='legend'>", legend, "</ul>"));
}

std::string bar_chart(const std::string& title, const std::vector<Bar>& bars) {
  constexpr double kPitch = 32;
  constexpr double kLongest = kWidth - 70;
  if (bars.empty()) return {};
  const double most = std::ranges::max(bars, {}, &Bar::length).length;
  std::string drawing;
  double top = 0;
  for (const auto& [name, colour, length, label] : bars) {
    const double width = most > 0 ? length / most * kLongest : 0;
    drawing += concat(text_at(0, top + 12, "start", name), "<rect y='", top + 16, "' width='",
                      width, "' height='11' fill='", colour_of(colour), "'/>",
                      text_at(width + 5, top + 26, "start", label));
    top += kPitch;
  }
  return figure(title, top, drawing);
}

std::string chart_section(std::string_view title, std::string_view explanation,
                          const std::string& figures) {
  if (figures.empty()) return {};
  return concat("<h2>", title, "</h2>\n<p>", explanation, "</p>\n<div class='charts'>\n", figures,
                "</div>\n");
}

std::string table_section(const Table& table) {
  constexpr std::size_t kLongText = 30;
  std::string html = concat("<h2>", escaped(table.title), "</h2>\n<div class='table'><table>\n");
  std::string_view tag = "th";
  for (const auto& line : table.lines) {
    html += "<tr>";
    for (const std::string& text : line) {
      html += concat("<", tag, text.size() > kLongText ? " class='long'>" : ">",
                     escaped(breakable(text)), "</", tag, ">");
    }
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></div>\n";
}

std::string whole_page(std::string_view title, const std::string& body) {
  return concat(mark_of(title), kStyle, "<h1>", title, "</h1>\n", body, "</html>\n");
}

bool is_page(std::string_view title, std::string_view file) {
  return file.starts_with(mark_of(title));
}

}  // namespace structjit::report
