#pragma once

#include <cstddef>
#include <cstdint>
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
inline constexpr std::size_t kMaxWorkloadProblems = 262144;

using Operations = std::span<const Operation* const>;

struct Workload {
  std::vector<Problem> problems;
  std::vector<std::uint64_t> calls;  ///< Of each Problem's bucket. 0 if none were counted.
};

/// Writes out the lists and ranges, and keeps the first Problem of each bucket.
Workload parse_with_calls(std::string_view text, Operations operations);
std::vector<Problem> parse_workload(std::string_view text, Operations operations);
std::vector<Problem> read_workload(const std::filesystem::path& path, Operations operations);

/// The same for Problems that are to be compiled or run. It refuses a file that holds users' code,
/// unless the settings allow that.
Workload read_workload_to_run(const std::filesystem::path& path, const Settings& settings);

/// The same for one entry, as it is given on a command line.
std::vector<Problem> parse_workload_entry(std::string_view text, Operations operations);

/// Keeps the first Problem of each bucket.
std::vector<Problem> without_repeats(std::span<const Problem> problems);

/// The Problems, and then all that run as part of them, without repeats.
std::vector<Problem> with_descendants(std::vector<Problem> problems);

/// Problems that differ in one field share an entry, so a file of ranges stays about as short.
std::string to_workload(std::span<const Problem> problems);

/// `text` with one more entry, unless it has the Problem's bucket. Comments and all else stay.
std::string with_problem(std::string_view text, const Problem& problem);

/// `text` with more calls. They are added to an entry of just that bucket which has "calls"
/// already, or else go into a new one.
std::string with_calls(std::string_view text, const Workload& more);

}  // namespace structjit
