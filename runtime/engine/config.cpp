#include "runtime/engine/config.hpp"

#include <charconv>

#include "core/text.hpp"

namespace structjit {

int Config::operator[](std::string_view name) const {
  const auto parameter = parameters.find(name);
  if (parameter == parameters.end()) {
    fail(ErrorCode::invalid_argument, "the configuration \"", to_string(*this), "\" has no ", name);
  }
  return parameter->second;
}

std::string to_string(const Config& config) {
  std::string text = config.kernel;
  for (const auto& [name, value] : config.parameters) text += concat(" ", name, "=", value);
  return text;
}

Config config_from_string(std::string_view text) {
  std::string_view rest = text;
  const auto take_word = [&] {
    const std::string_view word = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    return word;
  };
  Config config{std::string(take_word())};
  while (!rest.empty()) {
    const std::string_view word = take_word();
    const std::size_t equals = word.find('=');
    int value = 0;
    const auto [end, error] = std::from_chars(word.begin() + (equals + 1), word.end(), value);
    if (equals == std::string_view::npos || error != std::errc{} || end != word.end()) {
      fail(ErrorCode::invalid_argument, "the configuration \"", text, "\" has \"", word,
           "\" where NAME=NUMBER is needed");
    }
    config.parameters.emplace(word.substr(0, equals), value);
  }
  return config;
}

}  // namespace structjit
