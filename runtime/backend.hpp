#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include <structjit/stream.hpp>

#include "runtime/kernel.hpp"

namespace structjit {

/// The part of a Stream that a back end needs.
struct Queue {
  void* native_handle = nullptr;
  void* context = nullptr;  ///< Null for a default stream, which has no context of its own.
  const ParallelFor* parallel_for = nullptr;
  int num_threads = 0;
};

/// Stays valid until the process ends, since a captured graph may refer to it.
struct LoadedKernel {
  void* handle = nullptr;
  int threads = 0;
  int dynamic_shared_bytes = 0;
};

struct Grid {
  std::int64_t blocks;
  /// On the CPU, fewer blocks than this are not worth waking another thread for.
  std::int64_t blocks_per_task = 1;
};

/// A tensor of 16-bit elements, and the box in which TMA copies it to swizzled shared memory.
/// The first axis is contiguous. The box spans 32, 64 or 128 bytes of it, and one step of any axis
/// past the second.
struct TensorBox {
  static constexpr std::size_t kMaxRank = 4;

  const void* data;
  std::size_t rank;
  std::array<std::int64_t, kMaxRank> extents;
  std::array<std::int64_t, kMaxRank - 1> strides;  ///< Of the axes after the first.
  int length;
  int lines;
};

/// One device. There is one object for each, and it is never destroyed.
/// Functions that take a Queue are called inside a DeviceScope for it, and run in its order.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const Target& target() = 0;
  [[nodiscard]] virtual int processors() const = 0;
  /// The size of the last-level cache.
  [[nodiscard]] virtual std::size_t cache_bytes() const = 0;

  /// Checks a caller's stream handle, and finds its context.
  [[nodiscard]] virtual Queue borrow_queue(void* native_handle) = 0;
  /// A new native stream, destroyed with the pointer.
  [[nodiscard]] virtual std::shared_ptr<void> create_native_stream() = 0;
  [[nodiscard]] virtual std::shared_ptr<void> allocate_buffer(std::size_t bytes) = 0;

  /// Makes the queue's context current. Returns true if leave() must undo that.
  [[nodiscard]] virtual bool enter(const Queue& queue) = 0;
  virtual void leave() noexcept = 0;

  /// Runs set-up work so that it cannot disturb a graph capture, on this thread or another.
  virtual void outside_capture(const std::function<void()>& work) = 0;
  [[nodiscard]] virtual bool is_capturing(const Queue& queue) = 0;
  /// Keeps `owned` for as long as the graph that is being captured, if there is one.
  virtual void retain_in_graph(const Queue& queue, std::shared_ptr<void> owned) = 0;

  [[nodiscard]] virtual LoadedKernel load(const KernelInstance& kernel, const Binary& binary) = 0;
  virtual void launch(const Queue& queue, const LoadedKernel& kernel, Grid grid,
                      const void* arguments) = 0;

  /// Calls `work` with each number below `count`. The CPU does so on the queue's threads.
  virtual void run_workers(const Queue& /*queue*/, int count,
                           const std::function<void(int)>& work) {
    for (int worker = 0; worker < count; ++worker) work(worker);
  }

  /// Fills in a kernels::TensorMap. Only a GPU of the wgmma tier is asked to.
  virtual void describe(const TensorBox& /*box*/, void* /*tensor_map*/) {}

  /// Returns null if there is not enough memory.
  [[nodiscard]] virtual void* allocate_scratch(const Queue& queue, std::size_t bytes) = 0;
  virtual void free_scratch(const Queue& queue, void* data) noexcept = 0;
  [[nodiscard]] virtual std::size_t available_memory() = 0;

  virtual void fill(const Queue& queue, void* data, std::uint8_t byte, std::size_t bytes) = 0;
  /// Either side may be host memory.
  virtual void copy(const Queue& queue, void* to, const void* from, std::size_t bytes) = 0;
  virtual void synchronize(const Queue& queue) = 0;

  /// The seconds that the device spends on what `work` puts on the queue.
  [[nodiscard]] virtual double time(const Queue& queue, const std::function<void()>& work) = 0;
};

/// Enters a queue's context, and leaves the thread's own as it was.
class DeviceScope {
 public:
  DeviceScope(Backend& backend, const Queue& queue)
      : backend_(backend), entered_(backend.enter(queue)) {}
  ~DeviceScope() {
    if (entered_) backend_.leave();
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  Backend& backend_;
  bool entered_;
};

}  // namespace structjit
