#pragma once

#include <optional>
#include <span>

#include "runtime/engine/bundles.hpp"
#include "runtime/engine/executable.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {

/// Plans a Config and loads its kernels, on any thread. Empty if one of them would have to be
/// compiled, and the JIT is off.
std::optional<Executable> build(const StreamState& stream, Session& session, const Problem& bucket,
                                const Config& config);

/// The first of the choices whose kernels load from its bundle.
std::optional<Executable> build_first(const StreamState& stream, Session& session,
                                      std::span<const BundledChoice> choices);

}  // namespace structjit
