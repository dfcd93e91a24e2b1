#pragma once

#include <structjit/stream.hpp>

#include "runtime/engine/problem.hpp"

namespace structjit {

/// Serves a call whose arguments have been checked. `operands` goes to the Plan.
void execute(const Stream& stream, const Problem& problem, const void* operands);

}  // namespace structjit
