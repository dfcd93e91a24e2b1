#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/cpu/modules/interface.hpp"

namespace structjit::cpu {
namespace {

/// LLVM's names for the CPU and its features are part of every cache key.
HostCpu host() {
  HostCpu cpu{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), {}};
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    cpu.features.push_back((feature.second ? "+" : "-") + feature.first().str());
  }
  std::ranges::sort(cpu.features);
  return cpu;
}

constexpr int kMaxThreads = 1024;

/// One arena for each thread count in use, found without a lock and never destroyed.
tbb::task_arena& arena_of(int threads) {
  static constinit std::array<std::atomic<tbb::task_arena*>, kMaxThreads + 1> arenas{};
  auto& slot = arenas[static_cast<std::size_t>(threads)];
  tbb::task_arena* arena = slot.load(std::memory_order_acquire);
  if (arena != nullptr) return *arena;
  auto fresh = std::make_unique<tbb::task_arena>(threads);
  fresh->initialize();
  return slot.compare_exchange_strong(arena, fresh.get()) ? *fresh.release() : *arena;
}

int pool_size() { return std::min(tbb::info::default_concurrency(), kMaxThreads); }

void parallel_for(int threads, std::int64_t count, const RangeBody& body) {
  // oneTBB prints a warning if an arena asks for more threads than there are cores.
  threads = std::min({threads, pool_size()});
  arena_of(threads).execute([&] {
    tbb::parallel_for(
        tbb::blocked_range<std::int64_t>(0, count),
        [&](const tbb::blocked_range<std::int64_t>& range) { body(range.begin(), range.end()); });
  });
}

constexpr HostModule kModule{STRUCTJIT_VERSION, host, pool_size, parallel_for};

}  // namespace
}  // namespace structjit::cpu

extern "C" [[gnu::visibility("default")]] const structjit::cpu::HostModule*
structjit_host_module() {
  return &structjit::cpu::kModule;
}
