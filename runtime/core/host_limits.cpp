#include "runtime/core/host_limits.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "runtime/core/arithmetic.hpp"

namespace structjit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCgroupRoot = "/sys/fs/cgroup";

/// The numbers that a file starts with. A limit of "max" gives none.
std::vector<std::int64_t> read_numbers(const fs::path& path) {
  std::vector<std::int64_t> numbers;
  std::ifstream file(path);
  for (std::int64_t number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

std::string rest_of_line(const fs::path& path, std::string_view prefix) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return "";
}

fs::path own_cgroup() { return rest_of_line("/proc/self/cgroup", "0::/"); }

std::vector<fs::path> folders_down_to(const fs::path& root, const fs::path& group) {
  std::vector<fs::path> folders{root};
  for (const fs::path& part : group) folders.push_back(folders.back() / part);
  return folders;
}

}  // namespace

std::optional<int> cgroup_core_limit(const fs::path& root, const fs::path& group) {
  std::optional<int> limit;
  const auto apply = [&](const std::vector<std::int64_t>& quota_and_period) {
    if (quota_and_period.size() != 2 || std::ranges::min(quota_and_period) <= 0) return;
    const auto cores = static_cast<int>(ceil_div(quota_and_period[0], quota_and_period[1]));
    limit = std::min(limit.value_or(cores), cores);
  };
  for (const fs::path& folder : folders_down_to(root, group)) {
    apply(read_numbers(folder / "cpu.max"));
  }
  std::vector<std::int64_t> version_1 = read_numbers(root / "cpu/cpu.cfs_quota_us");
  for (const auto period : read_numbers(root / "cpu/cpu.cfs_period_us")) {
    version_1.push_back(period);
  }
  apply(version_1);
  return limit;
}

int usable_cores() {
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                        ? CPU_COUNT(&mask)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cores, cgroup_core_limit(kCgroupRoot, own_cgroup()).value_or(cores)));
}

std::size_t available_host_memory() {
  const std::string kibibytes = rest_of_line("/proc/meminfo", "MemAvailable:");
  std::int64_t available = std::strtoll(kibibytes.c_str(), nullptr, 10) * 1024;
  const auto apply = [&](const fs::path& limit_file, const fs::path& usage_file) {
    const auto limit = read_numbers(limit_file);
    const auto usage = read_numbers(usage_file);
    if (!limit.empty() && !usage.empty()) available = std::min(available, limit[0] - usage[0]);
  };
  for (const fs::path& folder : folders_down_to(kCgroupRoot, own_cgroup())) {
    apply(folder / "memory.max", folder / "memory.current");
  }
  const fs::path version_1 = fs::path(kCgroupRoot) / "memory";
  apply(version_1 / "memory.limit_in_bytes", version_1 / "memory.usage_in_bytes");
  return static_cast<std::size_t>(std::max<std::int64_t>(available, 0));
}

}  // namespace structjit
