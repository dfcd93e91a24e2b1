#include "runtime/cpu/open_module.hpp"

#include <unistd.h>

#include <structjit/diagnostics.hpp>

#include "core/host_limits.hpp"
#include "core/locks.hpp"
#include "core/shared_library.hpp"
#include "core/text.hpp"

namespace structjit::cpu {
namespace {

namespace fs = std::filesystem;

constinit Lazy<fs::path> other_folder;

fs::path module_path() {
  constexpr std::string_view kName = "libstructjit_cpu.so";
  std::error_code absent;
  const bool beside = !other_folder.exists() || fs::exists(own_folder() / kName, absent);
  return (beside ? own_folder() : other_folder.get()) / kName;
}

Module open_module() {
  const std::string path = module_path();
  std::string why_not;
  const auto library = SharedLibrary::open(path, why_not);
  if (!library) {
    fail(ErrorCode::unavailable, "the CPU back end is missing (", why_not,
         "); install llvm-19-dev, libclang-19-dev, libpolly-19-dev and libtbb-dev, and build "
         "structjit again");
  }
  const Module* (*entry)() = nullptr;
  library->bind(entry, kModuleSymbol);
  if (entry()->library_version != version()) {
    fail(ErrorCode::unavailable, path, " belongs to structjit ", entry()->library_version,
         ", but this is ", version(), "; install the two together");
  }
  const UnboundScope main_thread(getpid());
  entry()->pool_size();
  return *entry();
}

constinit Lazy<Module> the_module;

}  // namespace

const Module& llvm() { return the_module.get(open_module); }
bool is_llvm_open() { return the_module.exists(); }
void add_module_folder(const fs::path& folder) { other_folder.get() = folder; }

}  // namespace structjit::cpu
