#pragma once

#include <span>
#include <string>
#include <string_view>

#include "autotune/report/tables.hpp"
#include "autotune/tuning_run.hpp"

// A tuning run as people read it. `problems` are those of the workload, in its order.
namespace structjit::report {

/// Its JSON, without the fields that have their default.
std::string problem_text(const TuneResult& result);

/// The `most` problems with the most memory traffic, of those that were reached.
Table largest_problems(const Workload& workload, std::span<const TunedProblem> problems,
                       std::size_t most);

/// How many problems are in each state, and how much of the traffic is tuned.
std::string tuning_summary(const Workload& workload, std::span<const TunedProblem> problems);

std::string to_tuning_page(std::string_view device_model, const Workload& workload,
                           std::span<const TunedProblem> problems);
bool is_tuning_page(std::string_view file);

}  // namespace structjit::report
