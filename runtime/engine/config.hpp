#pragma once

#include <map>
#include <string>
#include <string_view>

namespace structjit {

/// One way to serve a Problem: a kind of kernel, and its tunable numbers.
struct Config {
  std::string kernel;
  std::map<std::string, int, std::less<>> parameters{};

  /// Throws an Error if there is no such parameter.
  [[nodiscard]] int operator[](std::string_view name) const;

  friend bool operator==(const Config&, const Config&) = default;
};

/// "walk chunks=2 span=4". Tuning records store this form.
std::string to_string(const Config& config);
Config config_from_string(std::string_view text);

}  // namespace structjit
