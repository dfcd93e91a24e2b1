#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include <structjit/device.hpp>
#include <structjit/export.hpp>
#include <structjit/settings.hpp>

namespace structjit {

class Stream;

/// A source of scratch memory. Several threads may call it at once.
class STRUCTJIT_API Allocator {
 public:
  virtual ~Allocator() = default;

  /// Memory on the stream's device, aligned to at least 16 bytes, or null if there is none.
  virtual void* allocate(std::size_t bytes, const Stream& stream) = 0;

  /// Work that uses the memory may still be queued: reuse it only in the order of `stream`.
  virtual void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept = 0;

  /// True if memory that is given back while a CUDA graph is captured stays reserved for as long as
  /// the graph lives, as PyTorch's does. Otherwise a captured call takes memory that the graph
  /// owns.
  [[nodiscard]] virtual bool serves_graphs() const { return false; }

  /// The bytes that it keeps for reuse, which the device counts as taken. Tuning may use them.
  [[nodiscard]] virtual std::size_t cached_bytes(const Stream& /*stream*/) { return 0; }
};

/// Calls `body(begin, end)`, on any threads, for ranges that cover [0, count) exactly once, and
/// returns when all of them have finished.
using ParallelFor = std::function<void(
    std::int64_t count, const std::function<void(std::int64_t begin, std::int64_t end)>& body)>;

/// Where calls run. On a GPU they are queued on a CUDA stream; on the CPU they finish before they
/// return. A Stream is immutable, cheap to copy, and safe to share between threads.
class STRUCTJIT_API Stream {
 public:
  /// The CPU, or a GPU's legacy default stream.
  explicit Stream(Device device);

  /// Borrows a `CUstream` or `cudaStream_t`. Calls run in that stream's context.
  Stream(Device device, void* native_handle);

  /// Makes a non-blocking stream in the GPU's primary context. Its last copy destroys it.
  static Stream create(Device device);

  /// Each of these returns the same stream with one thing replaced.
  [[nodiscard]] Stream with_settings(const Settings& settings) const;
  [[nodiscard]] Stream with_allocator(std::shared_ptr<Allocator> allocator) const;
  [[nodiscard]] Stream with_parallel_for(ParallelFor parallel_for) const;

  [[nodiscard]] Device device() const;
  [[nodiscard]] void* native_handle() const;

  /// Waits for all the work queued so far.
  void synchronize() const;

  // Copy only, so that no Stream is ever left empty.
  Stream(const Stream&) = default;
  Stream& operator=(const Stream&) = default;
  ~Stream() = default;

 private:
  friend struct StreamState;
  explicit Stream(std::shared_ptr<const struct StreamState> state);

  std::shared_ptr<const StreamState> state_;
};

namespace detail {

/// Has the CUDA graph that `stream` is capturing keep `owned`. The driver lets go of it on a thread
/// of its own, where CUDA must not be called.
STRUCTJIT_API void retain_in_graph(const Stream& stream, std::shared_ptr<void> owned);

}  // namespace detail

}  // namespace structjit
