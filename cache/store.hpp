#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"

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

/// The writable cache: FOLDER/user-UID/{kernels,records}/KEY.
///
/// Any number of threads and processes may share it. None of its functions throws: a cache that
/// does not work costs one warning, and acts as an empty one.
class Store {
 public:
  /// An empty `folder` is no cache. Nothing is created before the first lock or write.
  Store(const std::filesystem::path& folder, std::uint64_t max_bytes);

  [[nodiscard]] std::optional<Entry> read(Shelf shelf, const std::string& key);
  /// Returns false if the entry could not be stored.
  bool write(Shelf shelf, const std::string& key, const Entry& entry);
  [[nodiscard]] KeyLock lock(const std::string& key, std::chrono::milliseconds patience);

  /// As list_entries. A folder that is not private has none.
  [[nodiscard]] std::vector<StoredFile> list(Shelf shelf) const;
  [[nodiscard]] std::filesystem::path folder_of(Shelf shelf) const;

 private:
  [[nodiscard]] bool exists_and_is_private() const;
  [[nodiscard]] bool create();
  void evict() const;
  void warn_once(std::string_view reason) const;

  std::filesystem::path root_;
  std::uint64_t max_bytes_;
  mutable std::atomic<bool> warned_{false};
};

}  // namespace structjit::cache
