// For LD_PRELOAD. It repeats each sj_call of a program on new CPU streams, and prints what the
// warm calls allocated:
//
//   counted OPERATION THREADS ALLOCATIONS PARALLEL_LOOPS

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <semaphore>
#include <thread>

#include <structjit/structjit.h>
#include <structjit/stream.hpp>

namespace sj = structjit;

namespace {

/// The program's other threads allocate as they please.
[[gnu::tls_model("initial-exec")]] thread_local bool is_watched = false;
constinit std::atomic<int> allocations{0};

void note() {
  if (is_watched) ++allocations;
}

/// A pool of the caller and one more thread, which allocates nothing itself.
class Pair {
 public:
  using Body = std::function<void(std::int64_t, std::int64_t)>;

  Pair() {
    std::thread([this] {
      is_watched = true;
      for (;;) {
        start_.acquire();
        (*body_)(count_ / 2, count_);
        done_.release();
      }
    }).detach();
  }

  void run(std::int64_t count, const Body& body) {
    ++loops;
    count_ = count;
    body_ = &body;
    start_.release();
    body(0, count / 2);
    done_.acquire();
  }

  int loops = 0;

 private:
  std::binary_semaphore start_{0};
  std::binary_semaphore done_{0};
  std::int64_t count_ = 0;
  const Body* body_ = nullptr;
};

sj::Stream with_threads(int count) {
  sj::Settings settings = sj::settings();
  settings.num_threads = count;
  return sj::Stream(sj::Device::cpu()).with_settings(settings);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(bugprone-reserved-identifier, readability-*): glibc's names.
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* data, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return note(), __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) noexcept { return note(), __libc_calloc(count, bytes); }
void* realloc(void* data, size_t bytes) noexcept { return note(), __libc_realloc(data, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return note(), __libc_memalign(alignment, bytes);
}
int posix_memalign(void** data, size_t alignment, size_t bytes) noexcept {
  *data = aligned_alloc(alignment, bytes);
  return *data != nullptr ? 0 : ENOMEM;
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)

sj_status sj_call(const sj_stream* stream, const char* operation, const sj_arg* args,
                  size_t count) {
  static const auto call = reinterpret_cast<decltype(&sj_call)>(dlsym(RTLD_NEXT, "sj_call"));
  static Pair& pair = *new Pair;
  if (const sj_status status = call(stream, operation, args, count); status != SJ_OK) return status;

  const auto allocations_on = [&](const sj::Stream& own) {
    allocations = pair.loops = 0;
    is_watched = true;
    if (call(reinterpret_cast<const sj_stream*>(&own), operation, args, count) != SJ_OK)
      std::abort();
    is_watched = false;
    return allocations.load();
  };
  const auto report = [&](const char* threads, const sj::Stream& own, int tries) {
    allocations_on(own);
    int least = allocations_on(own);
    while (least > 0 && --tries > 0) least = allocations_on(own);
    std::printf("counted %s %s %d %d\n", operation, threads, least, pair.loops);
  };
  report("one", with_threads(1), 1);
  report("own",
         with_threads(0).with_parallel_for([](auto tasks, auto& body) { pair.run(tasks, body); }),
         1);
  // oneTBB starts its threads and grows its free lists when it sees fit.
  report("tbb", with_threads(2), 10);
  std::fflush(stdout);
  return SJ_OK;
}
}
#pragma GCC visibility pop
