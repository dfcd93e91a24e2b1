#include "autotune/report/report.hpp"

#include <algorithm>
#include <cmath>

#include "autotune/report/tables.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::report;
using namespace structjit::testing;

namespace {

Report sample() { return read_report(fixture("sweep-1.json")); }

std::string sample_with(std::string_view before, std::string_view after) {
  std::string text = contents_of(fixture("sweep-1.json"));
  return text.replace(text.find(before), before.size(), after);
}

/// "first second | first", for the Cells in their order.
std::string places(const Report& report) {
  std::vector<std::string> cells;
  for (const Ranking& ranking : rank(report)) {
    std::vector<std::string> names(ranking.rows.size());
    std::ranges::transform(ranking.rows, names.begin(), &Row::variant);
    cells.push_back(join(names, " "));
  }
  return join(cells, " | ");
}

/// The sample, with this in place of every text.
Report saying(const std::string& text) {
  Report report = sample();
  report.runs.front() = {text, text};
  for (Row& row : report.rows)
    row.cell.device = row.cell.model = row.cell.task = row.variant = row.tier = row.note = text;
  return report;
}

std::size_t count_of(std::string_view word, std::string_view text) {
  std::size_t count = 0;
  for (auto at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1))
    ++count;
  return count;
}

}  // namespace

TEST_CASE("report: the first format opens, and survives being written") {
  const Report report = parse_report(to_json(sample()));
  REQUIRE(report.rows.size() == 6);
  CHECK(report.runs.at(0).seconds == 1.5);
  CHECK(report.rows[3].memory_bytes == 5'000'000'000);
  CHECK(to_csv(report).starts_with(
      "device,model,task,size,batch,variant,tier,limit,status,seconds,timings,error,error_bound,"
      "training_steps,parameters,memory_bytes,note\r\n"
      R"("cuda:0","Example GPU","forward",64,8,"fft","baseline",false,"ok",4e-06,7,1e-07,1e-05,0,0,8192,"")"
      "\r\n"
      R"("cuda:0","Example GPU","forward",64,8,"learned","trained",false,"inaccurate",1e-06,7,0.3,1e-05,20,1536,8192,"")"));
  CHECK(count_of(R"(true,"failed",,0,,0.05,0,0,0,"it is too large")", to_csv(report)) == 1);
}

TEST_CASE("report: a bad file is refused by name") {
  const auto refused = [](std::string_view before, std::string_view after,
                          std::initializer_list<std::string_view> words) {
    check_error(ErrorCode::invalid_argument, words,
                [&] { parse_report(sample_with(before, after)); });
  };
  refused("\"format\": 1", "\"format\": 2", {"a newer one is needed"});
  refused("\"rows\"", "\"lines\"", {"\"rows\" is missing"});
  refused("\"inaccurate\"", "\"fine\"", {"entry 2 of \"rows\"", "\"fine\""});
  refused("4e-06", "-1", {"entry 1", "\"seconds\" is -1"});
  refused("8192", "1e30", {"\"memory_bytes\""});
  refused("\"rows\": [", "\"rows\": [7,", {"entry 1", "is missing"});
}

TEST_CASE("report: a row outside its bound cannot win, whatever its status says") {
  constexpr std::string_view kPlaces = "int8 fft | fft | walk span=4";
  CHECK(places(sample()) == kPlaces);
  CHECK(places(parse_report(sample_with("\"inaccurate\"", "\"ok\""))) == kPlaces);
  constexpr std::string_view kWithoutInt8 = "fft | fft | walk span=4";
  CHECK(places(parse_report(sample_with("\"error\":0.01", "\"error\":null"))) == kWithoutInt8);
  CHECK(places(parse_report(sample_with("3e-06", "0"))) == kWithoutInt8);

  Report report = sample();
  report.tighten(1);
  CHECK(places(report) == kPlaces);
  report.rows[2].judge(std::nan(""));
  CHECK(places(report) == kWithoutInt8);
  report.tighten(1e-7);
  CHECK(places(report) == "fft |  | ");
}

TEST_CASE("report: in a merge each variant's best counts, and devices stay apart") {
  Report merged = sample();
  Report again = sample();
  again.rows[0].seconds = 3e-6;  // It ties, and has the smaller error.
  merged.merge(again);
  CHECK(merged.rows.size() == 12);
  CHECK(merged.runs.size() == 2);
  CHECK(places(merged) == "fft int8 | fft | walk span=4");

  Report other = sample();
  for (Row& row : other.rows) row.cell.model = "Other GPU";
  merged.merge(other);
  CHECK(places(merged) == "fft int8 | fft | walk span=4 | int8 fft | fft | walk span=4");
  const std::vector<Table> tables = tables_of(merged);
  CHECK(join(tables[1].lines[4], ",") ==
        "cuda:0 (Other GPU),forward,64,8,int8,rounded,3 us,1.0e-02,1.3x");
  CHECK(tables[3].lines == decltype(Table::lines){{"tier", "wins", "cells entered"},
                                                  {"baseline", "3", "4"},
                                                  {"walk", "2", "2"},
                                                  {"rounded", "1", "4"},
                                                  {"trained", "0", "2"}});
}

TEST_CASE("report: the top five are the fastest five") {
  const Row model = sample().rows[0];
  Report report;
  for (const int microseconds : {4, 7, 1, 6, 3, 2, 5}) {
    Row& row = report.rows.emplace_back(model);
    row.variant = concat("v", microseconds);
    row.seconds = microseconds * 1e-6;
  }
  CHECK(join(tables_of(report)[2].lines.at(1), ",") ==
        "cuda:0,forward,64,8,v1 (1 us),v2 (2 us),v3 (3 us),v4 (4 us),v5 (5 us)");
  CHECK(time_text(0.9996e-3) == "1 ms");
}

TEST_CASE("report: text stays text in the CSV, the page and the terminal") {
  for (const auto& [text, field] : {std::pair("=1+1", R"("'=1+1")"),
                                    {"\t@a", R"(" '@a")"},
                                    {"-2;+3", R"("'-2;'+3")"},
                                    {"a\",=b\r\n", R"("a"",=b  ")"}}) {
    CHECK(count_of(field, to_csv(saying(text))) == 6 * 6);
  }

  const std::string markup = "</title>'\"><script>&lt;";
  const std::string page = to_page(saying(markup));
  const std::string plain = to_page(saying("plain" + std::string(markup.size() - 5, '.')));
  for (const char sign : {'<', '>', '"', '\''})
    CHECK(std::ranges::count(page, sign) == std::ranges::count(plain, sign));
  CHECK(count_of("&#60;script&#62;&#38;lt;", page) == count_of("plain", plain));
  for (const char* fetching : {"<script", "src=", "href=", "url(", "//"})
    CHECK(count_of(fetching, page) == 0);

  for (const Table& table : tables_of(saying("\x1b[2J\xc2\x9b\xc3\xa9\n")))
    CHECK(table.lines.at(1).at(0) == " [2J \xc3\xa9 ");
}

TEST_CASE("report: the page has a chart of each kind, for any figures") {
  Report report = sample();
  // The tiers, a batch, the limit sweep, the errors and the workload's problem.
  CHECK(count_of("<svg", to_page(report)) == 5);
  CHECK(count_of("class='hollow'", to_page(report)) == 2);
  report.rows[0].seconds = 1e308;
  report.rows[1].seconds = 5e-324;
  report.rows[2].error = 0;
  for (const char* broken : {"nan", "inf'", "inf,"}) CHECK(count_of(broken, to_page(report)) == 0);
  CHECK(count_of("<svg", to_page({})) == 0);
}

TEST_CASE("tool: report merges, prints and writes, and loses no file") {
  const TemporaryFolder folder;
  const auto path = [&](const char* name) { return (folder.path() / name).string(); };
  const auto report = [&](const std::string& options) {
    return tool(concat("report ", path("a.json"), " ", options), "");
  };
  add_to_report(path("a.json"), sample());
  expect(report(concat(path("a.json"), " --max-error 1e-6 --output ", path("merged.json"),
                       " --csv ", path("rows.csv"), " --html ", path("page.html"))),
         0, {"cuda:0 is Example GPU", "Winners", "Top five", "rounded   0"});
  Report merged = read_report(path("merged.json"));
  CHECK(merged.rows.size() == 12);
  CHECK(merged.rows[2].status == Status::ok);
  merged.tighten(1e-6);
  CHECK(contents_of(path("rows.csv")) == to_csv(merged));
  CHECK(contents_of(path("page.html")) == to_page(merged));

  expect(report(concat("--csv ", path("rows.csv"), " --html ", path("page.html"))), 0);
  CHECK(contents_of(path("rows.csv")) == to_csv(read_report(path("a.json"))));

  const auto before = files_under(folder.path());
  for (const char* option : {"--html ", "--csv "})
    expect(report(option + path("merged.json")), 2, {"would write over", "did not write"});
  expect(report("--html " + path("rows.csv")), 2, {"--html would write over"});
  expect(report("--csv " + path("./a.json")), 2, {"--csv would write over"});
  expect(report(concat("--csv ", path("x"), " --html ", path("x"))), 2, {"--html would"});
  expect(report("--output " + path("rows.csv")), 2, {"will not be written over"});
  expect(report(concat(path("absent"), " --csv ", path("x"))), 2, {"absent"});
  expect(report("--max-error nan"), 2, {"--max-error"});
  CHECK(files_under(folder.path()) == before);
}

TEST_CASE("reports: a file keeps what it held, and takes each row once") {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "report.json";
  Report other = sample();
  for (Row& row : other.rows) row.cell.model = "Another GPU";
  for (const Report& report : {sample(), other, sample()}) add_to_report(path, report);
  CHECK(read_report(path).rows.size() == 2 * sample().rows.size());
  CHECK(read_report(path).runs.size() == sample().runs.size());
}
