#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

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

}  // namespace structjit::cache
