// What happens between processes, and when one starts, forks or ends.

#include <algorithm>

#include "cache/store.hpp"
#include "core/shared_library.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view kCompiled = "compiles=1 disk_hits=0 tunings=0 record_hits=0\n";
constexpr std::string_view kCached = "compiles=0 disk_hits=1 tunings=0 record_hits=0\n";

std::string scene_on(const Stream& stream, const std::string& scene) {
  return concat(scene, " ", stream.device());
}

std::string output_of(const std::string& command, int status = 0) {
  const Finished finished = Process(command).wait();
  CHECK_MESSAGE(finished.status == status, finished.output);
  return finished.output;
}

std::vector<std::string> outputs_of_many(int count, const std::string& command) {
  std::vector<Process> processes;
  processes.reserve(count);
  for (int i = 0; i < count; ++i) processes.emplace_back(command);
  std::vector<std::string> outputs(count);
  std::ranges::transform(processes, outputs.begin(),
                         [](Process& process) { return process.wait().output; });
  return outputs;
}

bool has(const std::string& text, std::string_view words) {
  return text.find(words) != std::string::npos;
}

}  // namespace

DEVICE_TEST("processes: sixteen on an empty cache compile once") {
  const TemporaryFolder cache;
  const auto outputs = outputs_of_many(16, actor(scene_on(stream, "small"), cache.path()));
  CHECK(std::ranges::count(outputs, kCompiled) == 1);
  CHECK(std::ranges::count(outputs, kCached) == 15);
}

DEVICE_TEST("processes: those that share a cache tune once") {
  const TemporaryFolder cache;
  const auto outputs =
      outputs_of_many(3, actor(scene_on(stream, "large"), cache.path(), "STRUCTJIT_TUNE=quick"));
  INFO(join(outputs, ""));
  const auto count = [&](std::string_view end) {
    return std::ranges::count_if(outputs,
                                 [&](const std::string& output) { return output.ends_with(end); });
  };
  // A CPU with narrow vectors has only one candidate here.
  const bool nothing_to_tune =
      count("tunings=0 record_hits=0\n") == 3 && stream.device() == Device::cpu();
  CHECK((nothing_to_tune ||
         (count("tunings=1 record_hits=0\n") == 1 && count("tunings=0 record_hits=1\n") == 2)));
}

DEVICE_TEST("processes: one killed while it compiles holds nobody up") {
  const TemporaryFolder cache;
  CHECK(Process(actor(scene_on(stream, "die-while-compiling"), cache.path())).wait().status != 0);
  const auto start = std::chrono::steady_clock::now();
  CHECK(output_of(actor(scene_on(stream, "small"), cache.path())) == kCompiled);
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(9));
}

DEVICE_TEST("processes: one killed while it writes leaves no entry, and holds nobody up") {
  const TemporaryFolder cache;
  const std::string command = actor(scene_on(stream, "small"), cache.path());
  // The kernel kills a process whose file grows past this limit.
  CHECK(Process("ulimit -c 0; ulimit -f 1; " + command).wait().status != 0);
  CHECK(cache::Store(cache.path(), 0).list(cache::Shelf::kernels).at(0).is_temporary());
  const auto start = std::chrono::steady_clock::now();
  CHECK(output_of(command) == kCompiled);
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(9));
}

TEST_CASE("processes: one stopped while it compiles holds the others up for a bounded time") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder cache;
  const std::string command =
      concat(actor("stop-while-compiling", cache.path()), " | { read -r stopped; ",
             actor("small", cache.path()), "; kill -KILL $stopped; }");
  CHECK(has(output_of(command), kCompiled));
}

DEVICE_TEST("processes: exit with objects alive") {
  const TemporaryFolder cache;
  CHECK(output_of(actor(scene_on(stream, "exit-with-objects-alive"), cache.path())) == kCompiled);
}

TEST_CASE("processes: calls and exit after a device reset on gpu") {
  if (!stream_or_skip(DeviceKind::cuda)) return;
  const TemporaryFolder cache;
  CHECK(output_of(actor("reset-device cuda", cache.path())) == kCompiled);
}

TEST_CASE("processes: a forked child does not hang") {
#ifdef STRUCTJIT_SANITIZED
  skip("AddressSanitizer's own allocator hangs in the child of a process with threads");
  return;
#endif
  if (!stream_or_skip(DeviceKind::cpu)) return;
  for (const char* scene : {"fork-after-threads", "fork-while-compiling"}) {
    const TemporaryFolder cache;
    CHECK(output_of(actor(scene, cache.path())) == kCompiled);
  }
}

TEST_CASE("processes: a moved install finds a moved cache") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  CHECK(output_of(actor("small", folder.path() / "old")) == kCompiled);
  fs::rename(folder.path() / "old", folder.path() / "new");
  for (const auto& file : fs::directory_iterator(own_folder())) {
    if (file.path().filename().string().starts_with("libstructjit")) fs::copy(file, folder.path());
  }
  const std::string moved = concat("LD_LIBRARY_PATH=", folder.path().string());
  CHECK(output_of(actor("small", folder.path() / "new", moved)) == kCached);

  fs::remove(folder.path() / "libstructjit_cpu.so");
  fs::remove(folder.path() / concat("libstructjit_cpu.so.", version()));
  CHECK(has(output_of(actor("small", folder.path() / "new", moved), 1),
            "the CPU back end is missing"));
}

TEST_CASE("processes: a bundle runs on the CPU from a small folder with no compiler") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder work;
  const TemporaryFolder shipped;
  const std::string workload = work.path() / "workload.json";
  const std::string bundle = shipped.path() / "bundle";
  expect(program("structjit_model", "cpu", work.path(), "STRUCTJIT_RECORD=" + workload), 0);
  expect(tool(concat("preseed ", workload, " --target native --output ", bundle), work.path()), 0);
  for (const char* name : {"libstructjit.so.1", "libstructjit_cpu.so"})
    fs::copy(own_folder() / name, shipped.path());
#ifndef STRUCTJIT_SANITIZED
  std::size_t bytes = 0;
  for (const auto& [name, contents] : files_under(shipped.path())) bytes += contents.size();
  CHECK(bytes < 15'000'000);
#endif

  const auto deployed = [&](const std::string& settings) {
    return program("structjit_model", "cpu unforeseen", work.path() / "empty",
                   concat("LD_LIBRARY_PATH=", shipped.path().string(), " ", settings));
  };
  expect(deployed("STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=" + bundle), 0,
         {"right: [1, 300001, 1]", "compiles=0 disk_hits=0"});
  expect(deployed(""), 1,
         {"the CPU's compiler is missing", "libstructjit_llvm.so", "STRUCTJIT_JIT=off"});
}

TEST_CASE("processes: with no usable cache a call runs from memory, with one warning") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder cache;
  const auto check_one_warning = [](const std::string& command, std::string_view cause) {
    const std::string output = output_of(command);
    INFO(output);
    CHECK(output.rfind("warning: ") == 0);
    CHECK(has(output, cause));
    CHECK(output.ends_with("compiles=3 disk_hits=0 tunings=0 record_hits=0\n"));
  };
  check_one_warning("unset HOME XDG_CACHE_HOME; " + actor("long-row", ""), "HOME");
  check_one_warning("unset XDG_CACHE_HOME; " + actor("long-row", "", "HOME=/proc"),
                    "could not create");
  // A limit on the size of files stands in for a full disk.
  check_one_warning("trap '' XFSZ; ulimit -f 1; " + actor("long-row", cache.path()),
                    "could not write");
  for (const auto& file : fs::recursive_directory_iterator(cache.path())) {
    CHECK((file.is_directory() || file.path().filename() == "lock"));
  }
  check_one_warning(actor("lose-written-bytes", cache.path()), "did not read back");
}

TEST_CASE("processes: a cache that a group can write to gets a warning by default, with the cure") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder cache;
  const std::string run = program("structjit_model", "cpu", cache.path());
  CHECK_FALSE(has(expect(run, 0), "warning"));
  expect("chmod -R g+w " + cache.path().string(), 0);
  expect(run, 0, {"others can write to", "chmod -R go-w", "fsGroup", "disk_hits=0"});
  expect("chmod -R go-w " + cache.path().string(), 0);
  expect(run, 0, {"compiles=0"});
}

TEST_CASE("processes: a variable that makes no sense is named") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder cache;
  for (const std::string name :
       {"STRUCTJIT_JIT", "STRUCTJIT_TUNE", "STRUCTJIT_DETERMINISTIC", "STRUCTJIT_LOG",
        "STRUCTJIT_NUM_THREADS", "STRUCTJIT_CACHE_MAX_BYTES"}) {
    CHECK(has(output_of(actor("small", cache.path(), name + "=-3x"), 1),
              name + " is \"-3x\", but must be"));
  }
}
