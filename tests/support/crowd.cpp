// Many threads on a cold engine, for ThreadSanitizer: they compile, tune, record, preseed, warm up
// and fall back, all at once. It takes a folder that it may empty.

#include <cstdio>
#include <filesystem>
#include <future>
#include <latch>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr int kThreads = 12;

/// Running sums of ones.
void scan(const sj::Stream& stream, std::int64_t rows, std::int64_t length) {
  const std::vector<float> ones(rows * length, 1);
  const sj::Buffer<float> c(stream, {rows, length}, ones);
  sj::Buffer<float> y(stream, {rows, length}, ones);
  sj::linear_recurrence(stream, y.view(), c.view(), y.view());
  if (y.download(stream).back() != static_cast<float>(length)) {
    throw std::runtime_error("a wrong result");
  }
}

template <class Work>
void together(const Work& work) {
  std::latch ready(kThreads);
  std::vector<std::future<void>> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads[i] = std::async(std::launch::async, [&, i] {
      ready.arrive_and_wait();
      work(i);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace

/// LLVM has no sanitizer in it, so the atomics that order its own allocations cannot be seen.
// NOLINTNEXTLINE(bugprone-reserved-identifier): ThreadSanitizer looks for this name.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libstructjit_cpu.so\ncalled_from_lib:libstructjit_llvm.so";
}

int main(int /*argc*/, char** argv) try {
  const std::filesystem::path folder = argv[1];
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  // oneTBB has no sanitizer in it, so its workers would look like races.
  const sj::Settings cold{
      .cache_dir = folder / "cache", .num_threads = 1, .record_file = folder / "workload.json"};
  together([&](int thread) {
    sj::set_settings(cold);
    sj::set_log_callback([](sj::LogLevel, std::string_view) {});
    const sj::Stream stream(sj::Device::cpu());
    for (int call = 0; call < 6; ++call) scan(stream, 4, 10 << (thread + call) % 6);
    scan(stream, 2, 300000);
  });

  sj::preseed(cold.record_file, folder / "bundle", {.targets = {"x86-64-v2"}});
  const std::uint64_t compiles = sj::stats().compiles;
  const sj::Settings deployed{.jit = false, .num_threads = 1, .bundles = {folder / "bundle"}};
  together([&](int thread) {
    const sj::Stream stream = sj::Stream(sj::Device::cpu()).with_settings(deployed);
    if (thread % 2 == 0 && !sj::warm_up(stream).ok()) throw std::runtime_error("a miss");
    for (int call = 0; call < 10; ++call) scan(stream, 3, 1 << (thread + call) % 10);
  });
  if (sj::stats().compiles != compiles) throw std::runtime_error("a compile with the JIT off");
} catch (const std::exception& error) {
  std::printf("error: %s\n", error.what());
  return 1;
}
