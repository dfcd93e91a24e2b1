#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cache/entry.hpp"
#include "cache/key_lock.hpp"

namespace structjit::cache {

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
