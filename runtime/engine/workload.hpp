#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <structjit/settings.hpp>

#include "runtime/engine/problem.hpp"

// The workload file, which docs/deploy.md describes. Errors name the file and the entry.
namespace structjit {

inline constexpr std::size_t kMaxWorkloadBytes = std::size_t{4} << 20;
inline constexpr std::size_t kMaxWorkloadProblems = 16384;

using Operations = std::span<const Operation* const>;

/// Writes out the lists and ranges, and keeps the first Problem of each bucket.
std::vector<Problem> parse_workload(std::string_view text, Operations operations);
std::vector<Problem> read_workload(const std::filesystem::path& path, Operations operations);

/// The same for Problems that are to be compiled or run. It refuses a file that holds users' code,
/// unless the settings allow that.
std::vector<Problem> read_workload_to_run(const std::filesystem::path& path,
                                          const Settings& settings);

/// The same for one entry, as it is given on a command line.
std::vector<Problem> parse_workload_entry(std::string_view text, Operations operations);

/// Keeps the first Problem of each bucket.
std::vector<Problem> without_repeats(std::span<const Problem> problems);

std::string to_workload(std::span<const Problem> problems);

/// `text` with one more entry, unless it has the Problem's bucket. Comments and all else stay.
std::string with_problem(std::string_view text, const Problem& problem);

/// Does that to a file, which it creates if need be. Any number of processes may do so at once.
void record_problem(const std::filesystem::path& path, const Problem& problem);

}  // namespace structjit
