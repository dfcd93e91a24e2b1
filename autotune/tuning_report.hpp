#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include <structjit/deploy.hpp>

#include "cache/record.hpp"
#include "runtime/kernel.hpp"

namespace structjit {

struct TunedProblem {
  TuneResult result;
  std::optional<cache::Record> record{};
};

TunedProblem tuned_problem(TuneResult::State state, const cache::Record& record);

std::string_view name_of(TuneResult::State state);

/// How many times faster the winner is than the first choice, and its speed as a share of a plain
/// copy's. Each is empty if a time is missing.
std::optional<double> gain_of(const TuneResult& result);
std::optional<double> share_of_limit(const TuneResult& result);

/// Throws an Error, and leaves it alone, if the file exists and is not a report.
void write_report(const std::filesystem::path& path, const Target& device,
                  std::span<const TunedProblem> problems);

}  // namespace structjit
