#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string_view>

// Each function is pinned to the version whose signature we call. None needs more than CUDA 12.0.
#define STRUCTJIT_DRIVER_FUNCTIONS(X)         \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxGetDevice, 2000)                     \
  X(cuCtxGetId, 12000)                        \
  X(cuCtxPopCurrent, 4000)                    \
  X(cuCtxPushCurrent, 4000)                   \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGetName, 2000)                    \
  X(cuDevicePrimaryCtxGetState, 7000)         \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuEventCreate, 2000)                      \
  X(cuEventDestroy, 4000)                     \
  X(cuEventElapsedTime, 2000)                 \
  X(cuEventRecord, 2000)                      \
  X(cuEventSynchronize, 2000)                 \
  X(cuGetErrorName, 6000)                     \
  X(cuGetErrorString, 6000)                   \
  X(cuGraphRetainUserObject, 11030)           \
  X(cuInit, 2000)                             \
  X(cuKernelGetFunction, 12000)               \
  X(cuKernelSetAttribute, 12000)              \
  X(cuLaunchKernel, 4000)                     \
  X(cuLibraryGetKernel, 12000)                \
  X(cuLibraryLoadData, 12000)                 \
  X(cuMemAlloc, 3020)                         \
  X(cuMemAllocFromPoolAsync, 11020)           \
  X(cuMemFree, 3020)                          \
  X(cuMemFreeAsync, 11020)                    \
  X(cuMemGetInfo, 3020)                       \
  X(cuMemPoolCreate, 11020)                   \
  X(cuMemPoolSetAttribute, 11020)             \
  X(cuMemcpyAsync, 4000)                      \
  X(cuMemsetD8Async, 3020)                    \
  X(cuStreamCreate, 2000)                     \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamGetCaptureInfo, 11030)            \
  X(cuStreamGetCtx, 9020)                     \
  X(cuStreamIsCapturing, 10000)               \
  X(cuStreamSynchronize, 2000)                \
  X(cuTensorMapEncodeTiled, 12000)            \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuUserObjectCreate, 11030)

namespace structjit::cuda {

/// The Driver API, opened at run time. Each member is a function's name and an underscore, which
/// keeps it from the renaming macros of cuda.h.
struct Driver {
#define STRUCTJIT_DECLARE(name, version) PFN_##name##_v##version name##_ = nullptr;
  STRUCTJIT_DRIVER_FUNCTIONS(STRUCTJIT_DECLARE)
#undef STRUCTJIT_DECLARE

  int version = 0;
  PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;

  /// Throws an Error if the driver lacks the function.
  [[nodiscard]] void* find(const char* name, int pinned_version) const;

  /// `action` completes "could not ...".
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) [[unlikely]] {
      fail_with(result, action);
    }
  }

 private:
  [[noreturn]] void fail_with(CUresult result, std::string_view action) const;
};

/// Opens and initialises the driver on first use. Throws an Error that says why it cannot.
const Driver& driver();

}  // namespace structjit::cuda
