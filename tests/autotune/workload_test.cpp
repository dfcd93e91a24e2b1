#include "runtime/engine/workload.hpp"

#include <random>
#include <thread>

#include <structjit/deploy.hpp>

#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/recording.hpp"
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

std::vector<std::uint64_t> calls_in(const fs::path& path) {
  return parse_with_calls(contents_of(path), operations()).calls;
}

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
  CHECK(calls_in(fixture("counted-workload-1.json")) == std::vector<std::uint64_t>{2, 2, 1200});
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
  const std::string counts =
      concat("\"length\":", all, ",\"sequences\":", all, ",\"channels\":", all);
  check(with_entry(counts + R"(, "dtype": ["f16", "f32"])"),
        {"entry 2", "more than 262144 problems"});
  check(concat(R"({"problems": [)", repeated(R"({"op": "linear_recurrence", )" + counts + "},", 2),
               "0]}"),
        {"entry 2", "more than 262144 problems"});
  check(with_entry(R"("calls": -1)"), {"entry 2", "\"calls\" is -1", "whole number"});
  check_error(ErrorCode::invalid_argument, {"could not read", "absent.json"},
              [&] { read_workload(folder.path() / "absent.json", operations()); });
}

TEST_CASE("workloads: a language model's fits, and is written back as short as it was") {
  std::vector<Problem> problems = parse(R"({"problems": [
      {"op": "attention", "dtype": ["f16", "bf16"], "head_dim": [64, 128], "band": ["full", "causal"],
       "backward": [false, true], "key_heads": 8, "group": 4, "batch": {"from": 1, "to": 1024},
       "queries": {"from": 1, "to": 131072}, "keys": {"from": 1, "to": 131072}}]})");
  CHECK(problems.size() == 16 * 11 * 18 * 18);
  const std::string written = to_workload(problems);
  CHECK(written.size() < 1000);
  std::vector<Problem> again = parse(written);
  for (auto* each : {&problems, &again}) std::ranges::sort(*each, {}, &Problem::values);
  CHECK((again == problems));
}

TEST_CASE("workloads: any set of problems is written and read back whole") {
  std::mt19937 random(1);
  const std::vector<Problem> all = parse(R"({"problems": [
      {"op": "linear_recurrence", "dtype": ["f32", "f16"], "reverse": [false, true], "length": [1, 3, 9]},
      {"op": "attention", "keys": [1, 100], "score_mod": ["\nreturn score;", "\nreturn -score;"]},
      {"op": "attention", "keys": [1, 100]}, {"op": "strided_copy"}]})");
  for (int draw = 0; draw < 100; ++draw) {
    std::vector<Problem> some;
    std::ranges::sample(all, std::back_inserter(some), 1 + draw % 19, random);
    std::ranges::shuffle(some, random);
    CHECK(std::ranges::is_permutation(parse(to_workload(some)), some));
  }
}

TEST_CASE("recording: calls are added to their own number, and nothing else changes") {
  const Workload more{{parse_fields(R"("length": 100)"), parse_fields(R"("length": 9)")}, {5, 7}};
  const auto file = [](std::string_view calls, std::string_view added) {
    return concat(R"({"problems": [ // "calls": 1 {
  {"op": "linear_recurrence", "length": {"from": 1, "to": 200}, "calls": 2},
  {"op": "linear_recurrence", "length": 9},
  {"Calls" /* mine */ : )",
                  calls, R"(, "op": "linear_recurrence", "length": 128})", added, "]}");
  };
  const std::string edited = with_calls(file("1e3", ""), more);
  CHECK(edited == file("1005",
                       ",\n  "
                       R"({"op":"linear_recurrence","length":9,"calls":7})"));
  CHECK(parse_with_calls(with_calls(edited, more), operations()).calls ==
        std::vector<std::uint64_t>{2, 2, 2, 2, 16, 2, 2, 1012, 2});
}

DEVICE_TEST("recording: every call is counted once, but not what is only prepared or tuned") {
  const TemporaryFolder folder;
  Settings settings = folder.fresh_settings(TuneMode::quick);
  settings.record_file = folder.path() / "workload.json";
  const Stream recording = stream.with_settings(settings);
  CountingScan scan(stream, 4, 100);
  prepare(recording, std::ref(scan));
  flush_recording();
  CHECK(calls_in(settings.record_file) == std::vector<std::uint64_t>{0});

  CHECK(CountingScan(stream, 2, 300000).count(recording).tunings == 1);
  const auto call_often = [&] {
    CountingScan own(stream, 4, 100);
    for (int call = 0; call < 1000; ++call) own(recording);
    recording.synchronize();
  };
  {
    const std::jthread other(call_often);
    call_often();
    flush_recording();
  }
  flush_recording();
  CHECK(calls_in(settings.record_file) == std::vector<std::uint64_t>{2000, 1});

  // Counts wait while the file cannot take them.
  const std::string sound = contents_of(settings.record_file);
  const Warnings warnings;
  write_file(settings.record_file, "my notes");
  scan(recording);
  flush_recording();
  flush_recording();
  CHECK(warnings.messages.size() == 1);
  CHECK(contents_of(settings.record_file) == "my notes");
  write_file(settings.record_file, sound);
  flush_recording();
  CHECK(calls_in(settings.record_file) == std::vector<std::uint64_t>{2001, 1});
}

TEST_CASE(
    "recording: a forked worker that never exits writes its own calls, and not its parent's") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "workload.json";
  expect(actor("serve-in-child", folder.path(), "STRUCTJIT_RECORD=" + path.string()), 0);
  CHECK(calls_in(path) == std::vector<std::uint64_t>{1 + 10});
}

TEST_CASE("recording: a fork does not catch the writer's thread as it starts") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "workload.json";
  expect(actor("fork-as-threads-start", folder.path(), "STRUCTJIT_RECORD=" + path.string()), 0);
  CHECK(calls_in(path) == std::vector<std::uint64_t>{1});
}

TEST_CASE("recording: what a person wrote stays as it is") {
  const Problem problem = parse_fields(R"("length": 100)");
  const std::string covered = with_entry(R"("LENGTH": {"from": 10, "to": 200})");
  CHECK(with_problem(covered, problem) == covered);
  CHECK(
      with_problem("{\"problems\": [\r\n  {\"op\": \"later]\"} // mine ]\r\n] /* ] */}", problem) ==
      "{\"problems\": [\r\n  {\"op\": \"later]\"}, // mine ]\r\n"
      "  {\"op\":\"linear_recurrence\",\"length\":100,\"calls\":0}\r\n] /* ] */}");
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
  CHECK(calls_in(path) == std::vector<std::uint64_t>(4 * 5, 2));
  CHECK(std::ranges::count(contents_of(path), '\n') == 4 * 5 + 2);
}
