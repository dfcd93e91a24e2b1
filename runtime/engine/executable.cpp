#include "runtime/engine/executable.hpp"

#include <algorithm>
#include <bit>

namespace structjit {

const Executable* ExecutableTable::find(Device device, const Operation& operation,
                                        Values bucket) const {
  return search(slots_[slot_of(operation, bucket)].load(std::memory_order_acquire), device,
                operation, bucket);
}

const Executable& ExecutableTable::insert(Device device, const Problem& bucket,
                                          Executable executable) {
  std::atomic<const Node*>& slot = slots_[slot_of(*bucket.operation, bucket.values)];
  auto node = std::make_unique<Node>(Node{device, bucket, std::move(executable), slot.load()});
  do {
    if (const Executable* earlier = search(node->next, device, *bucket.operation, bucket.values))
      return *earlier;
  } while (!slot.compare_exchange_weak(node->next, node.get()));
  return node.release()->executable;
}

const Executable* ExecutableTable::search(const Node* node, Device device,
                                          const Operation& operation, Values bucket) {
  for (; node != nullptr; node = node->next) {
    if (node->device == device && node->bucket.operation == &operation &&
        std::ranges::equal(node->bucket.values, bucket))
      return &node->executable;
  }
  return nullptr;
}

std::size_t ExecutableTable::slot_of(const Operation& operation, Values bucket) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  auto mixed = reinterpret_cast<std::uint64_t>(&operation);
  for (const std::int64_t value : bucket) {
    mixed = std::rotl(mixed, 11) + static_cast<std::uint64_t>(value);
  }
  return (mixed * kGoldenRatio) >> (64 - kSlotBits);
}

}  // namespace structjit
