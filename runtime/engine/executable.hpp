#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include <structjit/stream.hpp>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

/// A Plan whose kernels are loaded on a device.
struct Executable {
  Config config;
  std::unique_ptr<const Plan> plan;
  std::vector<LoadedKernel> kernels{};
  /// It stands in for a Config that no bundle holds, and may be slow.
  bool is_substitute = false;

  /// Throws an Error if the call is too large for the device.
  [[nodiscard]] std::size_t scratch_bytes(const Stream& stream, const void* operands) const;

  /// Needs a DeviceScope.
  void run(const Stream& stream, const void* operands) const;
};

/// The Executable of each bucket that a device has met. It takes no lock, and nothing is ever
/// removed: a captured graph may refer to any of it.
class ExecutableTable {
 public:
  [[nodiscard]] const Executable* find(Device device, const Problem& bucket) const;

  /// If another thread was first, its Executable stays and is returned.
  const Executable& insert(Device device, const Problem& bucket, Executable executable);

 private:
  struct Node {
    Device device;
    Problem bucket;
    Executable executable;
    const Node* next;
  };

  static const Executable* search(const Node* node, Device device, const Problem& bucket);
  static std::size_t slot_of(const Problem& bucket);

  static constexpr int kSlotBits = 10;
  std::array<std::atomic<const Node*>, std::size_t{1} << kSlotBits> slots_{};
};

}  // namespace structjit
