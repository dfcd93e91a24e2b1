#include "core/environment.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <ranges>
#include <utility>

#include "core/text.hpp"

namespace structjit {
namespace {

template <class T>
using Spellings = std::initializer_list<std::pair<std::string_view, T>>;

template <class T>
std::optional<T> read_choice(const char* name, Spellings<T> spellings) {
  const std::string given = environment_variable(name);
  if (given.empty()) return std::nullopt;
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == b; };
  std::vector<std::string_view> known;
  for (const auto& [spelling, value] : spellings) {
    if (std::ranges::equal(given, spelling, same_letter)) return value;
    known.push_back(spelling);
  }
  fail(ErrorCode::invalid_argument, name, " is \"", given, "\", but must be one of ",
       join(known, ", "));
}

std::optional<bool> read_switch(const char* name) {
  return read_choice<bool>(
      name,
      {{"on", true}, {"off", false}, {"1", true}, {"0", false}, {"true", true}, {"false", false}});
}

template <class T>
std::optional<T> read_count(const char* name) {
  const std::string given = environment_variable(name);
  if (given.empty()) return std::nullopt;
  T value{};
  const char* end = given.data() + given.size();
  const auto [stop, error] = std::from_chars(given.data(), end, value);
  if (error != std::errc{} || stop != end || std::cmp_less(value, 0)) {
    fail(ErrorCode::invalid_argument, name, " is \"", given,
         "\", but must be a whole number from 0 to ", std::numeric_limits<T>::max());
  }
  return value;
}

std::vector<std::string> read_paths(const char* name) {
  const std::string given = environment_variable(name);
  std::vector<std::string> paths;
  for (const auto& path : std::views::split(given, ':')) {
    if (!path.empty()) paths.emplace_back(path.begin(), path.end());
  }
  return paths;
}

}  // namespace

std::string environment_variable(const char* name) {
  // These variables choose code to load, so a set-user-ID program must not see them.
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

std::string cache_dir_from_environment() {
  if (std::string own = environment_variable("STRUCTJIT_CACHE_DIR"); !own.empty()) return own;
  // The XDG specification says to ignore a relative path.
  const std::string xdg = environment_variable("XDG_CACHE_HOME");
  if (xdg.starts_with('/')) return xdg + "/structjit";
  const std::string home = environment_variable("HOME");
  return home.empty() ? "" : home + "/.cache/structjit";
}

Settings settings_from_environment() {
  Settings result;
  const auto assign = [](auto& setting, const auto& value) { setting = value.value_or(setting); };
  result.cache_dir = cache_dir_from_environment();
  result.nvrtc_library = environment_variable("STRUCTJIT_NVRTC");
  result.bundles = read_paths("STRUCTJIT_BUNDLES");
  result.record_file = environment_variable("STRUCTJIT_RECORD");
  assign(result.cache_max_bytes, read_count<std::uint64_t>("STRUCTJIT_CACHE_MAX_BYTES"));
  assign(result.num_threads, read_count<int>("STRUCTJIT_NUM_THREADS"));
  assign(result.jit, read_switch("STRUCTJIT_JIT"));
  assign(result.allow_code, read_switch("STRUCTJIT_ALLOW_CODE"));
  assign(result.deterministic, read_switch("STRUCTJIT_DETERMINISTIC"));
  assign(result.tune, read_choice<TuneMode>("STRUCTJIT_TUNE", {{"off", TuneMode::off},
                                                               {"quick", TuneMode::quick},
                                                               {"full", TuneMode::full}}));
  return result;
}

std::optional<LogLevel> log_level_from_environment() {
  return read_choice<LogLevel>("STRUCTJIT_LOG", {{"debug", LogLevel::debug},
                                                 {"info", LogLevel::info},
                                                 {"warning", LogLevel::warning},
                                                 {"warn", LogLevel::warning},
                                                 {"error", LogLevel::error},
                                                 {"off", LogLevel::off}});
}

}  // namespace structjit
