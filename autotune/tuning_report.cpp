#include "autotune/tuning_report.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include <structjit/diagnostics.hpp>

#include "cache/document.hpp"
#include "cache/files.hpp"

namespace structjit {
namespace {

using cache::Json;

constexpr int kFormat = 1;
constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20;

bool is_fault(std::string_view verdict) {
  return std::ranges::any_of(std::array{"wrong", "faulted", "hung", "failed"},
                             [&](const char* word) { return verdict.starts_with(word); });
}

std::optional<double> speed_beside(double other_seconds, const TuneResult& result) {
  if (other_seconds == 0 || result.best_seconds == 0) return {};
  return other_seconds / result.best_seconds;
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json describe(const TunedProblem& problem) {
  const auto& [result, record] = problem;
  return {{"problem", Json::parse(result.problem)},
          {"state", name_of(result.state)},
          {"gain", or_null(gain_of(result))},
          {"share_of_limit", or_null(share_of_limit(result))},
          {"faults", result.faults},
          {"record", record ? Json::parse(to_json(*record)) : Json()}};
}

}  // namespace

TunedProblem tuned_problem(TuneResult::State state, const cache::Record& record) {
  TuneResult result{.problem = record.problem,
                    .state = state,
                    .config = record.config,
                    .first_seconds = record.attempts.empty() ? 0 : record.attempts.front().seconds,
                    .best_seconds = record.best_seconds(),
                    .copy_seconds = record.copy_seconds};
  for (const auto& [config, seconds, verdict] : record.attempts) {
    if (is_fault(verdict)) result.faults.push_back(concat(config, ": ", verdict));
  }
  return {result, record};
}

std::string_view name_of(TuneResult::State state) {
  constexpr std::array kNames{"tuned", "resumed", "partial", "not reached", "failed"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::optional<double> gain_of(const TuneResult& result) {
  return speed_beside(result.first_seconds, result);
}

std::optional<double> share_of_limit(const TuneResult& result) {
  return speed_beside(result.copy_seconds, result);
}

void write_report(const std::filesystem::path& path, const Target& device,
                  std::span<const TunedProblem> problems) {
  Json report{{"format", kFormat},
              {"library_version", version()},
              {"device_model", device.model},
              {"architecture", device.architecture},
              {"results", Json::array()}};
  for (const TunedProblem& problem : problems) report["results"].push_back(describe(problem));
  cache::update_user_file(path, kMaxReportBytes, [&](std::string_view earlier) {
    cache::within(concat(path.string(), " will not be written over as a report"), [&] {
      if (earlier.empty()) return;
      const Json document = cache::parse_document(earlier, kFormat);
      cache::list_at(document, "results");
      cache::text_at(document, "library_version");
      cache::text_at(document, "device_model");
    });
    return cache::to_text(report, 2) + "\n";
  });
}

}  // namespace structjit
