#pragma once

#include <atomic>
#include <cstdint>

namespace structjit {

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
