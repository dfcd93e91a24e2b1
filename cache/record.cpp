#include "cache/record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cache/document.hpp"

namespace structjit::cache {
namespace {

constexpr int kFormat = 1;

Record parse_record(std::string_view json) {
  const Json fields = parse_document(json, kFormat);
  Record record{text_at(fields, "device_model"), to_text(object_at(fields, "problem")),
                text_at(fields, "config"), flag_at(fields, "exhaustive")};
  for (const Json& attempt : list_at(fields, "attempts")) {
    record.attempts.push_back(
        {text_at(attempt, "config"), seconds_at(attempt, "seconds"), text_at(attempt, "verdict")});
  }
  if (fields.contains("architecture")) {
    record.architecture = text_at(fields, "architecture");
    record.multiprocessors = count_at(fields, "multiprocessors");
  }
  if (fields.contains("copy_seconds")) {
    record.copy_seconds = seconds_at(fields, "copy_seconds");
    record.cold_cache = flag_at(fields, "cold_cache");
  }
  return record;
}

}  // namespace

double Record::best_seconds() const {
  const auto winner = std::ranges::find(attempts, config, &Attempt::config);
  return winner == attempts.end() ? 0 : winner->seconds;
}

std::string to_json(const Record& record) {
  Json attempts = Json::array();
  for (const Attempt& attempt : record.attempts) {
    attempts.push_back(
        {{"config", attempt.config}, {"seconds", attempt.seconds}, {"verdict", attempt.verdict}});
  }
  Json json{{"format", kFormat},
            {"device_model", record.device_model},
            {"problem", Json::parse(record.problem)},
            {"config", record.config},
            {"exhaustive", record.exhaustive},
            {"attempts", attempts}};
  if (!record.architecture.empty()) {
    json["architecture"] = record.architecture;
    json["multiprocessors"] = record.multiprocessors;
  }
  if (record.copy_seconds > 0) {
    json["copy_seconds"] = record.copy_seconds;
    json["cold_cache"] = record.cold_cache;
  }
  return to_text(json);
}

std::optional<Record> record_from_json(std::string_view json) {
  try {
    return parse_record(json);
  } catch (const Error&) {
    return {};
  }
}

std::optional<Record> record_in(const std::optional<Entry>& entry) {
  return entry ? record_from_json(entry->metadata) : std::nullopt;
}

std::string to_records_file(std::span<const Record> records) {
  std::vector<std::string> lines(records.size());
  std::ranges::transform(records, lines.begin(), [](const Record& own) { return to_json(own); });
  return list_document(kFormat, "records", lines);
}

std::vector<Record> parse_records_file(std::string_view text) {
  const Json document = parse_document(text, kFormat);
  if (document.contains("problems"))
    fail(ErrorCode::invalid_argument, "it is a workload, but tuning records are needed");
  std::vector<Record> records;
  for (const Json& record : list_at(document, "records")) {
    records.push_back(within(concat("record ", records.size() + 1),
                             [&] { return parse_record(to_text(record)); }));
  }
  // The file is written again from its records, which would drop anything else.
  check_names(document, {"format", "records"});
  return records;
}

}  // namespace structjit::cache
