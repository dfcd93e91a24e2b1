#include "runtime/engine/recording.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <latch>
#include <list>
#include <map>
#include <thread>
#include <utility>

#include <structjit/deploy.hpp>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/locks.hpp"
#include "core/log.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit {
namespace {

namespace fs = std::filesystem;

/// A service is usually ended by a signal, and then loses the calls of this long.
constexpr std::chrono::seconds kWritePeriod{5};

/// Calls that are not in the file yet.
struct Tally {
  explicit Tally(Problem counted) : problem(std::move(counted)) {}

  Problem problem;
  std::atomic<std::uint64_t> calls{0};
};

struct RecordFile {
  std::list<Tally> tallies;
  bool has_warned = false;
};

// The mutex guards all but the counts.
constinit std::mutex mutex;
constinit Lazy<std::map<fs::path, RecordFile>> files;
constinit bool is_exiting = false;

constinit std::atomic<bool> has_writer{false};
thread_local bool is_uncounted = false;

template <class Edit>
void edit_workload(const fs::path& path, const Edit& edit) {
  cache::update_user_file(path, kMaxWorkloadBytes, [&](std::string_view text) {
    std::string edited = cache::within(path.string(), [&] { return edit(text); });
    return edited == text ? std::nullopt : std::optional(std::move(edited));
  });
}

void write(const fs::path& path, RecordFile& file) {
  Workload more;
  std::vector<Tally*> written;
  for (Tally& tally : file.tallies) {
    if (const std::uint64_t calls = tally.calls.load(std::memory_order_relaxed); calls > 0) {
      more.problems.push_back(tally.problem);
      more.calls.push_back(calls);
      written.push_back(&tally);
    }
  }
  // A file that has been taken away is not made again just for its counts.
  if (std::error_code absent; written.empty() || !fs::exists(path, absent)) return;
  try {
    edit_workload(path, [&](std::string_view text) { return with_calls(text, more); });
    for (std::size_t i = 0; i < written.size(); ++i) written[i]->calls -= more.calls[i];
  } catch (const std::exception& error) {
    if (!std::exchange(file.has_warned, true))
      log(LogLevel::warning, "could not record the number of calls: ", error.what());
  }
}

/// No write starts after this one, so the end of the process cuts none short.
void write_at_exit() {
  const GatedLock lock(mutex);
  is_exiting = true;
  for (auto& [path, file] : files.get()) write(path, file);
}

/// The parent writes the calls so far, and its thread is not in the child.
void forget_in_child() {
  has_writer = false;
  if (!files.exists()) return;
  for (auto& [path, file] : files.get()) {
    for (Tally& tally : file.tallies) tally.calls = 0;
  }
}

[[gnu::constructor]] void register_fork_handler() {
  pthread_atfork(nullptr, nullptr, forget_in_child);
}

[[gnu::cold]] void start_writer() {
  if (has_writer.exchange(true)) return;
  // A thread allocates as it starts, and not every allocator guards its locks against a fork.
  const ForkGate gate;
  std::latch started(1);
  // The thread inherits this mask, and so takes no signal that the program is waiting for.
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  try {
    std::thread([&started] {
      started.count_down();
      for (;;) {
        std::this_thread::sleep_for(kWritePeriod);
        flush_recording();
      }
    }).detach();
    started.wait();
  } catch (const std::system_error& error) {
    log(LogLevel::warning, "the number of calls will be recorded only at exit: ", error.what());
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
}

class CountingPlan final : public Plan {
 public:
  CountingPlan(std::unique_ptr<const Plan> plan, Tally& tally)
      : plan_(std::move(plan)), tally_(tally) {
    for (const KernelInstance& kernel : plan_->kernels()) add(kernel);
  }

  void issue(const void* operands, Launcher& launcher) const override {
    if (!launcher.is_rehearsal() && !is_uncounted) {
      tally_.calls.fetch_add(1, std::memory_order_relaxed);
      if (!has_writer.load(std::memory_order_relaxed)) start_writer();
    }
    plan_->issue(operands, launcher);
  }

 private:
  std::unique_ptr<const Plan> plan_;
  Tally& tally_;
};

}  // namespace

void record_problem(const fs::path& path, const Problem& problem) {
  cache::within("could not record a problem", [&] {
    edit_workload(path, [&](std::string_view text) { return with_problem(text, problem); });
  });
}

std::unique_ptr<const Plan> counting(std::unique_ptr<const Plan> plan, const fs::path& path,
                                     const Problem& problem) {
  const GatedLock lock(mutex);
  if (files.get().empty()) std::atexit(write_at_exit);
  return std::make_unique<CountingPlan>(std::move(plan),
                                        files.get()[path].tallies.emplace_back(problem));
}

void flush_recording() {
  const GatedLock lock(mutex);
  if (is_exiting) return;
  for (auto& [path, file] : files.get()) write(path, file);
}

UncountedScope::UncountedScope() : was_uncounted_(std::exchange(is_uncounted, true)) {}
UncountedScope::~UncountedScope() { is_uncounted = was_uncounted_; }

}  // namespace structjit
