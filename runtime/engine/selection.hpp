#pragma once

#include <optional>
#include <span>

#include "cache/record.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/executable.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {

/// Plans a Config and loads its kernels, on any thread. Empty if one of them would have to be
/// compiled, and the JIT is off.
std::optional<Executable> build(const StreamState& stream, Session& session, const Problem& bucket,
                                const Config& config);

/// The first of the choices whose kernels load from its bundle.
std::optional<Executable> build_first(const StreamState& stream, Session& session,
                                      std::span<const BundledChoice> choices);

/// Compiles the candidates side by side, checks each against the reference, and times those that
/// agree. It needs a DeviceScope, and a stream that is not being captured.
///
/// The record names no Config if none of them agreed. Throws an Error if memory is short.
cache::Record tune(const Stream& stream, Session& session, const Problem& problem,
                   std::span<const Config> candidates, autotune::Deadline deadline);

/// Logs how each candidate fared, too.
cache::Record record_of(const Target& target, const Problem& problem,
                        std::span<const Config> candidates, const autotune::Outcome& outcome);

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
