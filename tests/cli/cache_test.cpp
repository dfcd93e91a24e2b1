#include <nlohmann/json.hpp>
#include <set>

#include "autotune/records.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using cache::Shelf;
namespace fs = std::filesystem;

namespace {

/// A cache that is filled by hand, with no compiler.
class FilledCache {
 public:
  FilledCache() { run("import " + fixture("records-1.json").string(), 0, {"1 tuning record"}); }

  void run(const std::string& arguments, int status,
           std::initializer_list<std::string_view> words = {}) const {
    expect(tool("cache " + arguments, folder.path()), status, words);
  }

  fs::path add_kernel(const KernelInstance& kernel, const CompileJob& job, const Target& target) {
    store.write(Shelf::kernels, key_of(job),
                to_entry(kernel, job, target, {std::string(5000, 'x')}));
    return store.folder_of(Shelf::kernels) / key_of(job);
  }

  fs::path add_kernel(const std::string& source, std::chrono::hours idle) {
    const KernelInstance kernel{"mine", source};
    const fs::path path = add_kernel(kernel, compile_job(kernel, {}), {});
    fs::last_write_time(path, fs::file_time_type::clock::now() - idle);
    return path;
  }

  TemporaryFolder folder;
  cache::Store store{folder.path(), 1 << 30};
};

cache::Record record_of(const char* model, const char* problem, double seconds, bool exhaustive) {
  const std::string config = concat("takes ", seconds);
  return {model, problem, config, exhaustive, {{config, seconds}}};
}

}  // namespace

TEST_CASE("tool: list, verify, prune and clear touch only the cache's own files") {
  using std::chrono::hours;
  FilledCache cache;
  const fs::path shelf = cache.store.folder_of(Shelf::kernels);
  const fs::path fresh = cache.add_kernel("// fresh", hours(0));
  const fs::path older = cache.add_kernel("// older", hours(30));
  const fs::path oldest = cache.add_kernel("// oldest", hours(100));
  const fs::path damaged = shelf / std::string(32, 'a');
  const fs::path newer = shelf / std::string(32, 'b');
  const fs::path being_written = shelf / (std::string(32, 'c') + ".partial-abcdef");
  const fs::path abandoned = shelf / (std::string(32, 'd') + ".partial-abcdef");
  const std::array foreign{shelf / "notes.txt", shelf.parent_path() / "a",
                           cache.folder.path() / "b"};
  for (const fs::path& path :
       {damaged, being_written, abandoned, foreign[0], foreign[1], foreign[2]}) {
    write_file(path, "bytes");
  }
  write_file(newer, "structjit 2 who knows");
  fs::last_write_time(abandoned, fs::file_time_type::clock::now() - hours(2));
  fs::copy(fixture("bundle-1/kernels"), shelf);

  cache.run("list", 0, {"good", "damaged", "newer", "stale", "temporary", "walk span=4 on A"});
  const auto listed =
      nlohmann::json::parse(expect(tool("cache list --json", cache.folder.path()), 0));
  CHECK(listed["kernels"].size() == 8);
  CHECK(listed["records"][0]["record"]["config"] == "walk span=4");
  cache.run("verify", 1, {damaged.string(), "9 files: 1 fault"});
  cache.run("prune", 0, {"Removed 3 files"});
  cache.run("verify --json", 0, {R"("faults": [])"});
  cache.run("prune --idle-days 2", 0, {"Removed 1 file"});
  CHECK_FALSE(fs::exists(oldest));
  cache.run("prune --max-bytes 8KiB", 0, {"Removed 1 file"});
  CHECK_FALSE(fs::exists(older));
  CHECK((fs::exists(fresh) && fs::exists(newer) && fs::exists(being_written)));

  // Nor does eviction touch anything else.
  cache::Store(cache.folder.path(), 0).write(Shelf::kernels, std::string(32, 'e'), {"{}"});
  cache.add_kernel("// again", hours(0));
  cache.run("clear", 0);
  CHECK(cache.store.list(Shelf::kernels).empty());
  CHECK(cache.store.list(Shelf::records).size() == 1);
  cache.run("clear --records", 0, {"Removed 1 file"});
  for (const fs::path& path : foreign) CHECK(contents_of(path) == "bytes");
}

TEST_CASE("tool: explain names the part of the key that differs") {
  const Target target = named_target("sm_80");
  const char* json = R"({"op":"linear_recurrence","length":64})";
  const Problem bucket = problem_from_json(json, operations());
  const Config first = bucket.operation->candidates(bucket, target).front();
  const KernelInstance kernel = bucket.operation->plan(bucket, first, target)->kernels().at(0);
  const CompileJob job = compile_job(kernel, target);
  const std::string explain = concat("explain '", json, "' --target sm_80");

  FilledCache cache;
  cache.run(explain, 1, {"miss", "no kernel of this name", "structjit preseed --add"});
  const fs::path path = cache.add_kernel(kernel, job, target);
  cache.run(explain + " --json", 0, {R"("hit": true)", "in the cache"});
  cache.run(concat("explain '", json, "' --target sm_86"), 1,
            {"differs in the target (it has sm_80; this needs sm_86)\n"});
  cache.run(R"(explain '{"op":"linear_recurrence","length":64,"reverse":true}' --target sm_80)", 1,
            {"the configuration (it has kDescending = false; this needs kDescending = true)\n"});
  write_file(path, "bytes");
  cache.run(explain, 1, {path.string() + " is damaged"});

  cache.run("clear", 0);
  CompileJob changed = job;
  changed.flags.emplace_back("--use_fast_math");
  changed.headers.back().text.remove_suffix(1);
  cache.add_kernel(kernel, changed, target);
  cache.run(explain, 1,
            {"the flags (it has --use_fast_math; this needs nothing) and the templates"});
}

TEST_CASE("records: format 1 opens, and survives the cache") {
  const std::string text = contents_of(fixture("records-1.json"));
  const cache::Record record = cache::parse_records_file(text).at(0);
  CHECK(record.best_seconds() == 0.5);
  CHECK(record.multiprocessors == 132);
  const FilledCache cache;
  cache.run("export " + (cache.folder.path() / "out.json").string(), 0);
  CHECK(contents_of(cache.folder.path() / "out.json") == text);
}

TEST_CASE("records: those of several machines merge alike in any order") {
  const TemporaryFolder folder;
  const auto merge = [&](const char* arguments, int status, std::string_view words) {
    expect(concat("cd '", folder.path().string(), "' && ", tool(concat("merge ", arguments), "")),
           status, {words});
  };
  const char* small = R"({"op":"linear_recurrence","length":9})";
  const char* nearby = R"({"op":"linear_recurrence","length":16})";
  const char* later = R"({"op":"not_invented_yet"})";
  write_file(folder.path() / "a",
             cache::to_records_file(
                 std::vector{record_of("A", small, 1, false), record_of("B", small, 4, true)}));
  write_file(folder.path() / "b",
             cache::to_records_file(std::vector{record_of("A", nearby, 2, true),
                                                record_of("B", small, 3, true),
                                                record_of("B", later, 5, true)}));
  merge("a b --output ab", 0, "3 tuning records");
  merge("b a --output ba", 0, "3 tuning records");
  const std::string merged = contents_of(folder.path() / "ab");
  CHECK(merged == contents_of(folder.path() / "ba"));
  std::set<std::string> winners;
  for (const cache::Record& record : cache::parse_records_file(merged))
    winners.insert(record.config);
  CHECK(winners == std::set<std::string>{"takes 2", "takes 3", "takes 5"});

  write_file(folder.path() / "newer", R"({"format": 2})");
  write_file(folder.path() / "bad", R"({"records": [{"device_model": 3}]})");
  merge("a --output newer", 2, "newer: it has format 2");
  merge("a bad --output ab", 2, "bad: record 1: \"device_model\" is 3");
  CHECK(contents_of(folder.path() / "newer") == R"({"format": 2})");
  CHECK(contents_of(folder.path() / "ab") == merged);
}

TEST_CASE("tool: every command has help with an example, and refuses what it does not know") {
  for (const std::string command :
       {"info", "tune", "preseed", "warm", "inspect", "merge", "cache list", "cache verify",
        "cache prune", "cache clear", "cache explain", "cache export", "cache import", "sweep",
        "report"}) {
    expect(tool(command + " --help", ""), 0, {"Example:", "structjit " + command + " "});
    expect(tool(command + " --no-such-option", ""), 2);
  }
  expect(tool("warm --device gpu0", ""), 2, {"cpu, cuda or cuda:N"});
}
