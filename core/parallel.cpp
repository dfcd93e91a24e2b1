#include "core/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "core/host_limits.hpp"

namespace structjit {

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
