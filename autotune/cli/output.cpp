#include "autotune/cli/output.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

namespace structjit::cli {

void print_line(std::string_view line) { std::cout << line << '\n' << std::flush; }
void print_note(std::string_view line) { std::cerr << concat(line, "\n"); }

void print_table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may be long, and pushes nothing aside.
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (Row row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) row[i].resize(widths[i], ' ');
    print_line(join(row, "  "));
  }
}

std::string bytes_text(std::uint64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return concat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return concat(rounded(value), " ", kUnits[unit]);
}

std::string counted(std::size_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string rounded(double value) {
  const long long tenths = std::llround(10 * std::abs(value));
  return concat(value < 0 && tenths > 0 ? "-" : "", tenths / 10, ".", tenths % 10);
}

}  // namespace structjit::cli
