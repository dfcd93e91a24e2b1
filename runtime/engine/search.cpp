#include "runtime/engine/search.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace structjit::autotune {
namespace {

constexpr int kRounds = 7;
constexpr int kRoundsBeforeDropping = 2;
constexpr int kConfirmationRounds = 15;
constexpr double kDropRatio = 1.25;
constexpr double kNoiseRatio = 1.01;

struct Runner {
  std::size_t candidate;
  std::vector<double> samples;

  [[nodiscard]] double best() const { return std::ranges::min(samples); }
};

bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() > deadline; }

/// Checks each candidate, and times those that pass once.
std::vector<Runner> qualify(const Contest& contest, Deadline deadline, Outcome& outcome) {
  std::vector<Runner> runners;
  for (std::size_t candidate = 0; candidate < contest.candidates; ++candidate) {
    std::string& verdict = outcome.standings[candidate].verdict;
    verdict = !runners.empty() && has_passed(deadline) ? std::string(kNotTried)
                                                       : contest.check(candidate);
    if (verdict.empty()) runners.push_back({candidate, {contest.measure(candidate)}});
  }
  return runners;
}

// Noise only adds time, so a loser is judged by its best sample.
void drop_clear_losers(std::vector<Runner>& runners, Outcome& outcome) {
  const double limit = kDropRatio * std::ranges::min(runners, {}, &Runner::best).best();
  std::erase_if(runners, [&](const Runner& runner) {
    outcome.standings[runner.candidate].seconds = median(runner.samples);
    return runner.best() > limit;
  });
}

std::string verdict_on(double seconds, double winning_seconds) {
  const long percent = std::lround(100 * (seconds / winning_seconds - 1));
  return percent > 1 ? concat("slower by ", percent, "%") : "no faster";
}

}  // namespace

Outcome search(const Contest& contest, Deadline deadline) {
  Outcome outcome{std::nullopt, std::vector<Standing>(contest.candidates)};
  std::vector<Runner> runners = qualify(contest, deadline, outcome);
  if (runners.empty()) return outcome;

  for (int round = 1; round < kRounds && runners.size() > 1 && !has_passed(deadline); ++round) {
    for (Runner& runner : runners) runner.samples.push_back(contest.measure(runner.candidate));
    if (round + 1 >= kRoundsBeforeDropping) drop_clear_losers(runners, outcome);
  }

  const auto seconds = [](const Runner& runner) { return median(runner.samples); };
  const double fastest = seconds(std::ranges::min(runners, {}, seconds));
  const Runner& winner = *std::ranges::find_if(
      runners, [&](const Runner& runner) { return seconds(runner) <= kNoiseRatio * fastest; });
  outcome.winner = winner.candidate;
  for (const Runner& runner : runners)
    outcome.standings[runner.candidate].seconds = seconds(runner);
  for (std::size_t candidate = 0; candidate < contest.candidates; ++candidate) {
    Standing& standing = outcome.standings[candidate];
    if (candidate == winner.candidate || !standing.verdict.empty()) continue;
    standing.verdict = verdict_on(standing.seconds, seconds(winner));
  }
  return outcome;
}

void confirm(const Contest& contest, Outcome& outcome) {
  // A first candidate that has no time did not pass its check.
  if (outcome.winner.value_or(0) == 0 || outcome.standings[0].seconds == 0) return;
  Runner first{0, {}};
  Runner challenger{*outcome.winner, {}};
  for (int round = 0; round < kConfirmationRounds; ++round) {
    for (Runner* runner : {&first, &challenger}) {
      runner->samples.push_back(contest.measure(runner->candidate));
    }
  }
  Standing& held = outcome.standings[0] = {median(first.samples)};
  Standing& tried = outcome.standings[challenger.candidate] = {median(challenger.samples)};
  if (held.seconds > kNoiseRatio * tried.seconds) {
    held.verdict = verdict_on(held.seconds, tried.seconds);
  } else {
    outcome.winner = 0;
    tried.verdict = "no faster when it was timed again";
  }
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace structjit::autotune
