#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace structjit::autotune {

using Deadline = std::chrono::steady_clock::time_point;

/// What is searched. Candidates are numbered from the most promising.
struct Contest {
  std::size_t candidates;
  /// Says what is wrong with a candidate, or nothing if it computes the right result.
  std::function<std::string(std::size_t)> check;
  /// One timing, in seconds.
  std::function<double(std::size_t)> measure;
};

inline constexpr std::string_view kNotTried = "not tried: the time was up";

struct Standing {
  double seconds = 0;     ///< The median, or 0 if it was not timed.
  std::string verdict{};  ///< Why it lost. Empty for the winner.
};

struct Outcome {
  std::optional<std::size_t> winner;  ///< Empty if no candidate passed its check.
  std::vector<Standing> standings;
};

/// Times the candidates in turn, round after round, so that a drifting clock favours none of them,
/// and drops clear losers as it goes. An earlier candidate gives way only to one that beats it by
/// more than noise. Past the deadline, it stops as soon as it has a winner.
Outcome search(const Contest& contest, Deadline deadline);

/// Times the winner afresh beside the first candidate, which takes its place unless it is beaten
/// again. The samples that picked a winner flatter it, so these replace them.
void confirm(const Contest& contest, Outcome& outcome);

double median(std::vector<double> samples);

}  // namespace structjit::autotune
