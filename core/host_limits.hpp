#pragma once

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

namespace structjit {

/// The cores that the process may use and its cgroup's quota allows.
int usable_cores();

/// The bytes that this process can still take without swapping or meeting its cgroup's limit.
std::size_t available_host_memory();

/// Lets a thread run on all the process's cores while it lives, so that the threads and processes
/// that it starts can too. OpenMP may have bound it to one.
class UnboundScope {
 public:
  /// 0 is the calling thread.
  explicit UnboundScope(pid_t thread = 0);
  ~UnboundScope();
  UnboundScope(const UnboundScope&) = delete;
  UnboundScope& operator=(const UnboundScope&) = delete;

 private:
  pid_t thread_;
  std::optional<cpu_set_t> bound_to_;
};

/// A process's control groups, of version 1 or 2. Each limit is the tightest up to the root.
struct Cgroups {
  std::filesystem::path root = "/sys/fs/cgroup";
  std::filesystem::path membership = "/proc/self/cgroup";

  [[nodiscard]] std::optional<int> core_limit() const;
  /// The page cache counts as free, since the kernel reclaims it first.
  [[nodiscard]] std::optional<std::int64_t> free_memory() const;
};

/// Calls `task` for each number below `count`, lowest first, on all the cores. If one throws, no
/// more are started, and the exception is passed on.
void run_on_all_cores(std::size_t count, const std::function<void(std::size_t)>& task);

}  // namespace structjit
