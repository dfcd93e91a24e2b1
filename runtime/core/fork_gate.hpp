#pragma once

#include <mutex>

namespace structjit {

/// While any thread holds one of these, fork() in another thread waits. Every lock in the library,
/// and all work inside a compiler, is taken under one, so a child never inherits a held lock.
/// They nest, and threads do not wait for each other.
class ForkGate {
 public:
  ForkGate();
  ~ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
};

/// The library's lock guard.
class GatedLock {
 public:
  explicit GatedLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkGate gate_;
  std::scoped_lock<std::mutex> lock_;
};

/// How many forks lie between the process that loaded the library and this one.
int fork_generation();

}  // namespace structjit
