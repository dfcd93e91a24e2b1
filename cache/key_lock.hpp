#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <string_view>

namespace structjit::cache {

struct LockFile;

/// Keeps other threads and processes from making the same entry at the same time.
///
/// It only saves work, so when it cannot be had within `patience`, the caller goes on without it.
/// It is one byte of a POSIX record lock, which ends with its process and is not inherited by a
/// fork.
class KeyLock {
 public:
  KeyLock() = default;
  KeyLock(const std::filesystem::path& path, std::string_view key,
          std::chrono::milliseconds patience);
  ~KeyLock();
  KeyLock(const KeyLock&) = delete;
  KeyLock& operator=(const KeyLock&) = delete;

  [[nodiscard]] bool held() const { return file_ != nullptr; }

 private:
  LockFile* file_ = nullptr;
  off_t byte_ = 0;
};

}  // namespace structjit::cache
