#pragma once

#include <structjit/stream.hpp>

#include "runtime/engine/executable.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

/// Serves a call whose arguments have been checked. `operands` goes to the Plan.
void execute(const Stream& stream, const Problem& problem, const void* operands);

/// Makes what serves a Problem exist, without running it. It needs a DeviceScope.
void make_ready(const Stream& stream, const Problem& problem);

/// What serves a Problem, made now if the session has not met its bucket. It needs a DeviceScope.
const Executable& executable_for(const Stream& stream, const Problem& problem);

}  // namespace structjit
