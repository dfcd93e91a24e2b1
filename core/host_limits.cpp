#include "core/host_limits.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/environment.hpp"
#include "core/locks.hpp"
#include "core/text.hpp"

namespace structjit {
namespace {

namespace fs = std::filesystem;

/// The numbers that a file starts with. A limit of "max" gives none.
std::vector<std::int64_t> read_numbers(const fs::path& path) {
  std::vector<std::int64_t> numbers;
  std::ifstream file(path);
  for (std::int64_t number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

/// From a file with a name and a number on each line. 0 if the name is not there.
std::int64_t number_named(const fs::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(concat(name, " "))) return std::strtoll(&line[name.size()], nullptr, 10);
  }
  return 0;
}

/// The folders from a hierarchy's root down to the process's group. Version 1 has a hierarchy for
/// each `controller`, and version 2 one that names none.
std::vector<fs::path> folders_of(const Cgroups& cgroups, std::string_view controller) {
  std::vector<fs::path> folders{cgroups.root / controller};
  std::ifstream file(cgroups.membership);
  for (std::string id, names, group; std::getline(file, id, ':') &&
                                     std::getline(file, names, ':') && std::getline(file, group);) {
    if (concat(",", names, ",").find(concat(",", controller, ",")) == std::string::npos) continue;
    for (const fs::path& part : fs::path(group).relative_path())
      folders.push_back(folders.back() / part);
  }
  return folders;
}

std::vector<std::string> loaded_openmp_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
        const std::string name = fs::path(library->dlpi_name).filename();
        if (name.starts_with("libgomp") || name.starts_with("libomp") ||
            name.starts_with("libiomp"))
          static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

/// An OpenMP runtime that is told to bind threads binds the main one as soon as it is loaded. Its
/// places are then the only record of the cores that the process was given.
void add_openmp_places(cpu_set_t& cores) {
  constexpr std::array kVariables{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                  "KMP_AFFINITY"};
  if (std::ranges::all_of(kVariables, &std::string::empty, environment_variable)) return;
  const ForkGate gate;
  for (const std::string& path : loaded_openmp_libraries()) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    const auto places = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
    const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
    const auto list =
        reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
    for (int place = 0; places && size && list && place < places(); ++place) {
      std::vector<int> members(static_cast<std::size_t>(size(place)));
      list(place, members.data());
      for (const int core : members) CPU_SET(core, &cores);
    }
    dlclose(library);
  }
}

std::optional<cpu_set_t> affinity_of(pid_t thread) {
  cpu_set_t cores;
  return sched_getaffinity(thread, sizeof(cores), &cores) == 0 ? std::optional(cores)
                                                               : std::nullopt;
}

/// Empty on a machine with more cores than the set can hold.
std::optional<cpu_set_t> cores_of_process() {
  std::optional<cpu_set_t> cores = affinity_of(getpid());
  const std::optional<cpu_set_t> own = affinity_of(0);
  if (!cores || !own) return {};
  CPU_OR(&*cores, &*cores, &*own);
  add_openmp_places(*cores);
  return cores;
}

}  // namespace

UnboundScope::UnboundScope(pid_t thread) : thread_(thread) {
  const std::optional<cpu_set_t> all = cores_of_process();
  const std::optional<cpu_set_t> own = affinity_of(thread);
  if (all && own && !CPU_EQUAL(&*all, &*own) && sched_setaffinity(thread, sizeof(*all), &*all) == 0)
    bound_to_ = own;
}

UnboundScope::~UnboundScope() {
  if (bound_to_) sched_setaffinity(thread_, sizeof(*bound_to_), &*bound_to_);
}

std::optional<int> Cgroups::core_limit() const {
  std::optional<int> limit;
  const auto apply = [&](const std::vector<std::int64_t>& quota_and_period) {
    if (quota_and_period.size() != 2 || std::ranges::min(quota_and_period) <= 0) return;
    const auto cores = static_cast<int>(ceil_div(quota_and_period[0], quota_and_period[1]));
    limit = std::min(limit.value_or(cores), cores);
  };
  for (const fs::path& folder : folders_of(*this, "")) apply(read_numbers(folder / "cpu.max"));
  for (const fs::path& folder : folders_of(*this, "cpu")) {
    std::vector<std::int64_t> numbers = read_numbers(folder / "cpu.cfs_quota_us");
    for (const auto period : read_numbers(folder / "cpu.cfs_period_us")) numbers.push_back(period);
    apply(numbers);
  }
  return limit;
}

std::optional<std::int64_t> Cgroups::free_memory() const {
  std::optional<std::int64_t> least;
  const auto apply = [&](const fs::path& folder, const char* limit_file, const char* usage_file,
                         std::string_view prefix) {
    const auto limit = read_numbers(folder / limit_file);
    const auto usage = read_numbers(folder / usage_file);
    if (limit.empty() || usage.empty()) return;
    std::int64_t used = usage[0];
    for (const char* list : {"active_file", "inactive_file"})
      used -= number_named(folder / "memory.stat", concat(prefix, list));
    const std::int64_t free = limit[0] - std::max<std::int64_t>(used, 0);
    least = std::min(least.value_or(free), free);
  };
  for (const fs::path& folder : folders_of(*this, ""))
    apply(folder, "memory.max", "memory.current", "");
  for (const fs::path& folder : folders_of(*this, "memory"))
    apply(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  return least;
}

int usable_cores() {
  const std::optional<cpu_set_t> allowed = cores_of_process();
  const int cores =
      allowed ? CPU_COUNT(&*allowed) : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cores, Cgroups().core_limit().value_or(cores)));
}

std::size_t available_host_memory() {
  const std::int64_t available = number_named("/proc/meminfo", "MemAvailable:") * 1024;
  return static_cast<std::size_t>(
      std::clamp<std::int64_t>(Cgroups().free_memory().value_or(available), 0, available));
}

void run_on_all_cores(std::size_t count, const std::function<void(std::size_t)>& task) {
  std::atomic<std::size_t> next{0};
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) task(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  const std::size_t threads = std::min(count, static_cast<std::size_t>(usable_cores()));
  const UnboundScope unbound;
  for (std::size_t i = 1; i < threads; ++i) {
    // Where no thread can be started, the work is deferred, and is done by then.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace structjit
