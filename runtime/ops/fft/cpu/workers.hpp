#pragma once

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "fft/cpu/arguments.hpp"
#include "runtime/engine/plan.hpp"

namespace structjit::ops::fft {

inline constexpr std::int64_t kCacheLine = 64;

/// Shares out `jobs`, each of which transforms `points` in all, among workers with `bytes` of
/// memory.
template <class Call>
kernels::Workers<Call> hire_workers(Launcher& launcher, const Call& call, std::int64_t jobs,
                                    std::int64_t points, std::int64_t bytes) {
  constexpr std::int64_t kMostWorkers = 64;
  constexpr std::int64_t kLeastPointsForWorker = 1 << 15;
  constexpr std::int64_t kMostWorkerBytes = std::int64_t{512} << 20;
  const std::int64_t bytes_each = round_up(bytes, kCacheLine);
  const std::int64_t least_jobs = kLeastPointsForWorker / points + 1;
  const std::int64_t count = std::max<std::int64_t>(
      std::min({kMostWorkers, kMostWorkerBytes / bytes_each, jobs / least_jobs}), 1);
  return {call, nullptr, count, launcher.scratch(count * bytes_each), bytes_each, nullptr};
}

/// Memory that a Plan keeps between calls, aligned for any vector.
class TableMemory {
 public:
  explicit TableMemory(std::int64_t bytes)
      : lines_(static_cast<std::size_t>(ceil_div(bytes, kCacheLine))) {}

  [[nodiscard]] void* data() { return lines_.data(); }
  [[nodiscard]] std::int64_t bytes() const { return std::ssize(lines_) * kCacheLine; }

 private:
  struct alignas(kCacheLine) CacheLine {
    std::array<std::byte, kCacheLine> bytes;
  };
  std::vector<CacheLine> lines_;
};

}  // namespace structjit::ops::fft
