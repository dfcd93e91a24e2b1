#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "fft/cpu/arguments.hpp"
#include "runtime/engine/plan.hpp"

namespace structjit::ops::fft {

/// Shares out `jobs`, each of which transforms `points` in all, among workers with `bytes` of
/// memory. That memory starts cold, so only an idle thread gets a worker with few jobs.
template <class Call>
kernels::Workers<Call> hire_workers(Launcher& launcher, const Call& call, std::int64_t jobs,
                                    std::int64_t points, std::int64_t bytes,
                                    std::int64_t usual_jobs = 1) {
  constexpr std::int64_t kCacheLine = 64;
  constexpr std::int64_t kMostWorkers = 64;
  constexpr std::int64_t kLeastPoints = 1 << 13;
  constexpr std::int64_t kUsualPoints = 1 << 15;
  constexpr std::int64_t kMostWorkerBytes = std::int64_t{512} << 20;
  const std::int64_t bytes_each = round_up(bytes, kCacheLine);
  const std::int64_t threads = launcher.threads();
  const std::int64_t usual = jobs / std::max(ceil_div(kUsualPoints, points), usual_jobs);
  // Each thread gets as many.
  const std::int64_t each = threads == 1 ? 1 : std::max<std::int64_t>(usual / threads, 1);
  const std::int64_t count =
      std::max<std::int64_t>(std::min({each * threads, jobs / ceil_div(kLeastPoints, points),
                                       kMostWorkers, kMostWorkerBytes / bytes_each}),
                             1);
  return {call, nullptr, count, launcher.scratch(count * bytes_each), bytes_each, nullptr};
}

}  // namespace structjit::ops::fft
