#include "runtime/engine/engine.hpp"

#include "core/float_mode.hpp"
#include "runtime/engine/composite.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {

const Executable& executable_for(const Stream& stream, const Problem& problem) {
  const StreamState& state = StreamState::of(stream);
  Session& session = state.session();
  const Problem bucket = bucket_of(problem);
  if (const Executable* known = session.executables().find(state.device, bucket)) [[likely]] {
    return *known;
  }
  // What is chosen and compiled here also serves callers in other modes.
  const FloatModeScope default_mode;
  // Recording comes first, so that it also collects the Problems that miss.
  session.record(problem);
  compile_ahead(stream, session, CompositeCall::take_problems(stream));
  return session.executables().insert(state.device, bucket, select(stream, session, problem));
}

void make_ready(const Stream& stream, const Problem& problem) {
  if (std::vector<Problem>* surveyed = StreamState::of(stream).surveyed) [[unlikely]] {
    surveyed->push_back(problem);
  } else {
    executable_for(stream, problem);
  }
}

void execute(const Stream& stream, const Problem& problem, const void* operands) {
  const StreamState& state = StreamState::of(stream);
  if (state.surveyed != nullptr) [[unlikely]] {
    state.surveyed->push_back(problem);
    return;
  }
  const DeviceScope scope(*state.backend, state.native_queue);
  const Executable& executable = executable_for(stream, problem);
  if (state.prepared) [[unlikely]] {
    state.prepared->push_back({to_json(problem), to_string(executable.config),
                               executable.scratch_bytes(stream, operands)});
  } else {
    executable.run(stream, operands);
  }
}

}  // namespace structjit
