#pragma once

#include <atomic>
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

/// A value made on first use and never destroyed, so it still works while the process exits.
/// Unlike a function's static, it is safe across fork(). If making it throws, the next use retries.
template <class T>
class Lazy {
 public:
  template <class Make>
  T& get(const Make& make) {
    if (T* value = value_.load(std::memory_order_acquire)) return *value;
    const GatedLock lock(mutex_);
    if (value_.load() == nullptr) value_.store(new T(make()));
    return *value_.load();
  }

  T& get() {
    return get([] { return T(); });
  }

  [[nodiscard]] bool exists() const { return value_.load(std::memory_order_acquire) != nullptr; }

 private:
  std::atomic<T*> value_{nullptr};
  std::mutex mutex_;
};

}  // namespace structjit
