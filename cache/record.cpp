#include "cache/record.hpp"

#include <nlohmann/json.hpp>

namespace structjit::cache {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

}  // namespace

std::string to_json(const Record& record) {
  Json attempts = Json::array();
  for (const Attempt& attempt : record.attempts) {
    attempts.push_back(
        {{"config", attempt.config}, {"seconds", attempt.seconds}, {"verdict", attempt.verdict}});
  }
  const Json json{{"format", kFormat},
                  {"device_model", record.device_model},
                  {"problem", Json::parse(record.problem)},
                  {"config", record.config},
                  {"exhaustive", record.exhaustive},
                  {"attempts", attempts}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<Record> record_from_json(std::string_view json) {
  try {
    const Json fields = Json::parse(json);
    if (fields.at("format") != kFormat) return {};
    Record record{fields.at("device_model"), fields.at("problem").dump(), fields.at("config"),
                  fields.at("exhaustive")};
    for (const Json& attempt : fields.at("attempts")) {
      record.attempts.push_back(
          {attempt.at("config"), attempt.at("seconds"), attempt.at("verdict")});
    }
    return record;
  } catch (const Json::exception&) {
    return {};
  }
}

}  // namespace structjit::cache
