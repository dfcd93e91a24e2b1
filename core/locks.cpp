#include "core/locks.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace structjit {
namespace {

constexpr int kForking = -1;

/// The number of threads inside the gate. A waiting fork does not keep newcomers out, because a
/// thread inside may be waiting for a worker that has yet to enter.
std::atomic<int> occupants{0};
std::atomic<int> generation{0};
thread_local int depth = 0;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

// A thread that forks from inside the gate, in a log callback say, cannot wait for itself.
void before_fork() {
  if (depth > 0) return;
  for (int none = 0; !occupants.compare_exchange_strong(none, kForking); none = 0) pause_briefly();
}

void after_fork() {
  if (depth == 0) occupants = 0;
}

void after_fork_in_child() {
  ++generation;
  occupants = depth > 0 ? 1 : 0;
}

[[gnu::constructor]] void register_fork_handlers() {
  pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

}  // namespace

ForkGate::ForkGate() {
  if (depth++ > 0) return;
  for (;;) {
    int seen = occupants.load();
    if (seen == kForking) {
      pause_briefly();
    } else if (occupants.compare_exchange_weak(seen, seen + 1)) {
      return;
    }
  }
}

ForkGate::~ForkGate() {
  if (--depth == 0) --occupants;
}

int fork_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace structjit
