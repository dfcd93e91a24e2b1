#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/locks.hpp"

namespace structjit::cache {

/// Closes a file descriptor. A negative one is none.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// Empty unless `path` is a regular file that can be read to its end.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Temporary files have this in their names.
inline constexpr std::string_view kTemporaryMark = ".partial-";

/// Writes a temporary file and renames it, so a reader sees all of it or none.
/// Throws std::system_error, and then leaves nothing behind.
void publish_file(const std::filesystem::path& path, std::string_view bytes, mode_t mode);

// Files that a user has named. Unlike the cache's own, one that cannot be used is an Error.
// Any of them may be compressed with gzip, and one whose name ends in .gz is written so.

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

/// Throws an Error unless files could be made in the folder, which need not exist yet.
void check_can_write_in(const std::filesystem::path& folder);

/// Neither need exist yet. An empty path names no file.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

/// A kind of user's file whose first line is "MAGIC FORMAT CHECKSUM".
struct SealedFile {
  std::string_view magic;
  int format;
  std::string_view description;  ///< "a saved butterfly".

  /// Puts the first line before the rest of a file.
  [[nodiscard]] std::string seal(std::string_view rest) const;

  /// What follows the first line, once that has vouched for it. Throws an Error if it does not.
  [[nodiscard]] std::string_view open(std::string_view file) const;
};

}  // namespace structjit::cache
