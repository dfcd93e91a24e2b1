#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include <structjit/diagnostics.hpp>

#include "core/text.hpp"

namespace structjit {

void log_message(LogLevel level, std::string_view message);

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
  log_message(level, concat(parts...));
}

/// What stats() reports.
struct Counters {
  std::atomic<std::uint64_t> compiles{0};
  std::atomic<std::uint64_t> disk_hits{0};
  std::atomic<std::uint64_t> tunings{0};
  std::atomic<std::uint64_t> record_hits{0};
  std::atomic<std::uint64_t> bundle_hits{0};
  std::atomic<std::uint64_t> fallbacks{0};
};

inline constinit Counters counters;

}  // namespace structjit
