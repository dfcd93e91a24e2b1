// Plays the part of a user's program, for tests that need a process of their own:
//
//   structjit_actor SCENE [cuda]
//
// It prints the statistics, or else the error, and any warnings before them.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

bool renames_lose_bytes = false;
bool threads_start_late = false;
std::atomic<int> starting_threads = 0;

/// Running sums of ones.
void scan(const sj::Stream& stream, const sj::Dims& shape, bool reverse = false) {
  const std::vector<float> ones(static_cast<std::size_t>(shape[0] * shape[1]), 1);
  const sj::Buffer<float> c(stream, shape, ones);
  sj::Buffer<float> y(stream, shape, ones);
  sj::linear_recurrence(stream, y.view(), c.view(), y.view(), {.reverse = reverse});
  const std::vector<float> sums = y.download(stream);
  if ((reverse ? sums.front() : sums.back()) != static_cast<float>(shape[1])) {
    throw std::runtime_error("a wrong result");
  }
}

void on_compile(const std::function<void()>& act) {
  sj::set_log_level(sj::LogLevel::info);
  sj::set_log_callback([=](sj::LogLevel, std::string_view message) {
    if (message.starts_with("compiling")) act();
  });
}

void scan_in_child(const sj::Stream& stream) {
  const pid_t child = fork();
  if (child == 0) {
    scan(stream, {64, 4096});
    scan(stream, {64, 4096}, true);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (status != 0) throw std::runtime_error("the child failed");
}

void small(sj::Device device) { scan(sj::Stream(device), {4, 100}); }
void large(sj::Device device) { scan(sj::Stream(device), {256, 4096}); }
void long_row(sj::Device device) { scan(sj::Stream(device), {1, 1 << 18}); }

void many_shapes(sj::Device device) {
  const int rows = std::stoi(std::getenv("ROWS"));
  for (int length = 16; length <= 256; length *= 2) scan(sj::Stream(device), {rows, length});
}

void lose_written_bytes(sj::Device device) {
  renames_lose_bytes = true;
  long_row(device);
}

void stop_while_compiling(sj::Device device) {
  on_compile([] {
    std::printf("%d\n", getpid());
    std::fflush(stdout);
    kill(getpid(), SIGSTOP);
  });
  small(device);
}

void die_while_compiling(sj::Device device) {
  on_compile([] { kill(getpid(), SIGKILL); });
  small(device);
}

void fork_after_threads(sj::Device device) {
  scan(sj::Stream(device), {64, 4096});
  scan_in_child(sj::Stream(device));
}

void fork_while_compiling(sj::Device device) {
  static std::atomic<bool> compiling = false;
  on_compile([] {
    compiling = true;
    compiling.notify_all();
  });
  const std::jthread compiler([=] { scan(sj::Stream(device), {64, 4096}); });
  compiling.wait(false);
  scan_in_child(sj::Stream(device));
}

/// The child is killed once its calls are in the workload file, as a server's worker might be.
void serve_in_child(sj::Device device) {
  small(device);
  const pid_t child = fork();
  if (child == 0) {
    for (int call = 0; call < 10; ++call) small(device);
    sleep(60);
    _exit(1);
  }
  const auto has_its_calls = [] {
    std::string text;
    std::getline(std::ifstream(std::getenv("STRUCTJIT_RECORD")), text, '\0');
    return text.find("\"calls\":1") != std::string::npos &&
           text.find("\"calls\":1}") == std::string::npos;
  };
  while (!has_its_calls() && waitpid(child, nullptr, WNOHANG) == 0) usleep(50000);
  if (!has_its_calls()) throw std::runtime_error("the child wrote no calls");
  kill(child, SIGKILL);
}

void fork_as_threads_start(sj::Device device) {
  threads_start_late = true;
  small(device);
  const pid_t child = fork();
  if (child == 0) _exit(starting_threads);
  int status = -1;
  waitpid(child, &status, 0);
  if (status != 0) throw std::runtime_error("a thread was still starting at the fork");
}

void exit_with_objects_alive(sj::Device device) {
  struct CallsWhileExiting {
    std::optional<sj::Stream> stream;
    std::optional<sj::Buffer<float>> buffer;
    ~CallsWhileExiting() noexcept(false) {
      if (stream->device() == sj::Device::cpu()) scan(*stream, {64, 4096});
    }
  };
  static CallsWhileExiting objects;
  objects.stream = sj::Stream::create(device);
  objects.buffer.emplace(device, sj::Dims{1000});
  scan(*objects.stream, {64, 4096});
}

void reset_device(sj::Device device) {
  const sj::Stream before = sj::Stream::create(device);
  const sj::Buffer<float> lost(device, {1000});
  scan(before, {1, 1 << 18});
  using Reset = int (*)(int);
  const auto reset = reinterpret_cast<Reset>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDevicePrimaryCtxReset_v2"));
  if (reset(device.index) != 0) throw std::runtime_error("the reset failed");
  scan(sj::Stream::create(device), {1, 1 << 18});
}

void stay_off_the_driver(sj::Device device) {
  small(device);
  if (dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr)
    throw std::runtime_error("the driver is loaded");
}

void preseed_then_fork(sj::Device device) {
  sj::preseed("", std::getenv("OUTPUT"),
              {.targets = {"sm_80"}, .problems = {R"({"op": "linear_recurrence"})"}});
  stay_off_the_driver(device);
  scan_in_child(sj::Stream(device));
}

void list_devices(sj::Device /*device*/) {
  for (const sj::Device device : sj::devices()) std::printf("%s\n", to_string(device).c_str());
}

/// For a mock driver, which computes nothing.
void launch_only(sj::Device device) {
  const sj::Stream stream = sj::Stream::create(device);
  sj::Buffer<float> y(device, {1, 1 << 18});
  sj::linear_recurrence(stream, y.view(), y.view(), y.view());
  stream.synchronize();
}

/// Likewise.
void launch_images(sj::Device device) {
  const sj::Stream stream = sj::Stream::create(device);
  sj::Buffer<sj::c64> images(device, {7, 256, 4096});
  sj::fft2(stream, images.view(), images.view());
  stream.synchronize();
}

}  // namespace

/// Takes the place of the C library's, to play a file system that loses what it was given.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int rename(const char* from, const char* to) noexcept {
  if (renames_lose_bytes && truncate(from, 100) != 0) return -1;
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

/// Likewise, to play a busy machine.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*routine)(void*),
                                                             void* argument) noexcept {
  const auto create =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  if (!threads_start_late) return create(thread, attributes, routine, argument);
  using Start = std::pair<decltype(routine), void*>;
  const auto start_late = [](void* start) {
    const auto [run, with] = *std::unique_ptr<Start>(static_cast<Start*>(start));
    usleep(200000);
    --starting_threads;
    return run(with);
  };
  ++starting_threads;
  return create(thread, attributes, start_late,
                std::make_unique<Start>(routine, argument).release());
}

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(sj::Device)> scenes{
      {"small", small},
      {"large", large},
      {"long-row", long_row},
      {"many-shapes", many_shapes},
      {"lose-written-bytes", lose_written_bytes},
      {"stop-while-compiling", stop_while_compiling},
      {"preseed-then-fork", preseed_then_fork},
      {"die-while-compiling", die_while_compiling},
      {"fork-after-threads", fork_after_threads},
      {"fork-while-compiling", fork_while_compiling},
      {"fork-as-threads-start", fork_as_threads_start},
      {"serve-in-child", serve_in_child},
      {"exit-with-objects-alive", exit_with_objects_alive},
      {"reset-device", reset_device},
      {"stay-off-the-driver", stay_off_the_driver},
      {"list-devices", list_devices},
      {"launch-images", launch_images},
      {"launch-only", launch_only}};
  sj::set_log_callback([](sj::LogLevel, std::string_view message) {
    std::printf("warning: %s\n", std::string(message).c_str());
  });
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool gpu = words.size() > 1 && words[1].starts_with("cuda");
  scenes.at(words.at(0))(gpu ? sj::Device::cuda(words[1] == "cuda:1" ? 1 : 0) : sj::Device::cpu());
  const sj::Stats stats = sj::stats();
  std::printf("compiles=%lu disk_hits=%lu tunings=%lu record_hits=%lu\n", stats.compiles,
              stats.disk_hits, stats.tunings, stats.record_hits);
} catch (const std::exception& error) {
  std::printf("error: %s\n", error.what());
  return 1;
}
