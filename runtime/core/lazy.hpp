#pragma once

#include <atomic>
#include <mutex>

#include "runtime/core/fork_gate.hpp"

namespace structjit {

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
