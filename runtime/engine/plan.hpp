#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "kit/arguments.hpp"
#include "runtime/backend.hpp"

namespace structjit {

/// Takes the steps of a Plan, in order.
class Launcher {
 public:
  /// Only adds up the scratch and checks the grids.
  Launcher(DeviceKind kind, int threads) : kind_(kind), threads_(threads) {}

  Launcher(Backend& backend, const Queue& queue, int threads, std::span<const LoadedKernel> kernels,
           void* scratch)
      : threads_(threads),
        backend_(&backend),
        queue_(&queue),
        kernels_(kernels),
        scratch_(scratch) {}

  /// Memory for this call alone, aligned for any kernel.
  [[nodiscard]] void* scratch(std::int64_t bytes);
  void fill(void* data, std::uint8_t byte, std::int64_t bytes);
  void describe(const TensorBox& box, kernels::TensorMap& map);

  /// `kernel` is a position in the Plan's list. An empty grid is passed over.
  void launch(std::size_t kernel, Grid grid, const void* arguments);

  /// For the CPU. Runs `count` workers side by side, each with a Launcher that keeps to its thread
  /// and has no scratch. So what one launch writes is in that core's cache for the next.
  void run_workers(int count, const std::function<void(int worker, Launcher& own)>& work);
  /// How many the CPU can run at once. No result may depend on it.
  [[nodiscard]] int threads() const { return threads_; }

  /// Whether this is the first of a call's two passes, which launches nothing.
  [[nodiscard]] bool is_rehearsal() const { return backend_ == nullptr; }
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

 private:
  DeviceKind kind_ = DeviceKind::cpu;
  int threads_;
  Backend* backend_ = nullptr;
  const Queue* queue_ = nullptr;
  std::span<const LoadedKernel> kernels_;
  void* scratch_ = nullptr;
  std::size_t scratch_bytes_ = 0;
};

/// How a bucket of Problems runs under one Config on one Target. Making one needs no device.
class Plan {
 public:
  virtual ~Plan() = default;

  /// Every kernel that `issue` can launch.
  [[nodiscard]] const std::vector<Kernel>& kernels() const { return kernels_; }

  /// Runs twice for each call, and must ask for the same things both times. The first time nothing
  /// is launched, so a call that cannot be served fails before its first write.
  /// `operands` is the operation's own description of the call's tensors.
  virtual void issue(const void* operands, Launcher& launcher) const = 0;

 protected:
  /// Returns the kernel's position. One that is there already is not added again.
  std::size_t add(Kernel kernel);

 private:
  std::vector<Kernel> kernels_;
};

}  // namespace structjit
