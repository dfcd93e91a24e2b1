#include "runtime/engine/session.hpp"

#include <list>

#include "core/environment.hpp"
#include "core/locks.hpp"
#include "core/text.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit {
namespace {

constinit std::atomic<Session*> the_default_session{nullptr};
constinit std::atomic<int> the_default_num_threads{0};
constinit std::mutex defaults_mutex;

std::string absolute(const std::string& path) {
  std::error_code error;
  const std::string result = std::filesystem::absolute(path, error);
  return error ? path : result;
}

void make_default(const Settings& settings) {
  Session& session = session_for(settings);
  the_default_num_threads = settings.num_threads;
  the_default_session = &session;
}

}  // namespace

Session::Session(Settings settings, Forced forced)
    : settings_(std::move(settings)),
      forced_(std::move(forced)),
      record_file_(absolute(settings_.record_file)),
      store_(settings_.cache_dir, settings_.cache_max_bytes),
      kernels_(settings_, store_) {
  for (const std::string& folder : settings_.bundles) bundle_folders_.push_back(absolute(folder));
}

const Bundles& Session::bundles() {
  return bundles_.get([this] { return Bundles(bundle_folders_); });
}

void Session::record(const Problem& problem) const {
  if (!record_file_.empty()) record_problem(record_file_, problem);
}

Session& session_for(Settings settings, const Forced& forced) {
  if (settings.num_threads < 0) {
    fail(ErrorCode::invalid_argument, "num_threads is ", settings.num_threads,
         ", but must be 0 or more");
  }
  settings.num_threads = 0;

  static constinit std::mutex mutex;
  static constinit Lazy<std::list<Session>> sessions;
  const GatedLock lock(mutex);
  for (Session& session : sessions.get()) {
    if (session.settings() == settings && session.forced() == forced) return session;
  }
  return sessions.get().emplace_back(std::move(settings), forced);
}

Session& default_session() {
  if (the_default_session.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    const GatedLock lock(defaults_mutex);
    if (the_default_session == nullptr) make_default(settings_from_environment());
  }
  return *the_default_session.load(std::memory_order_acquire);
}

int default_num_threads() {
  default_session();
  return the_default_num_threads.load(std::memory_order_relaxed);
}

Settings settings() {
  Settings result = default_session().settings();
  result.num_threads = default_num_threads();
  return result;
}

void set_settings(const Settings& settings) {
  const GatedLock lock(defaults_mutex);
  make_default(settings);
}

}  // namespace structjit
