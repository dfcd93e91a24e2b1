#include "runtime/engine/workload.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
namespace fs = std::filesystem;

namespace {

std::string with_entry(std::string_view fields) {
  return concat(R"({"problems": [{"op": "linear_recurrence"}, {"op": "linear_recurrence", )",
                fields, "}]}");
}

std::vector<Problem> parse(std::string_view text) { return parse_workload(text, operations()); }
Problem parse_fields(std::string_view fields) { return parse(with_entry(fields)).back(); }

std::string repeated(std::string_view part, std::size_t count) {
  return join(std::vector(count, part), "");
}

}  // namespace

TEST_CASE("workloads: format 1 opens, with its lists and ranges") {
  const std::vector<Problem> problems = read_workload(fixture("workload-1.json"), operations());
  std::vector<Problem> expected;
  for (const int length : {1000, 2048, 4096, 5000}) {
    for (const char* dtype : {"f32", "bf16"}) {
      expected.push_back(parse_fields(
          concat(R"("sequences": 512, "dtype": ")", dtype, R"(", "length": )", length)));
    }
  }
  expected.push_back(
      parse_fields(R"("backward": true, "grad_c": true, "sequences": 512, "length": 4096)"));
  CHECK(problems == expected);
  CHECK(parse(to_workload(problems)) == problems);
}

TEST_CASE("workloads: the ways in which people save and type a file make no difference") {
  const std::vector<Problem> clean = {
      parse_fields(R"("dtype": "f16", "reverse": true, "length": 1000)")};
  for (const char* dtype : {"F16", "float16", "fp16", "Half", "torch.float16", "np.half"}) {
    CHECK(parse(concat("\xEF\xBB\xBF// mine\r\n{\"Format\": 1.0, /* ] */ \"PROBLEMS\": [\r\n",
                       R"({"Op": "Linear_Recurrence", "DType": ")", dtype,
                       R"(", "reverse": True, "length": [1e3, 1000.0]})", "\r\n]}\r\n")) == clean);
  }
  CHECK(parse_fields(R"("sequences": 1.0, "length": 0.0)") ==
        parse_fields(R"("sequences": 1, "length": 0)"));
}

TEST_CASE("workloads: a mistake is named, with its file, its entry and the nearest valid name") {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "mine.json";
  const auto check = [&](std::string_view text, std::initializer_list<std::string_view> words) {
    write_file(path, text);
    const auto read = [&] { read_workload(path, operations()); };
    check_error(ErrorCode::invalid_argument, words, read);
    check_error(ErrorCode::invalid_argument, {path.string()}, read);
  };
  check(with_entry(R"("lenght": 8)"), {"entry 2", "\"lenght\"", "nearest is \"length\""});
  check(with_entry(R"("layout": "channel_last")"), {"entry 2", "nearest is \"channels_last\""});
  check(R"({"problems": [{"op": "linear-recurence"}]})",
        {"entry 1", "nearest is \"linear_recurrence\""});
  check(R"({"problem": []})", {"nearest is \"problems\""});
  check(with_entry(R"("length": {"form": 1, "to": 2})"), {"\"length\"", "nearest is \"from\""});
  check(with_entry(R"("length": {"from": 9, "to": 2})"), {"entry 2", "the smaller first"});
  check(with_entry(R"("length": [])"), {"\"length\"", "empty"});
  check(with_entry(R"("length": [4, 2.5])"), {"\"length\" is 2.5", "whole number"});
  check(with_entry(R"("length": 4, "LENGTH": 8)"), {"\"length\" twice"});
  check("{\"problems\": [\n\n{},]}", {"not JSON", "line 3"});
  check(R"({"problems": [7]})", {"entry 1", "not an object"});
  check("", {"empty"});
  check(std::string_view("\xff\xfe{\0}\0", 6), {"UTF-8"});
  check(R"({"format": 2, "jobs": {}})", {"format 2", "a newer one is needed"});

  check(repeated("[", 1 << 20), {"nested more than 8 deep"});
  check(repeated(" ", kMaxWorkloadBytes + 1), {"limit of 4 MiB"});
  const std::string all = R"({"from": 1, "to": 1e15})";
  check(with_entry(concat("\"length\":", all, ",\"sequences\":", all, ",\"channels\":", all)),
        {"entry 2", "more than 16384 problems"});
  check(concat(R"({"problems": [)", repeated(R"({"op": "linear_recurrence"},)", 16385), "0]}"),
        {"entry 16385", "more than 16384 problems"});
  check_error(ErrorCode::invalid_argument, {"could not read", "absent.json"},
              [&] { read_workload(folder.path() / "absent.json", operations()); });
}

TEST_CASE("recording: what a person wrote stays as it is") {
  const Problem problem = parse_fields(R"("length": 100)");
  const std::string covered = with_entry(R"("LENGTH": {"from": 10, "to": 200})");
  CHECK(with_problem(covered, problem) == covered);
  CHECK(
      with_problem("{\"problems\": [\r\n  {\"op\": \"later]\"} // mine ]\r\n] /* ] */}", problem) ==
      "{\"problems\": [\r\n  {\"op\": \"later]\"}, // mine ]\r\n"
      "  {\"op\":\"linear_recurrence\",\"length\":100}\r\n] /* ] */}");
  CHECK(parse(with_problem(R"({"problems": [], "format": 1})", problem)) == std::vector{problem});
}

DEVICE_TEST("recording: each bucket is added once, even one that misses") {
  const TemporaryFolder folder;
  Settings settings = folder.fresh_settings();
  settings.record_file = folder.path() / "workload.json";
  for (const int length : {100, 120, 100}) {
    CountingScan(stream, 4, length).count(stream.with_settings(settings));
  }
  settings.jit = false;
  CountingScan missing(stream, 4, 2);
  check_error(ErrorCode::cache_miss, {}, [&] { missing(stream.with_settings(settings)); });
  CHECK(read_workload(settings.record_file, operations()) ==
        std::vector{parse_fields(R"("sequences": 4, "length": 100)"),
                    parse_fields(R"("sequences": 4, "length": 2)")});
}

DEVICE_TEST("recording: a file that cannot take it is an error, and is left alone") {
  const TemporaryFolder folder;
  Settings settings = folder.fresh_settings();
  settings.record_file = folder.path() / "workload.json";
  CountingScan scan(stream, 4, 100);
  const auto call = [&] { scan(stream.with_settings(settings)); };
  for (const char* text : {R"({"format": 2, "problems": []})", "my notes"}) {
    write_file(settings.record_file, text);
    check_error(ErrorCode::invalid_argument, {"could not record", settings.record_file}, call);
    CHECK(contents_of(settings.record_file) == text);
  }
  settings.record_file = folder.path() / "absent" / "workload.json";
  check_error(ErrorCode::invalid_argument, {"No such file"}, call);
  CHECK(scan.is_untouched());
}

TEST_CASE("recording: many processes lose nothing and repeat nothing") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "workload.json";
  constexpr int kProcesses = 8;
  std::vector<Process> processes;
  processes.reserve(kProcesses);
  for (int i = 0; i < kProcesses; ++i) {
    processes.emplace_back(actor("many-shapes", folder.path(),
                                 concat("ROWS=", 1 << i / 2, " STRUCTJIT_RECORD=", path.string())));
  }
  for (Process& process : processes) CHECK(process.wait().status == 0);
  CHECK(read_workload(path, operations()).size() == 4 * 5);
  CHECK(std::ranges::count(contents_of(path), '\n') == 4 * 5 + 2);
}
