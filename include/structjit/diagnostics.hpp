#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>

namespace structjit {

/// The library's version, as "major.minor.patch".
STRUCTJIT_API std::string_view version();

/// Counts for this process.
struct Stats {
  std::uint64_t compiles = 0;     ///< Kernels compiled.
  std::uint64_t disk_hits = 0;    ///< Kernels read from the disk cache.
  std::uint64_t tunings = 0;      ///< Problems tuned.
  std::uint64_t record_hits = 0;  ///< Problems that took a stored tuning record.
  std::uint64_t bundle_hits = 0;  ///< Kernels read from a bundle.
  std::uint64_t fallbacks = 0;    ///< Problems that took a bundle's general kernel.
};

STRUCTJIT_API Stats stats();

enum class LogLevel { debug, info, warning, error, off };

/// Messages below `level` are dropped. The default is STRUCTJIT_LOG, or else `warning`.
STRUCTJIT_API void set_log_level(LogLevel level);

/// Receives the messages, one at a time, on any thread. It must not call structjit.
/// With no callback, messages go to standard error.
STRUCTJIT_API void set_log_callback(std::function<void(LogLevel, std::string_view)> callback);

/// How one call is served.
struct CallInfo {
  std::string problem;            ///< As JSON.
  std::string config;             ///< The kernel and its parameters.
  std::size_t scratch_bytes = 0;  ///< Of the whole call, if several problems serve it.
};

/// Does everything for the calls that `calls` makes on the stream it is given, except run them:
/// they are checked, tuned, compiled and loaded, and their tensors are neither read nor written.
STRUCTJIT_API std::vector<CallInfo> prepare(const Stream& stream,
                                            const std::function<void(const Stream&)>& calls);

}  // namespace structjit
