#include <algorithm>
#include <array>
#include <bit>

#include "core/locks.hpp"
#include "core/text.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/cuda/driver.hpp"

namespace structjit::cuda {
namespace {

constexpr int kOldestCapability = 75;

/// The scratch pool keeps this much between calls, and hands the rest back at a synchronisation.
constexpr cuuint64_t kPoolRetainedBytes = cuuint64_t{256} << 20;

CUstream stream_of(const Queue& queue) { return static_cast<CUstream>(queue.native_handle); }
CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }
void* pointer_to(CUdeviceptr address) { return std::bit_cast<void*>(address); }

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : name_(Device::cuda(index)) {
    api_.check(api_.cuDeviceGet_(&device_, index), "open the GPU");
    std::array<char, 256> model{};
    api_.check(api_.cuDeviceGetName_(model.data(), model.size(), device_), "read the GPU's name");
    const int capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (capability < kOldestCapability) {
      fail(ErrorCode::unavailable, name_, " (", model.data(), ") is sm_", capability,
           ", but structjit needs sm_", kOldestCapability, " or later");
    }
    target_ = {
        .kind = DeviceKind::cuda,
        .architecture = concat("sm_", capability, capability == 90 ? "a" : ""),
        .model = model.data(),
        .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .shared_memory_limit = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .driver_version = api_.version};
  }

  const Target& target() override { return target_; }
  [[nodiscard]] int processors() const override { return target_.multiprocessors; }
  [[nodiscard]] std::size_t cache_bytes() const override {
    return static_cast<std::size_t>(attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  }

  Queue borrow_queue(void* native_handle) override {
    Queue queue{.native_handle = native_handle};
    CUstream stream = stream_of(queue);
    if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
      return queue;
    }
    CUcontext context = nullptr;
    api_.check(api_.cuStreamGetCtx_(stream, &context), "find the stream's context");
    queue.context = context;
    const DeviceScope scope(*this, queue);
    if (const CUdevice owner = current_device(); owner != device_) {
      fail(ErrorCode::invalid_argument, "native_handle is a stream of ", Device::cuda(owner),
           ", but device is ", name_);
    }
    return queue;
  }

  std::shared_ptr<void> create_native_stream() override {
    return create_in_primary_context(
        [&] {
          CUstream stream = nullptr;
          api_.check(api_.cuStreamCreate_(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
          return stream;
        },
        [this](void* stream) { api_.cuStreamDestroy_(static_cast<CUstream>(stream)); });
  }

  std::shared_ptr<void> allocate_buffer(std::size_t bytes) override {
    return create_in_primary_context(
        [&] {
          CUdeviceptr address = 0;
          api_.check(api_.cuMemAlloc_(&address, bytes),
                     concat("allocate ", bytes, " bytes on ", name_));
          return pointer_to(address);
        },
        [this](void* data) { api_.cuMemFree_(address_of(data)); });
  }

  bool enter(const Queue& queue) override {
    CUcontext current = nullptr;
    api_.check(api_.cuCtxGetCurrent_(&current), "read the current context");
    auto* wanted = static_cast<CUcontext>(queue.context);
    if (wanted == nullptr) {
      // A default stream belongs to whichever context of this device the caller has chosen.
      if (current != nullptr && (current == primary_.load() || current_device() == device_)) {
        return false;
      }
      wanted = primary_.load() != nullptr ? primary_.load() : retain_primary_context();
    }
    if (wanted == current) return false;
    api_.check(api_.cuCtxPushCurrent_(wanted), "enter the stream's context");
    return true;
  }

  void leave() noexcept override {
    CUcontext left = nullptr;
    api_.cuCtxPopCurrent_(&left);
  }

  void outside_capture(const std::function<void()>& work) override {
    const RelaxedCapture relaxed(api_);
    work();
  }

  bool is_capturing(const Queue& queue) override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    api_.check(api_.cuStreamIsCapturing_(stream_of(queue), &status), "query the stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void retain_in_graph(const Queue& queue, std::shared_ptr<void> owned) override {
    constexpr std::string_view kAction = "tie memory to a graph";
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    api_.check(
        api_.cuStreamGetCaptureInfo_(stream_of(queue), &status, nullptr, &graph, nullptr, nullptr),
        kAction);
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    const auto release = [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); };
    CUuserObject object = nullptr;
    api_.check(api_.cuUserObjectCreate_(&object, new std::shared_ptr<void>(std::move(owned)),
                                        release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
               kAction);
    api_.check(api_.cuGraphRetainUserObject_(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), kAction);
  }

  LoadedKernel load(const KernelInstance& kernel, const Binary& binary) override {
    if (binary.compiler_version / 1000 > api_.version / 1000) {
      fail(ErrorCode::unavailable, "the NVIDIA driver supports CUDA ", version_text(api_.version),
           ", which is too old for code from NVRTC ", version_text(binary.compiler_version),
           "; update the driver, or point STRUCTJIT_NVRTC at NVRTC ", api_.version / 1000);
    }
    const std::string action = concat("load ", kernel.name, " on ", name_);
    // A library belongs to no context, so one load serves all of them and outlives a reset.
    CUlibrary library = nullptr;
    api_.check(api_.cuLibraryLoadData_(&library, binary.bytes.data(), nullptr, nullptr, 0, nullptr,
                                       nullptr, 0),
               action);
    CUkernel handle = nullptr;
    api_.check(api_.cuLibraryGetKernel_(&handle, library, kernel.name.c_str()), action);
    if (kernel.dynamic_shared_bytes > 0) {
      api_.check(api_.cuKernelSetAttribute_(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            kernel.dynamic_shared_bytes, handle, device_),
                 action);
    }
    // Loading is lazy. Finish it now, so that a failure comes before a plan's first write.
    CUfunction function = nullptr;
    api_.check(api_.cuKernelGetFunction_(&function, handle), action);
    return {handle, kernel.threads, kernel.dynamic_shared_bytes};
  }

  void launch(const Queue& queue, const LoadedKernel& kernel, Grid grid,
              const void* arguments) override {
    void* parameter = const_cast<void*>(arguments);
    api_.check(api_.cuLaunchKernel_(static_cast<CUfunction>(kernel.handle),
                                    static_cast<unsigned>(grid.blocks), 1, 1,
                                    static_cast<unsigned>(kernel.threads), 1, 1,
                                    static_cast<unsigned>(kernel.dynamic_shared_bytes),
                                    stream_of(queue), &parameter, nullptr),
               "launch a kernel");
  }

  void describe(const TensorBox& box, void* tensor_map) override {
    constexpr int kElementBytes = 2;
    std::array<cuuint64_t, TensorBox::kMaxRank> extents{};
    std::array<cuuint64_t, TensorBox::kMaxRank> strides{};
    std::ranges::copy(box.extents, extents.begin());
    std::ranges::transform(box.strides, strides.begin(),
                           [](std::int64_t stride) { return stride * kElementBytes; });
    const std::array<cuuint32_t, TensorBox::kMaxRank> sides{
        static_cast<cuuint32_t>(box.length), static_cast<cuuint32_t>(box.lines), 1, 1};
    constexpr std::array<cuuint32_t, TensorBox::kMaxRank> kSteps{1, 1, 1, 1};
    const int line_bytes = box.length * kElementBytes;
    const CUtensorMapSwizzle swizzle = line_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                          : CU_TENSOR_MAP_SWIZZLE_32B;
    api_.check(api_.cuTensorMapEncodeTiled_(
                   static_cast<CUtensorMap*>(tensor_map), CU_TENSOR_MAP_DATA_TYPE_UINT16,
                   static_cast<cuuint32_t>(box.rank), const_cast<void*>(box.data), extents.data(),
                   strides.data(), sides.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                   swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "describe a tensor to the copy engine");
  }

  void* allocate_scratch(const Queue& queue, std::size_t bytes) override {
    CUmemoryPool pool = pool_.get([this] { return create_pool(); });
    const RelaxedCapture relaxed(api_);
    CUdeviceptr address = 0;
    const CUresult result = api_.cuMemAllocFromPoolAsync_(&address, bytes, pool, stream_of(queue));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    api_.check(result, "allocate scratch memory");
    return pointer_to(address);
  }

  void free_scratch(const Queue& queue, void* data) noexcept override {
    const RelaxedCapture relaxed(api_);
    api_.cuMemFreeAsync_(address_of(data), stream_of(queue));
  }

  std::size_t available_memory() override {
    std::size_t available = 0;
    std::size_t total = 0;
    api_.check(api_.cuMemGetInfo_(&available, &total), "query the GPU's memory");
    return available;
  }

  void fill(const Queue& queue, void* data, std::uint8_t byte, std::size_t bytes) override {
    api_.check(api_.cuMemsetD8Async_(address_of(data), byte, bytes, stream_of(queue)),
               "fill memory");
  }

  void copy(const Queue& queue, void* to, const void* from, std::size_t bytes) override {
    api_.check(api_.cuMemcpyAsync_(address_of(to), address_of(from), bytes, stream_of(queue)),
               "copy memory");
  }

  void synchronize(const Queue& queue) override {
    api_.check(api_.cuStreamSynchronize_(stream_of(queue)), "finish the stream's work");
  }

  double time(const Queue& queue, const std::function<void()>& work) override {
    constexpr std::string_view kAction = "time a kernel";
    const auto create_event = [&] {
      CUevent event = nullptr;
      api_.check(api_.cuEventCreate_(&event, CU_EVENT_DEFAULT), kAction);
      return std::unique_ptr<CUevent_st, PFN_cuEventDestroy_v4000>(event, api_.cuEventDestroy_);
    };
    const auto start = create_event();
    const auto stop = create_event();
    api_.check(api_.cuEventRecord_(start.get(), stream_of(queue)), kAction);
    work();
    api_.check(api_.cuEventRecord_(stop.get(), stream_of(queue)), kAction);
    api_.check(api_.cuEventSynchronize_(stop.get()), kAction);
    float milliseconds = 0;
    api_.check(api_.cuEventElapsedTime_(&milliseconds, start.get(), stop.get()), kAction);
    return milliseconds * 1e-3;
  }

 private:
  /// By default, a capture on any thread bars allocation and waiting on all the others.
  class RelaxedCapture {
   public:
    explicit RelaxedCapture(const Driver& api) : api_(api) {
      api_.cuThreadExchangeStreamCaptureMode_(&mode_);
    }
    ~RelaxedCapture() { api_.cuThreadExchangeStreamCaptureMode_(&mode_); }
    RelaxedCapture(const RelaxedCapture&) = delete;
    RelaxedCapture& operator=(const RelaxedCapture&) = delete;

   private:
    const Driver& api_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  [[nodiscard]] int attribute(CUdevice_attribute which) const {
    int value = 0;
    api_.check(api_.cuDeviceGetAttribute_(&value, which, device_), "query the GPU");
    return value;
  }

  [[nodiscard]] CUdevice current_device() const {
    CUdevice device = 0;
    api_.check(api_.cuCtxGetDevice_(&device), "find the context's device");
    return device;
  }

  /// Retaining it again also revives it after a device reset.
  CUcontext retain_primary_context() {
    unsigned flags = 0;
    int active = 0;
    api_.check(api_.cuDevicePrimaryCtxGetState_(device_, &flags, &active), "query the GPU");
    if (primary_.load() == nullptr || active == 0) {
      CUcontext context = nullptr;
      api_.check(api_.cuDevicePrimaryCtxRetain_(&context, device_),
                 concat("start a context on ", name_));
      primary_ = context;
    }
    return primary_;
  }

  /// `destroy` is skipped if a reset, a fork or the driver's shutdown has taken the context away.
  template <class Create, class Destroy>
  std::shared_ptr<void> create_in_primary_context(const Create& create, Destroy destroy) {
    const RelaxedCapture relaxed(api_);
    CUcontext context = retain_primary_context();
    const DeviceScope scope(*this, {.context = context});
    unsigned long long created_in = 0;
    api_.check(api_.cuCtxGetId_(context, &created_in), "identify the context");
    return {create(), [this, context, created_in, destroy](void* object) {
              unsigned long long id = 0;
              if (api_.cuCtxGetId_(context, &id) != CUDA_SUCCESS || id != created_in) return;
              if (api_.cuCtxPushCurrent_(context) != CUDA_SUCCESS) return;
              const RelaxedCapture still_relaxed(api_);
              destroy(object);
              leave();
            }};
  }

  /// A pool of our own, since the default one's settings belong to the application.
  CUmemoryPool create_pool() {
    if (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) {
      fail(ErrorCode::unavailable, name_,
           " has no stream-ordered allocator; supply scratch memory with Stream::with_allocator");
    }
    const RelaxedCapture relaxed(api_);
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device_;
    CUmemoryPool pool = nullptr;
    api_.check(api_.cuMemPoolCreate_(&pool, &properties), "create a memory pool");
    cuuint64_t retained = kPoolRetainedBytes;
    api_.check(api_.cuMemPoolSetAttribute_(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &retained),
               "create a memory pool");
    return pool;
  }

  const Driver& api_ = driver();
  Device name_;
  CUdevice device_ = 0;
  Target target_;
  std::atomic<CUcontext> primary_{nullptr};
  Lazy<CUmemoryPool> pool_;
};

std::vector<Lazy<CudaBackend>>& backends() {
  static constinit Lazy<std::vector<Lazy<CudaBackend>>> all;
  return all.get([] {
    int count = 0;
    driver().check(driver().cuDeviceGetCount_(&count), "count the GPUs");
    return std::vector<Lazy<CudaBackend>>(static_cast<std::size_t>(count));
  });
}

}  // namespace

int device_count() { return static_cast<int>(backends().size()); }

Backend& backend(int index) {
  if (index < 0 || index >= device_count()) {
    fail(ErrorCode::invalid_argument, "device is ", Device::cuda(index),
         ", but the number of GPUs is ", device_count());
  }
  return backends()[static_cast<std::size_t>(index)].get([index] { return CudaBackend(index); });
}

}  // namespace structjit::cuda
