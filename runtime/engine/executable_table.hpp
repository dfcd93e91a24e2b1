#pragma once

#include <array>
#include <atomic>

#include "runtime/engine/executable.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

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
