#pragma once

#include <span>

#include "runtime/engine/executable.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {

/// Chooses a Config for a Problem that the session has not met, and builds it: a bundle's tuning
/// record, else the cache's, else a bundle's first choice, else the winner of a search, else the
/// policy's first choice. With the JIT off, it then takes whatever exists. It needs a DeviceScope.
Executable select(const Stream& stream, Session& session, const Problem& problem);

/// Loads, and so compiles side by side, the kernels that `select` is likely to take for those
/// Problems that the session has not met. It needs a DeviceScope.
void compile_ahead(const Stream& stream, Session& session, std::span<const Problem> problems);

/// Where the cache keeps the record of a Problem's bucket.
std::string record_key(const Problem& problem, std::string_view device_model);

}  // namespace structjit
