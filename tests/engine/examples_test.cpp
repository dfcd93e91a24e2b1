#include <fstream>

#include "core/shared_library.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

Finished run_example(const std::string& command, const TemporaryFolder& cache) {
  return Process(concat("STRUCTJIT_CACHE_DIR=", cache.path().string(), " ", own_folder().string(),
                        "/structjit_", command))
      .wait();
}

/// With an empty cache.
Finished run_in(const TemporaryFolder& folder, const std::string& variables,
                const std::string& command) {
  const TemporaryFolder cache;
  return Process(concat("cd ", folder.path().string(),
                        " && STRUCTJIT_TUNE=off STRUCTJIT_CACHE_DIR=", cache.path().string(), " ",
                        variables, " ", own_folder().string(), "/structjit", command))
      .wait();
}

void check_envelope(const std::string& argument) {
  const TemporaryFolder cache;
  for (const char* source : {", 0 read from the cache", " 0 kernel(s) compiled"}) {
    const Finished finished = run_example("envelope " + argument, cache);
    INFO(finished.output);
    CHECK(finished.status == 0);
    CHECK(finished.output.find(source) != std::string::npos);
    CHECK(finished.output.find("(good)") != std::string::npos);
  }
}

}  // namespace

TEST_CASE("examples: the moving average") {
  if (!stream_or_skip(best_device().kind)) return;
  CHECK(run_example("moving_average", TemporaryFolder()).output == "1 1.5 1.75 1.875 \n");
}

TEST_CASE("examples: a CUDA program calls on its own stream on gpu") {
  if (!stream_or_skip(DeviceKind::cuda)) return;
  if (!std::filesystem::exists(own_folder() / "structjit_cuda_stream")) {
    skip("there was no nvcc to build it");
    return;
  }
  CHECK(run_example("cuda_stream", TemporaryFolder()).output == "1 1.5 1.75 1.875 \n");
}

TEST_CASE("examples: a butterfly learns to reverse its input") {
  if (!stream_or_skip(best_device().kind)) return;
  const Finished finished = run_example("fit_butterfly", TemporaryFolder());
  CHECK_MESSAGE(finished.status == 0, finished.output);
}

DEVICE_TEST("examples: attention with functions is recorded, preseeded and run with no JIT") {
  const TemporaryFolder folder;
  const auto run = [&](const std::string& variables, const std::string& command) {
    return run_in(folder, variables, command);
  };
  const std::string device = to_string(stream.device());
  const std::string program =
      concat("_documents ", stream.device() == Device::cpu() ? "cpu" : "cuda");
  const Finished first = run("STRUCTJIT_RECORD=workload.json", program);
  REQUIRE_MESSAGE(first.status == 0, first.output);

  const Target target = named_targets_for(StreamState::of(stream).backend->target()).front();
  const std::string tune =
      concat(" tune workload.json --budget 4 --output records.json --device ", device);
  const std::string preseed =
      concat(" preseed workload.json --records records.json --output bundle --target ",
             target.architecture);
  for (const std::string& command : {tune, preseed, std::string(" warm workload.json")}) {
    const Finished refused = run("", command);
    CHECK(refused.status == 2);
    CHECK_MESSAGE(refused.output.find("--allow-code") != std::string::npos, refused.output);
    if (command.starts_with(" warm")) break;
    const Finished allowed = run("", command + " --allow-code");
    REQUIRE_MESSAGE(allowed.status == 0, allowed.output);
  }
  CHECK(run("", " preseed bundle --output bundle").status == 2);

  const Finished deployed = run("STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=bundle", program);
  CHECK_MESSAGE(deployed.status == 0, deployed.output);
  CHECK(deployed.output.find("0 kernels compiled") != std::string::npos);
}

DEVICE_TEST("examples: a changing batch is served from pages, from a bundle with no JIT") {
  const TemporaryFolder folder;
  const bool is_cpu = stream.device() == Device::cpu();
  const std::string program = concat("_serve_pages ", is_cpu ? "cpu" : "cuda");
  const Finished first = run_in(folder, "STRUCTJIT_RECORD=workload.json", program);
  REQUIRE_MESSAGE(first.status == 0, first.output);

  const Target target = named_targets_for(StreamState::of(stream).backend->target()).front();
  const Finished preseeded =
      run_in(folder, "", " preseed workload.json --output bundle --target " + target.architecture);
  REQUIRE_MESSAGE(preseeded.status == 0, preseeded.output);

  const Finished deployed = run_in(folder, "STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=bundle", program);
  INFO(deployed.output);
  CHECK(deployed.status == 0);
  CHECK(deployed.output.find(" 0 kernels compiled") != std::string::npos);
  CHECK((deployed.output.find("one graph") == std::string::npos) == is_cpu);
}

DEVICE_TEST("examples: tokens stream through a Mamba-2 layer as if they came at once") {
  const Finished finished =
      run_example(concat("stream_mamba2 ", stream.device() == Device::cpu() ? "cpu" : "cuda"),
                  TemporaryFolder());
  CHECK_MESSAGE(finished.status == 0, finished.output);
}

TEST_CASE("examples: the envelope of a generated signal, cached on the second run") {
  if (stream_or_skip(best_device().kind)) check_envelope("");
}

TEST_CASE("examples: the envelope of speech") {
  if (!stream_or_skip(best_device().kind)) return;
  if (const auto path = data_or_skip("data/signals/LJ001-0001.wav")) check_envelope(*path);
}

TEST_CASE("examples: a file that is not sound is named") {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "notes.wav";
  std::ofstream(path) << "not sound";
  const Finished finished = run_example("envelope " + path, folder);
  CHECK(finished.status == 1);
  CHECK(finished.output.starts_with("could not read " + path));
}
