#include "autotune/report/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <structjit/diagnostics.hpp>

#include "autotune/report/html.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/registry.hpp"

namespace structjit::report {
namespace {

using State = TuneResult::State;

constexpr std::string_view kTitle = "structjit tune";
constexpr std::size_t kMostCharted = 12;

// Places in the palette.
constexpr std::size_t kBlue = 0;
constexpr std::size_t kGreen = 2;
constexpr std::size_t kGrey = 6;

std::string percent(double share) { return concat(std::lround(100 * share), "%"); }
std::string gain_text(double gain) { return concat(rounded(100 * (gain - 1)), "%"); }
std::string time_or_dash(double seconds) { return seconds == 0 ? "-" : time_text(seconds); }

bool is_finished(State state) { return state == State::tuned || state == State::resumed; }

struct Ranked {
  const TunedProblem* problem;
  std::uint64_t calls;
  double share;           ///< Of the memory traffic.
  std::size_t place = 0;  ///< From 1. It is the problem's name in the charts.

  [[nodiscard]] const TuneResult& result() const { return problem->result; }
  [[nodiscard]] std::string name() const {
    return concat(place, ". ", problem_from_json(result().problem, operations()).operation->name());
  }
};

/// The most traffic first.
std::vector<Ranked> by_traffic(const Workload& workload, std::span<const TunedProblem> problems) {
  const std::vector<double> shares = shares_of_time(workload);
  std::vector<Ranked> ranked;
  ranked.reserve(problems.size());
  for (std::size_t i = 0; i < problems.size(); ++i)
    ranked.push_back({&problems[i], workload.calls[i], shares[i]});
  std::ranges::sort(ranked, {},
                    [](const Ranked& own) { return std::pair(-own.share, own.problem); });
  for (std::size_t place = 0; Ranked & own : ranked) own.place = ++place;
  return ranked;
}

std::vector<Ranked> first_reached(std::vector<Ranked> ranked, std::size_t most) {
  std::erase_if(ranked, [](const Ranked& own) { return own.result().state == State::not_reached; });
  ranked.resize(std::min(ranked.size(), most));
  return ranked;
}

Table table_of(std::span<const Ranked> ranked) {
  Table table{
      "Problems",
      {{"calls", "of traffic", "first choice", "best", "gain", "of limit", "state", "problem"}}};
  for (const Ranked& own : ranked) {
    const TuneResult& result = own.result();
    const std::optional<double> gain = gain_of(result);
    const std::optional<double> of_limit = share_of_limit(result);
    table.lines.push_back({own.calls > 0 ? concat(own.calls) : "-", percent(own.share),
                           time_or_dash(result.first_seconds), time_or_dash(result.best_seconds),
                           gain ? gain_text(*gain) : "-", of_limit ? percent(*of_limit) : "-",
                           std::string(name_of(result.state)), problem_text(result)});
  }
  return table;
}

Table with_places_and_winners(std::span<const Ranked> ranked) {
  Table table = table_of(ranked);
  for (std::size_t i = 0; auto& line : table.lines) {
    line.insert(line.begin(), i == 0 ? "#" : concat(i));
    line.push_back(i == 0 ? "winner" : ranked[i - 1].result().config);
    ++i;
  }
  return table;
}

std::string overview_charts(std::span<const Ranked> all, std::span<const Ranked> reached) {
  std::vector<Bar> traffic;
  for (const Ranked& own : all.first(std::min(all.size(), kMostCharted))) {
    const State state = own.result().state;
    traffic.push_back({concat(own.name(), ", ", name_of(state)), is_finished(state) ? kBlue : kGrey,
                       own.share, percent(own.share)});
  }
  std::vector<Bar> gains;
  std::vector<Bar> limits;
  for (const Ranked& own : reached) {
    if (const auto gain = gain_of(own.result()))
      gains.push_back({own.name(), kGreen, std::max(*gain - 1, 0.0), gain_text(*gain)});
    if (const auto share = share_of_limit(own.result()))
      limits.push_back({own.name(), kBlue, *share, percent(*share)});
  }
  return bar_chart("Share of the memory traffic", traffic) +
         bar_chart("Gain over the first choice", gains) + bar_chart("Share of the limit", limits);
}

std::string candidate_chart(const Ranked& own) {
  if (!own.problem->record) return {};
  std::vector<Bar> bars;
  for (bool is_first = true;
       const auto& [config, seconds, verdict] : own.problem->record->attempts) {
    const std::size_t colour = config == own.result().config ? kGreen : is_first ? kBlue : kGrey;
    if (seconds > 0) bars.push_back({config, colour, seconds, time_text(seconds)});
    is_first = false;
  }
  std::ranges::sort(bars, {}, &Bar::length);
  return bar_chart(concat(own.place, ". ", breakable(problem_text(own.result()))), bars);
}

std::string fault_section(std::span<const Ranked> ranked) {
  Table table{"Faults", {{"problem", "fault"}}};
  for (const Ranked& own : ranked) {
    for (const std::string& fault : own.result().faults) table.lines.push_back({own.name(), fault});
  }
  return table.lines.size() > 1 ? table_section(table) : "";
}

}  // namespace

std::string problem_text(const TuneResult& result) {
  return to_minimal_json(problem_from_json(result.problem, operations()));
}

Table largest_problems(const Workload& workload, std::span<const TunedProblem> problems,
                       std::size_t most) {
  return table_of(first_reached(by_traffic(workload, problems), most));
}

std::string tuning_summary(const Workload& workload, std::span<const TunedProblem> problems) {
  std::map<State, std::size_t> counts;
  double finished = 0;
  for (const Ranked& own : by_traffic(workload, problems)) {
    ++counts[own.result().state];
    if (is_finished(own.result().state)) finished += own.share;
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [state, count] : counts) parts.push_back(concat(count, " ", name_of(state)));
  return concat(counted(problems.size(), "problem"), parts.empty() ? "" : ": ", join(parts, ", "),
                ". Those that are finished have ", percent(finished), " of the memory traffic");
}

std::string to_tuning_page(std::string_view device_model, const Workload& workload,
                           std::span<const TunedProblem> problems) {
  const std::vector<Ranked> all = by_traffic(workload, problems);
  const std::vector<Ranked> reached = first_reached(all, kMostCharted);
  std::string candidates;
  for (const Ranked& own : reached) candidates += candidate_chart(own);

  std::string body = concat("<p>", escaped(device_model), ", with version ", version(),
                            ".</p>\n<p>", tuning_summary(workload, problems), ".</p>\n");
  body += chart_section("The largest problems",
                        "A problem's traffic is its calls times the bytes that one moves. The "
                        "limit is the speed of a plain copy of as many bytes.",
                        overview_charts(all, reached));
  body += chart_section(
      "Their candidates",
      "The time of one call. The winner is green, and the first choice is blue if it lost.",
      candidates);
  return whole_page(kTitle,
                    body + fault_section(all) + table_section(with_places_and_winners(all)));
}

bool is_tuning_page(std::string_view file) { return is_page(kTitle, file); }

}  // namespace structjit::report
