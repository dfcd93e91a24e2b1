#pragma once

#include <span>
#include <vector>

#include <structjit/deploy.hpp>

#include "runtime/engine/problem.hpp"

namespace structjit {

/// tune_workload, for Problems that have been read. The worker must know their operations.
std::vector<TuneResult> tune_problems(Device device, std::span<const Problem> problems,
                                      const TuneOptions& options);

}  // namespace structjit
