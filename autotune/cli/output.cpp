#include "autotune/cli/output.hpp"

#include <algorithm>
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
    const std::string line = join(row, "  ");
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace structjit::cli
