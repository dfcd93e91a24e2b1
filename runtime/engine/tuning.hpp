#pragma once

#include <span>

#include "cache/record.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {

/// Compiles the candidates side by side, checks each against the reference, and times those that
/// agree. It needs a DeviceScope, and a stream that is not being captured.
///
/// The record names no Config if none of them agreed. Throws an Error if memory is short.
cache::Record tune(const Stream& stream, Session& session, const Problem& problem,
                   std::span<const Config> candidates, autotune::Deadline deadline);

/// Logs how each candidate fared, too.
cache::Record record_of(const Target& target, const Problem& problem,
                        std::span<const Config> candidates, const autotune::Outcome& outcome);

}  // namespace structjit
