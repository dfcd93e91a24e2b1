#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace structjit::cache {

/// How one candidate fared in a search.
struct Attempt {
  std::string config;
  double seconds = 0;     ///< The median, or 0 if it was not timed.
  std::string verdict{};  ///< Why it lost. Empty for the winner.
};

/// The result of tuning one Problem on one model of device.
struct Record {
  std::string device_model;
  std::string problem;  ///< The JSON of the Problem that was timed.
  std::string config;   ///< The winner.
  bool exhaustive = false;
  std::vector<Attempt> attempts{};
};

/// One line.
std::string to_json(const Record& record);

/// Empty if `json` is not a record in a format that this version knows.
std::optional<Record> record_from_json(std::string_view json);

}  // namespace structjit::cache
