#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <structjit/deploy.hpp>

#include "cache/record.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit {

struct TunedProblem {
  TuneResult result;
  std::optional<cache::Record> record{};
};

std::string_view name_of(TuneResult::State state);

/// How many times faster the winner is than the first choice, and its speed as a share of a plain
/// copy's. Each is empty if a time is missing.
std::optional<double> gain_of(const TuneResult& result);
std::optional<double> share_of_limit(const TuneResult& result);

/// Each Problem's estimated share of the time: its calls times the bytes that one moves. If no
/// calls were counted, each has one.
std::vector<double> shares_of_time(const Workload& workload);

/// tune_workload, for Problems that have been read. The worker must know their operations.
std::vector<TuneResult> tune_problems(Device device, const Workload& workload,
                                      const TuneOptions& options);

/// The same, with every candidate's time.
std::vector<TunedProblem> tune_with_records(Device device, const Workload& workload,
                                            const TuneOptions& options);
std::vector<TuneResult> results_of(std::span<const TunedProblem> problems);

}  // namespace structjit
