#include "runtime/engine/executable.hpp"

#include <bit>

#include "runtime/engine/scratch.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

/// A caller's own pool is taken to use every core.
int threads_of(const StreamState& state, const Queue& queue) {
  const bool is_limited = queue.num_threads > 0 && queue.parallel_for == nullptr;
  return is_limited ? queue.num_threads : state.backend->processors();
}

std::size_t rehearse(const Plan& plan, DeviceKind kind, int threads, const void* operands) {
  Launcher rehearsal(kind, threads);
  plan.issue(operands, rehearsal);
  return rehearsal.scratch_bytes();
}

}  // namespace

std::size_t Executable::scratch_bytes(const Stream& stream, const void* operands) const {
  const StreamState& state = StreamState::of(stream);
  return rehearse(*plan, state.device.kind, threads_of(state, state.queue()), operands);
}

void Executable::run(const Stream& stream, const void* operands) const {
  const StreamState& state = StreamState::of(stream);
  const Queue queue = state.queue();
  const int threads = threads_of(state, queue);
  const Scratch scratch(stream, rehearse(*plan, state.device.kind, threads, operands));
  Launcher launcher(*state.backend, queue, threads, kernels, scratch.data());
  plan->issue(operands, launcher);
}

const Executable* ExecutableTable::find(Device device, const Problem& bucket) const {
  return search(slots_[slot_of(bucket)].load(std::memory_order_acquire), device, bucket);
}

const Executable& ExecutableTable::insert(Device device, const Problem& bucket,
                                          Executable executable) {
  std::atomic<const Node*>& slot = slots_[slot_of(bucket)];
  auto node = std::make_unique<Node>(Node{device, bucket, std::move(executable), slot.load()});
  do {
    if (const Executable* earlier = search(node->next, device, bucket)) return *earlier;
  } while (!slot.compare_exchange_weak(node->next, node.get()));
  return node.release()->executable;
}

const Executable* ExecutableTable::search(const Node* node, Device device, const Problem& bucket) {
  for (; node != nullptr; node = node->next) {
    if (node->device == device && node->bucket == bucket) return &node->executable;
  }
  return nullptr;
}

std::size_t ExecutableTable::slot_of(const Problem& bucket) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  auto mixed = reinterpret_cast<std::uint64_t>(bucket.operation);
  for (const std::int64_t value : bucket.values) {
    mixed = std::rotl(mixed, 11) + static_cast<std::uint64_t>(value);
  }
  return (mixed * kGoldenRatio) >> (64 - kSlotBits);
}

}  // namespace structjit
