#pragma once

#include <concepts>
#include <functional>

#include <structjit/stream.hpp>

#include "runtime/engine/executable.hpp"

namespace structjit {

using Issue = std::function<void(Launcher&)>;

/// Serves a call whose arguments have been checked. `issue` takes its steps, in a rehearsal and
/// then in earnest. The kernels of all its new Problems are compiled side by side.
void execute(const Stream& stream, const Issue& issue);

/// A std::function holds a reference with no allocation.
template <std::invocable<Launcher&> Steps>
void execute(const Stream& stream, const Steps& steps) {
  execute(stream, Issue(std::cref(steps)));
}

/// The same for a call that is one Problem. `operands` goes to its Plan.
void execute(const Stream& stream, const ProblemView& problem, const void* operands);

/// Runs a candidate, whatever the session has chosen for its Problem. Returns its scratch bytes.
/// It needs a DeviceScope.
std::size_t run_candidate(const Stream& stream, const Executable& candidate, const void* operands);

/// What serves a Problem, made now if the session has not met its bucket. It needs a DeviceScope.
const Executable& executable_for(const Stream& stream, const Problem& problem);

}  // namespace structjit
