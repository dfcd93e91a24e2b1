#include "runtime/engine/engine.hpp"

#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {

void execute(const Stream& stream, const Problem& problem, const void* operands) {
  const StreamState& state = StreamState::of(stream);
  Session& session = state.session();
  const DeviceScope scope(*state.backend, state.native_queue);

  const Problem bucket = bucket_of(problem);
  const Executable* executable = session.executables().find(state.device, bucket);
  if (executable == nullptr) [[unlikely]] {
    executable =
        &session.executables().insert(state.device, bucket, select(stream, session, problem));
  }

  if (state.prepared) [[unlikely]] {
    state.prepared->push_back({to_json(problem), to_string(executable->config),
                               executable->scratch_bytes(state.device.kind, operands)});
  } else {
    executable->run(stream, operands);
  }
}

}  // namespace structjit
