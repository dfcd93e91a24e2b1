#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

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
};

/// The Executable of each bucket that a device has met. It takes no lock, and nothing is ever
/// removed: a captured graph may refer to any of it.
class ExecutableTable {
 public:
  using Values = std::span<const std::int64_t>;

  [[nodiscard]] const Executable* find(Device device, const Operation& operation,
                                       Values bucket) const;

  /// If another thread was first, its Executable stays and is returned.
  const Executable& insert(Device device, const Problem& bucket, Executable executable);

 private:
  struct Node {
    Device device;
    Problem bucket;
    Executable executable;
    const Node* next;
  };

  static const Executable* search(const Node* node, Device device, const Operation& operation,
                                  Values bucket);
  static std::size_t slot_of(const Operation& operation, Values bucket);

  static constexpr int kSlotBits = 10;
  std::array<std::atomic<const Node*>, std::size_t{1} << kSlotBits> slots_{};
};

}  // namespace structjit
