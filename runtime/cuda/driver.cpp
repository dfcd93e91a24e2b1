#include "runtime/cuda/driver.hpp"

#include "core/locks.hpp"
#include "core/shared_library.hpp"
#include "core/text.hpp"
#include "runtime/kernel.hpp"

namespace structjit::cuda {
namespace {

constexpr int kOldestDriver = 12000;

Driver open_driver() {
  std::string why_not;
  const auto library = SharedLibrary::open("libcuda.so.1", why_not);
  if (!library) {
    fail(ErrorCode::unavailable, "no NVIDIA driver was found (", why_not,
         "); install driver 525 or later to use a GPU");
  }

  Driver api;
  PFN_cuDriverGetVersion_v2020 get_version = nullptr;
  library->bind(get_version, "cuDriverGetVersion");
  if (get_version(&api.version) == CUDA_ERROR_STUB_LIBRARY) {
    fail(ErrorCode::unavailable,
         "libcuda.so.1 is the CUDA toolkit's stub, not a driver; take the stubs folder off the "
         "library path");
  }
  if (api.version < kOldestDriver) {
    fail(ErrorCode::unavailable, "the NVIDIA driver supports CUDA ", version_text(api.version),
         ", but structjit needs ", version_text(kOldestDriver), " (driver 525) or later");
  }

  library->bind(api.get_proc_address, "cuGetProcAddress_v2");
#define STRUCTJIT_BIND(name, version) \
  api.name##_ = reinterpret_cast<PFN_##name##_v##version>(api.find(#name, version));
  STRUCTJIT_DRIVER_FUNCTIONS(STRUCTJIT_BIND)
#undef STRUCTJIT_BIND

  try {
    api.check(api.cuInit_(0), "initialise CUDA");
  } catch (const Error& error) {
    fail(ErrorCode::unavailable, error.what());
  }
  return api;
}

}  // namespace

void* Driver::find(const char* name, int pinned_version) const {
  void* function = nullptr;
  // An unknown name is reported as success, with a null pointer.
  get_proc_address(name, &function, pinned_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (function == nullptr) {
    fail(ErrorCode::unavailable, "the NVIDIA driver (CUDA ", version_text(version), ") has no ",
         name);
  }
  return function;
}

void Driver::fail_with(CUresult result, std::string_view action) const {
  const char* name = nullptr;
  const char* description = nullptr;
  cuGetErrorName_(result, &name);
  cuGetErrorString_(result, &description);
  const bool after_fork = result == CUDA_ERROR_NOT_INITIALIZED && fork_generation() > 0;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::device_error,
       "could not ", action, ": ", description != nullptr ? description : "unknown error", " (",
       name != nullptr ? name : concat("code ", static_cast<int>(result)), ")",
       after_fork ? "; CUDA does not work in the child of a process that has used it" : "");
}

const Driver& driver() {
  static constinit Lazy<Driver> instance;
  return instance.get(open_driver);
}

}  // namespace structjit::cuda
