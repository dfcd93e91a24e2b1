#include "runtime/engine/search.hpp"
#include "tests/support/testing.hpp"

using namespace structjit::autotune;
using namespace std::chrono_literals;

namespace {

/// A negative time stands for a wrong result.
struct Field {
  std::vector<double> seconds;
  std::vector<int> timings = std::vector<int>(seconds.size());

  Outcome run(std::chrono::seconds budget = 60s) {
    const auto check = [&](std::size_t i) { return seconds[i] < 0 ? "wrong" : ""; };
    const auto measure = [&](std::size_t i) {
      // Every candidate is disturbed once.
      return seconds[i] * (++timings[i] == 3 ? 10 : 1);
    };
    return search({seconds.size(), check, measure}, std::chrono::steady_clock::now() + budget);
  }
};

}  // namespace

TEST_CASE("search: the fastest right candidate wins, and clear losers go early") {
  Field field{{1.1, -1, 1.0, 5.0}};
  const Outcome outcome = field.run();
  CHECK(outcome.winner == 2);
  CHECK(outcome.standings[0].verdict == "slower by 10%");
  CHECK(outcome.standings[1].verdict == "wrong");
  CHECK(outcome.standings[2].seconds == 1.0);
  CHECK(field.timings[1] == 0);
  CHECK(field.timings[3] < field.timings[0]);
}

TEST_CASE("search: a tie goes to the earlier candidate") {
  CHECK(Field{{1.003, 1.0}}.run().winner == 0);
}

TEST_CASE("search: past the deadline it stops at the first right candidate") {
  const Outcome outcome = Field{{-1, 2.0, 1.0}}.run(-1s);
  CHECK(outcome.winner == 1);
  CHECK(outcome.standings[2].verdict.starts_with("not tried"));
  CHECK_FALSE(Field{{-1, -1}}.run().winner.has_value());
}

TEST_CASE("search: a winner must beat the first candidate a second time") {
  std::vector<double> seconds{2, 1};
  const Contest contest{2, [](std::size_t) { return ""; },
                        [&](std::size_t i) { return seconds[i]; }};
  Outcome outcome = search(contest, Deadline::max());
  seconds = {3, 2};
  confirm(contest, outcome);
  CHECK(outcome.winner == 1);
  CHECK(outcome.standings[0].verdict == "slower by 50%");

  seconds = {2, 2};
  confirm(contest, outcome);
  CHECK(outcome.winner == 0);
  CHECK(outcome.standings[0].verdict.empty());
  CHECK(outcome.standings[1].verdict == "no faster when it was timed again");
}
