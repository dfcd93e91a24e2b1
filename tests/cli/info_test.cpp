#include "core/shared_library.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
namespace fs = std::filesystem;

TEST_CASE("tool: info shows what is there, and why the rest is not") {
  const TemporaryFolder cache;
  expect(tool("info", cache.path(), "STRUCTJIT_NVRTC=/no/such.so"), 0,
         {version(), "\ncpu ", "NVRTC      unavailable: ", cache.path().string(), "0 kernels"});
  expect(tool("info --json", cache.path()), 0, {R"("device": "cpu")", R"("records": 0)"});
  expect(tool("info", cache.path(), "STRUCTJIT_JIT=perhaps"), 2, {"STRUCTJIT_JIT"});
  expect(tool("info", "/dev/null/cache"), 0, {"could not write /dev/null/cache"});
}

TEST_CASE("tool: it finds the CPU modules beside itself") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  const TemporaryFolder folder;
  const fs::path moved = folder.path() / "package";
  fs::create_directory(moved);
  fs::copy(own_folder() / "structjit", moved);
  const std::string command = concat("'", moved.string(), "/structjit' info");
  expect(command, 0, {"the CPU back end is missing"});
  fs::create_symlink(own_folder() / "libstructjit_cpu.so", moved / "libstructjit_cpu.so");
  expect(command, 0, {"the CPU's compiler is missing"});
  fs::create_symlink(own_folder() / "libstructjit_llvm.so", moved / "libstructjit_llvm.so");
  expect(command, 0, {"LLVM       19."});
}
