#include <dlfcn.h>

#include "core/shared_library.hpp"
#include "runtime/engine/compilation.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
namespace fs = std::filesystem;

TEST_CASE("nvrtc: a compile error carries the compiler's message") {
  const Target target = named_target("sm_80");
  if (!compiler_or_skip(target)) return;
  check_error(ErrorCode::compile_failed, {"no_such_name"},
              [&] { compile(compile_job({"k", "int a = no_such_name;"}, target), target, ""); });
}

TEST_CASE("nvrtc: it is found in a pip package, with its builtins") {
  if (!compiler_or_skip(named_target("sm_80"))) return;
  void* library = dlopen("libnvrtc.so.13", RTLD_NOW | RTLD_NOLOAD);
  Dl_info found{};
  if (library == nullptr || dladdr(dlsym(library, "nvrtcVersion"), &found) == 0) {
    skip("it needs NVRTC 13");
    return;
  }
  const TemporaryFolder environment;
  const fs::path package = environment.path() / "lib/python3.12/site-packages/nvidia/cu13/lib";
  fs::create_directories(package);
  for (const auto& file : fs::directory_iterator(fs::path(found.dli_fname).parent_path())) {
    const std::string name = file.path().filename();
    if (name == "libnvrtc.so.13" || name.starts_with("libnvrtc-builtins.so.13"))
      fs::create_symlink(file, package / name);
  }

  // The loader's trace shows where each library came from.
  const Finished finished =
      Process(actor("launch-only cuda", environment.path(),
                    concat("LD_DEBUG=files VIRTUAL_ENV=", environment.path().string(),
                           " LD_LIBRARY_PATH=", (own_folder() / "mock").string())))
          .wait();
  CHECK(finished.status == 0);
  CHECK(finished.output.find(concat("calling init: ", package.string(), "/libnvrtc.so.13")) !=
        std::string::npos);
  CHECK(finished.output.find(concat("calling init: ", package.string(), "/libnvrtc-builtins")) !=
        std::string::npos);
}
