// Settings, counts and the log.

#include <bit>
#include <ranges>
#include <set>

#include <structjit/diagnostics.hpp>

#include "c_api/status.hpp"

using namespace structjit;
using namespace structjit::c_api;

namespace {

constexpr std::array<std::string_view, 3> kTuneModes{"off", "quick", "full"};

/// Calls `visit` with the member of this name.
template <class Visit>
void with_setting(Settings& all, std::string_view name, const Visit& visit) {
  std::vector<std::string_view> names;
  const auto offer = [&](std::string_view own, auto& member) {
    names.push_back(own);
    if (own == name) visit(member);
  };
  offer("cache_dir", all.cache_dir);
  offer("cache_max_bytes", all.cache_max_bytes);
  offer("jit", all.jit);
  offer("tune", all.tune);
  offer("deterministic", all.deterministic);
  offer("allow_code", all.allow_code);
  offer("num_threads", all.num_threads);
  offer("nvrtc_library", all.nvrtc_library);
  offer("bundles", all.bundles);
  offer("record_file", all.record_file);
  if (std::ranges::count(names, name) == 0)
    fail(ErrorCode::invalid_argument, "there is no setting \"", excerpt(name), "\"", "; there are ",
         join(names, ", "));
}

std::string_view text_of(const sj_arg& arg) {
  if (arg.kind != SJ_TEXT) fail(ErrorCode::invalid_type, arg.name, " must be text");
  return &given(static_cast<const char*>(arg.pointer), arg.name);
}

template <std::integral T>
void read(const sj_arg& arg, T& setting) {
  constexpr auto kMost = std::min<std::uint64_t>(std::numeric_limits<T>::max(), INT64_MAX);
  if (arg.kind != SJ_INTEGER) fail(ErrorCode::invalid_type, arg.name, " must be an integer");
  if (static_cast<std::uint64_t>(arg.integer) > kMost)
    fail(ErrorCode::invalid_argument, arg.name, " is ", arg.integer, ", but must be from 0 to ",
         kMost);
  setting = static_cast<T>(arg.integer);
}

void read(const sj_arg& arg, std::string& setting) { setting = text_of(arg); }

void read(const sj_arg& arg, TuneMode& setting) {
  const auto* found = std::ranges::find(kTuneModes, text_of(arg));
  if (found == kTuneModes.end()) {
    fail(ErrorCode::invalid_argument, arg.name, " is \"", excerpt(text_of(arg)),
         "\", but must be one of ", join(kTuneModes, ", "));
  }
  setting = static_cast<TuneMode>(found - kTuneModes.begin());
}

void read(const sj_arg& arg, std::vector<std::string>& setting) {
  setting.clear();
  for (const auto& path : std::views::split(text_of(arg), ':'))
    if (!path.empty()) setting.emplace_back(path.begin(), path.end());
}

template <class T>
sj_arg arg_for(const char* name, const T& setting) {
  thread_local std::string text;
  if constexpr (std::integral<T>) {
    return sj_integer_arg(name,
                          static_cast<std::int64_t>(std::min<std::uint64_t>(setting, INT64_MAX)));
  } else if constexpr (std::is_enum_v<T>) {
    text = kTuneModes.at(static_cast<std::size_t>(setting));
  } else if constexpr (std::is_same_v<T, std::string>) {
    text = setting;
  } else {
    text = join(setting, ":");
  }
  return sj_text_arg(name, text.c_str());
}

}  // namespace

Settings c_api::changed(Settings all, const sj_arg* changes, std::size_t count) {
  std::set<std::string_view> seen;
  for (const sj_arg& arg : given(changes, count, "changes")) {
    if (arg.kind == SJ_ABSENT) continue;
    const std::string_view name = &given(arg.name, "a setting's name");
    if (!seen.insert(name).second) fail(ErrorCode::invalid_argument, name, " is given twice");
    with_setting(all, name, [&](auto& setting) { read(arg, setting); });
  }
  return all;
}

sj_status sj_configure(const sj_arg* changes, size_t count) {
  return guarded([&] { set_settings(changed(settings(), changes, count)); });
}

sj_status sj_setting(const char* name, sj_arg* value) {
  return guarded([&] {
    Settings all = settings();
    with_setting(all, &given(name, "name"),
                 [&](const auto& setting) { given(value, "value") = arg_for(name, setting); });
  });
}

sj_status sj_stat(const char* name, uint64_t* count) {
  static constexpr std::array<std::string_view, 6> kNames{
      "compiles", "disk_hits", "tunings", "record_hits", "bundle_hits", "fallbacks"};
  return guarded([&] {
    const auto* found = std::ranges::find(kNames, &given(name, "name"));
    if (found == kNames.end())
      fail(ErrorCode::invalid_argument, "there is no count \"", excerpt(name), "\"", "; there are ",
           join(kNames, ", "));
    const auto counts = std::bit_cast<std::array<std::uint64_t, kNames.size()>>(stats());
    given(count, "count") = counts.at(static_cast<std::size_t>(found - kNames.begin()));
  });
}

sj_status sj_set_log_level(int32_t level) {
  return guarded([&] {
    if (level < SJ_LOG_DEBUG || level > SJ_LOG_OFF)
      fail(ErrorCode::invalid_argument, "level is ", level, ", which is no sj_log_level");
    set_log_level(static_cast<LogLevel>(level));
  });
}

sj_status sj_set_log_callback(sj_log_fn callback, void* context) {
  return guarded([&] {
    if (callback == nullptr) {
      set_log_callback(nullptr);
      return;
    }
    set_log_callback([=](LogLevel level, std::string_view message) {
      callback(context, static_cast<std::int32_t>(level), std::string(message).c_str());
    });
  });
}
