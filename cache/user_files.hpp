#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cache/files.hpp"
#include "core/locks.hpp"

// Files that a user has named. Unlike the cache's own, one that cannot be used is an Error.
// Any of them may be compressed with gzip, and one whose name ends in .gz is written so.
namespace structjit::cache {

/// Pipes can be read too. It stops as soon as it has more than `max_bytes`.
std::string read_user_file(const std::filesystem::path& path, std::size_t max_bytes);

/// Gets a file's bytes, which are empty for a new one. Returns the next, or nothing to leave it.
using Edit = std::function<std::optional<std::string>(std::string_view)>;

/// Creates or replaces a file in one step, taking turns with other threads and processes. If `edit`
/// throws, the file stays as it was.
void update_user_file(const std::filesystem::path& path, std::size_t max_bytes, const Edit& edit);

/// Creates or replaces a file in one step. If that fails, what was there stays as it was.
void write_user_file(const std::filesystem::path& path, std::string_view bytes);

/// Keeps other writers from a file or a folder while it lives, and no longer than its process.
class WriterLock {
 public:
  /// `flags` are those of open(). It waits for a bounded time.
  WriterLock(const std::filesystem::path& path, int flags);

  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  ForkGate gate_;  // A forked child would keep the lock.
  Descriptor file_;
};

/// Neither need exist yet. An empty path names no file.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

}  // namespace structjit::cache
