#include "runtime/engine/executable.hpp"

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

}  // namespace structjit
