#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include <structjit/diagnostics.hpp>

#include "core/arithmetic.hpp"
#include "core/float_mode.hpp"
#include "core/host_limits.hpp"
#include "core/locks.hpp"
#include "core/shared_library.hpp"
#include "core/text.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cpu/loader.hpp"

namespace structjit::cpu {
namespace {

namespace fs = std::filesystem;

constinit Lazy<fs::path> other_folder;

/// An install has the versioned name, so releases can share a folder. A copy may have only the
/// other.
fs::path module_path(const std::string& plain) {
  std::vector folders{own_folder()};
  if (other_folder.exists()) folders.push_back(other_folder.get());
  for (const fs::path& folder : folders) {
    for (const std::string& name : {concat(plain, ".", version()), plain})
      if (std::error_code absent; fs::exists(folder / name, absent)) return folder / name;
  }
  return folders.back() / plain;
}

template <class Module>
Module open_module(std::string_view what, std::string_view cure) {
  const std::string path = module_path(Module::kFile);
  std::string why_not;
  const auto library = SharedLibrary::open(path, why_not);
  if (!library) fail(ErrorCode::unavailable, what, " is missing (", why_not, "); ", cure);
  const Module* (*entry)() = nullptr;
  library->bind(entry, Module::kSymbol);
  if (entry()->library_version != version()) {
    fail(ErrorCode::unavailable, path, " belongs to structjit ", entry()->library_version,
         ", but this is ", version(), "; install the two together");
  }
  return *entry();
}

HostModule open_host_module() {
  const auto opened = open_module<HostModule>(
      "the CPU back end",
      "put it beside libstructjit.so and install oneTBB. If it was not built, install llvm-19-dev, "
      "libclang-19-dev, libpolly-19-dev and libtbb-dev, and build structjit again");
  const UnboundScope main_thread(getpid());
  opened.pool_size();
  return opened;
}

CompilerModule open_compiler_module() {
  host_module();  // A build with no CPU back end lacks both, and this names its cure.
  return open_module<CompilerModule>(
      "the CPU's compiler",
      "put it beside libstructjit.so, or run from a bundle with STRUCTJIT_JIT=off");
}

constinit Lazy<HostModule> the_host_module;
constinit Lazy<CompilerModule> the_compiler_module;

/// See STRUCTJIT_KERNEL in kernel_templates/kit/cpu/entry.hpp.
using Entry = void (*)(const void* arguments, std::int64_t first_block, std::int64_t end_block);

void* allocate_aligned(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  void* data = nullptr;
  return posix_memalign(&data, kCacheLine, bytes) == 0 ? data : nullptr;
}

class CpuBackend final : public Backend {
 public:
  const Target& target() override { return target_.get(host_target); }
  [[nodiscard]] int processors() const override { return cores_; }
  [[nodiscard]] std::size_t cache_bytes() const override {
    constexpr std::size_t kGuess = 32 << 20;
    const long reported = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return reported > 0 ? static_cast<std::size_t>(reported) : kGuess;
  }

  Queue borrow_queue(void* native_handle) override {
    if (native_handle != nullptr) {
      fail(ErrorCode::invalid_argument, "native_handle must be null for the CPU");
    }
    return {};
  }

  std::shared_ptr<void> create_native_stream() override { return nullptr; }

  std::shared_ptr<void> allocate_buffer(std::size_t bytes) override {
    void* data = allocate_aligned(bytes);
    if (data == nullptr) {
      fail(ErrorCode::out_of_memory, "could not allocate ", bytes, " bytes on cpu");
    }
    return {data, std::free};
  }

  bool enter(const Queue& /*queue*/) override { return false; }
  void leave() noexcept override {}
  void outside_capture(const std::function<void()>& work) override { work(); }
  bool is_capturing(const Queue& /*queue*/) override { return false; }
  void retain_in_graph(const Queue& /*queue*/, std::shared_ptr<void> /*owned*/) override {}

  LoadedKernel load(const KernelInstance& kernel, const Binary& binary) override {
    const ForkGate gate;
    LoadedObject object = load_object(binary.bytes, kernel.name);
    std::ignore = object.memory.release();  // Kernels may run while the process exits.
    return {.handle = object.entry};
  }

  void launch(const Queue& queue, const LoadedKernel& kernel, Grid grid,
              const void* arguments) override {
    const auto entry = reinterpret_cast<Entry>(kernel.handle);
    share_out(queue, grid,
              [&](std::int64_t begin, std::int64_t end) { entry(arguments, begin, end); });
  }

  void run_workers(const Queue& queue, int count, const std::function<void(int)>& work) override {
    share_out(queue, {count}, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t worker = begin; worker < end; ++worker) work(static_cast<int>(worker));
    });
  }

  void* allocate_scratch(const Queue& /*queue*/, std::size_t bytes) override {
    return allocate_aligned(bytes);
  }
  void free_scratch(const Queue& /*queue*/, void* data) noexcept override { std::free(data); }
  std::size_t available_memory() override { return available_host_memory(); }

  void fill(const Queue& /*queue*/, void* data, std::uint8_t byte, std::size_t bytes) override {
    std::memset(data, byte, bytes);
  }
  void copy(const Queue& queue, void* to, const void* from, std::size_t bytes) override {
    constexpr std::int64_t kBytesPerTask = 4 << 20;
    share_out(queue, {static_cast<std::int64_t>(bytes), kBytesPerTask},
              [&](std::int64_t begin, std::int64_t end) {
                std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                            static_cast<std::size_t>(end - begin));
              });
  }
  void synchronize(const Queue& /*queue*/) override {}

  double time(const Queue& /*queue*/, const std::function<void()>& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  static constexpr int kUnclaimed = -1;

  /// Calls `body(first_block, end_block)` on the queue's threads.
  template <class Body>
  void share_out(const Queue& queue, Grid grid, const Body& body) {
    const auto run_tasks = [&](std::int64_t begin, std::int64_t end) {
      body(begin * grid.blocks_per_task, std::min(end * grid.blocks_per_task, grid.blocks));
    };
    const std::int64_t tasks = ceil_div(grid.blocks, grid.blocks_per_task);
    const int threads = queue.num_threads > 0 ? queue.num_threads : cores_;
    const bool has_pool = queue.parallel_for != nullptr;
    if (tasks <= 1 ||
        !(has_pool || (threads > 1 && the_host_module.exists() && claim_thread_pool()))) {
      if (tasks > 0) run_tasks(0, tasks);
      return;
    }
    // A pool's threads have a floating-point mode of their own, which must not reach the result.
    const auto in_callers_mode = [&, mode = current_float_mode()](std::int64_t begin,
                                                                  std::int64_t end) {
      const FloatModeScope scope(mode);
      run_tasks(begin, end);
    };
    if (has_pool) {
      (*queue.parallel_for)(tasks, std::ref(in_callers_mode));
    } else {
      host_module().parallel_for(threads, tasks, std::ref(in_callers_mode));
    }
  }

  /// False in the child of a process that had started the pool: its workers are gone, and may have
  /// held locks.
  bool claim_thread_pool() {
    const int generation = fork_generation();
    int owner = pool_generation_.load(std::memory_order_relaxed);
    if (owner == kUnclaimed && pool_generation_.compare_exchange_strong(owner, generation)) {
      return true;
    }
    return owner == generation;
  }

  int cores_ = usable_cores();
  std::atomic<int> pool_generation_{kUnclaimed};
  Lazy<Target> target_;
};

}  // namespace

const HostModule& host_module() { return the_host_module.get(open_host_module); }
const CompilerModule& llvm() { return the_compiler_module.get(open_compiler_module); }
void add_module_folder(const fs::path& folder) { other_folder.get() = folder; }

Backend& backend() {
  static constinit Lazy<CpuBackend> instance;
  return instance.get();
}

}  // namespace structjit::cpu
