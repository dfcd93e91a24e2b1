// A libcuda.so.1 with two GPUs that compute nothing. These variables steer it:
//
//   MOCK_FAIL=NAME:CODE   That function returns that CUresult.
//   MOCK_LACKS=NAME       That function does not exist.
//   MOCK_REFUSES=N      The first N binaries are refused.
//   MOCK_VERSION=N        The driver's version.
//   MOCK_MAJOR=N          The GPUs' major compute capability.
//   MOCK_MINOR=N          Their minor one.
//   MOCK_PROCESSORS=N     Their number of multiprocessors.
//   MOCK_SHARED=N         Their bytes of shared memory for one block.
//
// It prints a complaint if it is used in the wrong context, or if a context is left current.

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

struct CUctx_st {
  int device;
};
struct CUstream_st {
  CUcontext context;
};

namespace {

std::array<CUctx_st, 2> contexts{{{0}, {1}}};
std::array<CUstream_st, 2> streams{{{contexts.data()}, {&contexts[1]}}};

struct ContextStack : std::vector<CUcontext> {
  ~ContextStack() {
    if (!empty()) std::puts("mock: a context was left current");
  }
};
thread_local ContextStack stack;

std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

CUresult succeed() { return CUDA_SUCCESS; }

CUresult fail_as_told() {
  const std::string told = variable("MOCK_FAIL");
  return static_cast<CUresult>(std::stoi(told.substr(told.find(':') + 1)));
}

template <class T, class Value>
CUresult give(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUresult attribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, std::stoi(variable("MOCK_MAJOR", "8")));
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, std::stoi(variable("MOCK_MINOR", "0")));
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, std::stoi(variable("MOCK_PROCESSORS", "108")));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, std::stoi(variable("MOCK_SHARED", "166912")));
    default: return give(value, 108);
  }
}

CUresult launch(CUfunction /*kernel*/, unsigned /*blocks_x*/, unsigned /*blocks_y*/,
                unsigned /*blocks_z*/, unsigned /*threads_x*/, unsigned /*threads_y*/,
                unsigned /*threads_z*/, unsigned /*shared*/, CUstream stream) {
  const bool in_context = !stack.empty() && stack.back() == stream->context;
  std::printf("mock: launch %s %d\n", in_context ? "on GPU" : "outside the context of GPU",
              stream->context->device);
  return CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr* address, std::size_t bytes) {
  constexpr CUdeviceptr kAlignment = 256;
  static std::atomic<CUdeviceptr> next{1 << 20};
  return give(address, next.fetch_add((bytes / kAlignment + 1) * kAlignment));
}

CUresult load(CUlibrary* /*library*/, const char* code) {
  static std::atomic<int> refusals{std::stoi(variable("MOCK_REFUSES", "0"))};
  if (refusals-- > 0) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (code[0] == '/') std::puts("mock: load PTX");
  return CUDA_SUCCESS;
}

template <class Function>
void* entry(Function function) {
  return reinterpret_cast<void*>(+function);
}

const std::map<std::string, void*>& functions() {
  static const std::map<std::string, void*> table{
      {"cuCtxGetCurrent",
       entry([](CUcontext* out) { return give(out, stack.empty() ? nullptr : stack.back()); })},
      {"cuCtxGetDevice", entry([](CUdevice* out) { return give(out, stack.back()->device); })},
      {"cuCtxGetId", entry([](CUcontext context, unsigned long long* out) {
         return give(out, context->device);
       })},
      {"cuCtxPopCurrent", entry([] { return stack.pop_back(), CUDA_SUCCESS; })},
      {"cuCtxPushCurrent",
       entry([](CUcontext context) { return stack.push_back(context), CUDA_SUCCESS; })},
      {"cuDeviceGet", entry([](CUdevice* out, int index) { return give(out, index); })},
      {"cuDeviceGetAttribute", entry(attribute)},
      {"cuDeviceGetCount", entry([](int* out) { return give(out, 2); })},
      {"cuDeviceGetName",
       entry([](char* out) { return std::memcpy(out, "Mock", 5), CUDA_SUCCESS; })},
      {"cuDevicePrimaryCtxRetain",
       entry([](CUcontext* out, CUdevice device) { return give(out, &contexts.at(device)); })},
      {"cuGetErrorName", entry([](CUresult, const char** out) { return give(out, "MOCK_ERROR"); })},
      {"cuLaunchKernel", entry(launch)},
      {"cuLibraryLoadData", entry(load)},
      {"cuMemAlloc", entry(allocate)},
      {"cuMemAllocFromPoolAsync", entry(allocate)},
      {"cuStreamCreate",
       entry([](CUstream* out) { return give(out, &streams.at(stack.back()->device)); })},
      {"cuStreamGetCtx",
       entry([](CUstream stream, CUcontext* out) { return give(out, stream->context); })}};
  return table;
}

}  // namespace

CUresult cuDriverGetVersion(int* driverVersion) {
  if (variable("MOCK_FAIL").starts_with("cuDriverGetVersion:")) return fail_as_told();
  return give(driverVersion, std::stoi(variable("MOCK_VERSION", "13000")));
}

CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*cudaVersion*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*symbolStatus*/) {
  if (variable("MOCK_LACKS") == symbol) return give(pfn, nullptr);
  if (variable("MOCK_FAIL").starts_with(std::string(symbol) + ":"))
    return give(pfn, entry(fail_as_told));
  return give(pfn, functions().contains(symbol) ? functions().at(symbol) : entry(succeed));
}
