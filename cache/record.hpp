#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"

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

  // A bundle's builder has no device, and asks the policy what it would offer to this one.
  std::string architecture{};
  int multiprocessors = 0;

  double copy_seconds = 0;  ///< A plain copy that moves as many bytes, or 0 if none was timed.
  bool cold_cache = false;  ///< The device's cache was emptied before each timing.

  [[nodiscard]] double best_seconds() const;
};

/// One line.
std::string to_json(const Record& record);

/// Empty if `json` is not a record in a format that this version knows.
std::optional<Record> record_from_json(std::string_view json);

/// The same for an Entry, which may be missing.
std::optional<Record> record_in(const std::optional<Entry>& entry);

/// The file that carries records between machines. Parsing throws an Error that names a bad one.
std::string to_records_file(std::span<const Record> records);
std::vector<Record> parse_records_file(std::string_view text);

}  // namespace structjit::cache
