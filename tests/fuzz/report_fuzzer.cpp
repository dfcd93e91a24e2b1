// A sweep's report that opens must survive being written, and none of its text may become markup.

#include <algorithm>

#include "autotune/report/report.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  using namespace report;
  const auto opened = unless_refused([&] { return parse_report(input); });
  if (!opened) return;
  const std::string written = to_json(*opened);
  require(to_json(parse_report(written)) == written);

  require(std::ranges::count(to_csv(*opened), '\n') == std::ssize(opened->rows) + 1);
  const std::string page = to_page(*opened);
  require(std::ranges::count(page, '<') == std::ranges::count(page, '>'));
}
