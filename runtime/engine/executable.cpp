#include "runtime/engine/executable.hpp"

#include "runtime/engine/scratch.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {

std::size_t Executable::scratch_bytes(DeviceKind kind, const void* operands) const {
  Launcher rehearsal(kind);
  plan->issue(operands, rehearsal);
  return rehearsal.scratch_bytes();
}

void Executable::run(const Stream& stream, const void* operands) const {
  const StreamState& state = StreamState::of(stream);
  const Scratch scratch(stream, scratch_bytes(state.device.kind, operands));
  const Queue queue = state.queue();
  Launcher launcher(*state.backend, queue, kernels, scratch.data());
  plan->issue(operands, launcher);
}

}  // namespace structjit
