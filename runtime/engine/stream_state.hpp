#pragma once

#include <memory>
#include <vector>

#include <structjit/diagnostics.hpp>
#include <structjit/stream.hpp>

#include "runtime/backend.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

class Session;

/// What a Stream points to.
struct StreamState {
  Device device;
  Backend* backend;
  Queue native_queue{};
  std::shared_ptr<void> owned_handle{};
  std::shared_ptr<Allocator> allocator{};
  ParallelFor parallel_for{};

  /// Null for a stream that follows set_settings.
  Session* own_session = nullptr;
  int own_num_threads = 0;

  /// Inside prepare(), calls are described here instead of being run.
  std::shared_ptr<std::vector<CallInfo>> prepared{};

  static const StreamState& of(const Stream& stream) { return *stream.state_; }
  [[nodiscard]] Stream to_stream() const;

  [[nodiscard]] Session& session() const;
  [[nodiscard]] Queue queue() const;
};

/// A stream on which every call takes `config`, whether or not the policy offers it. For tests and
/// benchmarks. With `only`, the children of that operation take their first choice.
Stream with_config(const Stream& stream, const Config& config, const Operation* only = nullptr);

/// A stream on which every call takes what a bundle holds for its fallback that is `steps` away, or
/// for its last one. For tests.
Stream with_fallback(const Stream& stream, std::size_t steps);

/// Throws an Error that says why if the device cannot be used.
Backend& backend_of(Device device);

}  // namespace structjit
