// The driver's error paths, through mock_driver.cpp.

#include "cache/record.hpp"
#include "cache/store.hpp"
#include "core/shared_library.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

class Mock {
 public:
  /// Runs a scene, and checks its status and that its output has each of `words`.
  void expect(const std::string& scene, const std::string& environment, int status,
              std::initializer_list<std::string_view> words) const {
    const std::string library_path =
        concat("LD_LIBRARY_PATH=", (own_folder() / "mock").string(), " ");
    const Finished finished =
        Process(actor(scene, cache_.path(), library_path + environment)).wait();
    INFO(environment, ": ", finished.output);
    CHECK(finished.status == status);
    for (const std::string_view word : words)
      CHECK(finished.output.find(word) != std::string::npos);
    CHECK(finished.output.find("left current") == std::string::npos);
    if (environment.find("Synchronize") == std::string::npos && status != 0) {
      CHECK(finished.output.find("mock: launch") == std::string::npos);
    }
  }

  void expect_error(const std::string& environment,
                    std::initializer_list<std::string_view> words) const {
    expect("launch-only cuda", environment, 1, words);
  }

 private:
  TemporaryFolder cache_;
};

}  // namespace

TEST_CASE("mock driver: one that cannot be used says why") {
  const Mock mock;
  mock.expect_error("MOCK_VERSION=11080", {"supports CUDA 11.8", "needs 12.0"});
  mock.expect_error("MOCK_FAIL=cuDriverGetVersion:34", {"stub"});
  mock.expect_error("MOCK_FAIL=cuInit:100", {"could not initialise CUDA", "MOCK_ERROR"});
  mock.expect_error("MOCK_LACKS=cuLibraryLoadData", {"has no cuLibraryLoadData"});
  mock.expect_error("MOCK_MAJOR=7", {"is sm_70", "needs sm_75"});
  mock.expect_error("MOCK_FAIL=cuDevicePrimaryCtxRetain:46",
                    {"could not start a context on cuda:0"});
  mock.expect_error("MOCK_FAIL=cuMemAlloc:2", {"could not allocate 1048576 bytes on cuda:0"});
  mock.expect_error("STRUCTJIT_NVRTC=/no/such/libnvrtc.so", {"STRUCTJIT_NVRTC", "/no/such"});
  mock.expect("list-devices", "", 0, {"cuda:0\ncuda:1\n"});
  mock.expect("list-devices", "MOCK_FAIL=cuInit:100", 0, {"compiles=0"});
}

TEST_CASE("mock driver: each step of a call can fail, and the context is put back") {
  if (!compiler_or_skip(named_target("sm_80"))) return;
  const Mock mock;
  mock.expect("launch-only cuda", "", 0, {"mock: launch on GPU 0\ncompiles=1"});
  mock.expect("launch-only cuda:1", "", 0, {"mock: launch on GPU 1\ncompiles=0 disk_hits=1"});
  mock.expect_error("MOCK_FAIL=cuLibraryLoadData:209",
                    {"could not load linear_recurrence on cuda:0"});
  mock.expect_error("MOCK_FAIL=cuKernelGetFunction:2", {"could not load linear_recurrence"});
  mock.expect_error("MOCK_FAIL=cuMemAllocFromPoolAsync:2", {"bytes of scratch memory on cuda:0"});
  mock.expect_error("MOCK_FAIL=cuMemsetD8Async:1", {"could not fill memory"});
  mock.expect_error("MOCK_FAIL=cuLaunchKernel:701", {"could not launch a kernel"});
  mock.expect_error("MOCK_FAIL=cuStreamSynchronize:700", {"could not finish the stream's work"});
}

TEST_CASE("mock driver: a GPU that is newer than NVRTC gets the best code that both know") {
  constexpr std::array kKnown{75, 80, 86, 89, 90, 100, 101, 120};
  CHECK(cuda::best_known_architecture("sm_90a", kKnown) == "sm_90a");
  CHECK(cuda::best_known_architecture("sm_121", kKnown) == "sm_120");
  CHECK(cuda::best_known_architecture("sm_103", kKnown) == "sm_100");
  CHECK(cuda::best_known_architecture("sm_87", kKnown) == "compute_80");
  CHECK(cuda::best_known_architecture("sm_130", kKnown) == "compute_120");
  if (!compiler_or_skip(named_target("sm_80"))) return;
  const Mock mock;
  mock.expect("launch-only cuda", "MOCK_MINOR=5", 0, {"mock: launch on GPU 0"});
  mock.expect("launch-only cuda", "MOCK_MAJOR=42", 0, {"mock: load PTX\nmock: launch on GPU 0"});
}

TEST_CASE("mock driver: one older than NVRTC is an error that names both versions") {
  const Target target = named_target("sm_80");
  if (!compiler_or_skip(target)) return;
  const int version = compile(compile_job({"nothing", ""}, target), target, "").compiler_version;
  if (version < 13000) {
    skip("no supported driver is too old for NVRTC 12");
    return;
  }
  const Mock mock;
  mock.expect("launch-only cuda", "", 0, {"compiles=1"});
  mock.expect_error("MOCK_VERSION=12040 STRUCTJIT_JIT=off",
                    {"CUDA 12.4", "NVRTC " + version_text(version)});
}

TEST_CASE("mock driver: a CPU call does not open it") {
  if (stream_or_skip(DeviceKind::cpu)) Mock().expect("stay-off-the-driver", "", 0, {"compiles=1"});
}

TEST_CASE("mock driver: preseeding does not open it, and the process can then fork") {
  if (!stream_or_skip(DeviceKind::cpu) || !compiler_or_skip(named_target("sm_80"))) return;
  const TemporaryFolder bundle;
  Mock().expect("preseed-then-fork", "OUTPUT=" + bundle.path().string(), 0, {"compiles="});
}

TEST_CASE("mock driver: a bundle serves every card that runs its code, and says why not others") {
  if (!compiler_or_skip(named_target("sm_80"))) return;
  const TemporaryFolder bundle;
  const PreseedResult built = preseed(
      "", bundle.path(),
      {.targets = {"sm_80"}, .problems = {R"({"op": "linear_recurrence", "length": 262144})"}});
  const std::string deployed =
      concat("STRUCTJIT_JIT=off STRUCTJIT_NVRTC=absent STRUCTJIT_BUNDLES=", bundle.path().string());
  const Mock mock;
  for (const char* card : {"", " MOCK_PROCESSORS=14", " MOCK_MINOR=9 MOCK_PROCESSORS=142"}) {
    mock.expect("launch-only cuda", deployed + card, 0, {"mock: launch on GPU 0\ncompiles=0"});
  }
  mock.expect_error(deployed + " MOCK_REFUSES=99", {"could not load linear_recurrence"});
  Mock().expect("launch-only cuda", "MOCK_REFUSES=1 STRUCTJIT_BUNDLES=" + bundle.path().string(), 0,
                {"compiling afresh", "mock: launch on GPU 0\ncompiles=1"});
  mock.expect_error(deployed + " MOCK_MAJOR=9", {"none that sm_90a runs", "--target sm_90a"});
  if (built.minimum_driver.starts_with("CUDA 12")) return;
  mock.expect_error(deployed + " MOCK_VERSION=12040",
                    {"needs " + built.minimum_driver, "supports CUDA 12.4"});
}

TEST_CASE("mock driver: a record's winner is bundled for the card that it was tuned on") {
  const Target typical = named_target("sm_80");
  if (!compiler_or_skip(typical)) return;
  const char* json = R"({"op":"linear_recurrence","sequences":128,"length":262144})";
  const Problem bucket = problem_from_json(json, operations());
  Target small = typical;
  small.multiprocessors = 14;
  const std::string winner = to_string(bucket.operation->candidates(bucket, small).front());
  REQUIRE_FALSE(offered_config(bucket, typical, 0, winner).has_value());

  const TemporaryFolder folder;
  const std::string records = folder.path() / "records.json";
  const cache::Record record{"Mock", json, winner, true, {}, "sm_80", 14};
  write_file(records, cache::to_records_file({&record, 1}));
  CHECK(preseed("", folder.path() / "bundle", {{"sm_80"}, {records}, {json}}).records_used == 1);
  expect(tool("warm --device cuda", "",
              concat("MOCK_PROCESSORS=14 STRUCTJIT_LOG=info STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=",
                     folder.path().string(), "/bundle LD_LIBRARY_PATH=", own_folder().string(),
                     "/mock")),
         0, {"takes " + winner, "1 problem ready on cuda:0, after 0 compiles"});
}

TEST_CASE("mock driver: a batch of images goes through both axes in its record's pieces") {
  const Target target = named_target("sm_80");
  if (!compiler_or_skip(target)) return;
  const TemporaryFolder folder;
  const auto launches = [&] {
    const std::string output =
        expect(actor("launch-images cuda", folder.path(),
                     concat("LD_LIBRARY_PATH=", own_folder().string(), "/mock")),
               0, {"tunings=0"});
    std::size_t count = 0;
    for (std::size_t at = 0; (at = output.find("mock: launch on GPU 0", at)) != std::string::npos;
         ++at)
      ++count;
    return count;
  };
  const std::size_t for_whole = launches();
  CHECK(for_whole == 2);

  const char* json = R"({"op":"fftn","items":7,"rows":256,"columns":4096})";
  const Problem problem = problem_from_json(json, operations());
  const std::map<std::string, std::size_t> pieces{
      {"whole", 1}, {"pieces kib=8192", 7}, {"pieces kib=16384", 4}, {"pieces kib=24576", 3}};
  const std::vector<Config> candidates = problem.operation->candidates(bucket_of(problem), target);
  CHECK(candidates.size() == pieces.size());
  for (const Config& config : candidates) {
    const cache::Record record{"Mock", json, to_string(config)};
    cache::Store(folder.path(), settings().cache_max_bytes)
        .write(cache::Shelf::records, record_key(problem, "Mock"), {to_json(record)});
    CHECK(launches() == pieces.at(record.config) * for_whole);
  }
}

TEST_CASE("mock driver: a bundled kernel that needs more shared memory than a card has is a miss") {
  if (!compiler_or_skip(named_target("sm_80"))) return;
  const TemporaryFolder bundle;
  preseed("", bundle.path(),
          {.targets = {"sm_80"},
           .problems = {R"({"op": "hadamard_transform", "size": 32768, "rows": 1024})"}});
  const auto warm = [&](const char* card) {
    return tool("warm --device cuda", "",
                concat(card, " STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=", bundle.path().string(),
                       " LD_LIBRARY_PATH=", own_folder().string(), "/mock"));
  };
  expect(warm(""), 0, {"1 problem ready"});
  expect(warm("MOCK_MINOR=6 MOCK_SHARED=101376"), 1, {"miss: ", "--target sm_86"});
}

TEST_CASE("mock driver: native names this machine's devices, and a Jetson needs its own code") {
  if (!stream_or_skip(DeviceKind::cpu) || !compiler_or_skip(named_target("sm_87"))) return;
  const TemporaryFolder folder;
  const auto on_card = [&](const std::string& arguments, const char* card) {
    return tool(arguments, "",
                concat(card, " STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=", folder.path().string(),
                       " LD_LIBRARY_PATH=", own_folder().string(), "/mock"));
  };
  const std::string preseed =
      concat(R"(preseed --add '{"op": "diag_mult"}' --target Native --replace --output )",
             folder.path().string());
  const std::string cpu = named_targets_for(backend_of(Device::cpu()).target()).at(0).architecture;
  expect(on_card(preseed, ""), 0, {"sm_80", cpu});
  expect(on_card("warm --device cpu", ""), 0, {"1 problem ready"});
  expect(on_card("warm --device cuda", "MOCK_MINOR=7"), 1, {"none that sm_87 runs"});
  expect(on_card(preseed, "MOCK_MINOR=7"), 0, {"sm_87"});
  expect(on_card("warm --device cuda", "MOCK_MINOR=7"), 0, {"1 problem ready"});
  expect(on_card("warm --device cuda", "MOCK_MINOR=9"), 1, {"none that sm_89 runs"});
}
