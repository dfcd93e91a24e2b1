#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <utility>

#include <structjit/diagnostics.hpp>

#include "core/environment.hpp"
#include "core/locks.hpp"
#include "core/text.hpp"

namespace structjit {
namespace {

using Callback = std::function<void(LogLevel, std::string_view)>;

/// In the order of LogLevel.
constexpr std::array kSpdlogLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                   spdlog::level::err, spdlog::level::off};

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return kSpdlogLevels.at(static_cast<std::size_t>(level));
}

class CallbackSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit CallbackSink(Callback callback) : callback_(std::move(callback)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const auto level = std::ranges::find(kSpdlogLevels, message.level) - kSpdlogLevels.begin();
    callback_(static_cast<LogLevel>(level), {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  Callback callback_;
};

/// The logger is not in spdlog's registry, so it cannot clash with the application's.
class Log {
 public:
  Log() : level_(log_level_from_environment()) {
    logger_.set_error_handler([](const std::string&) {});
    reconfigure();
  }

  void set_level(LogLevel level) {
    const GatedLock lock(mutex_);
    level_ = level;
    reconfigure();
  }

  void set_callback(Callback callback) {
    const GatedLock lock(mutex_);
    callback_ = std::move(callback);
    reconfigure();
  }

  void write(LogLevel level, std::string_view message) {
    const GatedLock lock(mutex_);
    logger_.log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
  }

 private:
  void reconfigure() {
    logger_.set_level(to_spdlog(level_.value_or(LogLevel::warning)));
    logger_.sinks().clear();
    if (callback_) {
      logger_.sinks().push_back(std::make_shared<CallbackSink>(callback_));
    } else {
      logger_.sinks().push_back(std::make_shared<spdlog::sinks::stderr_sink_st>());
    }
  }

  std::mutex mutex_;
  spdlog::logger logger_{"structjit"};
  std::optional<LogLevel> level_;
  Callback callback_;
};

constinit Lazy<Log> the_log;

}  // namespace

void log_message(LogLevel level, std::string_view message) { the_log.get().write(level, message); }
void set_log_level(LogLevel level) { the_log.get().set_level(level); }
void set_log_callback(Callback callback) { the_log.get().set_callback(std::move(callback)); }

std::string_view version() { return STRUCTJIT_VERSION; }

Stats stats() {
  return {counters.compiles,    counters.disk_hits,   counters.tunings,
          counters.record_hits, counters.bundle_hits, counters.fallbacks};
}

std::string to_string(Device device) {
  if (device == Device::cpu()) return "cpu";
  return concat(device.kind == DeviceKind::cpu ? "cpu:" : "cuda:", device.index);
}

}  // namespace structjit
