#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The files that both the cache and a bundle are made of: FOLDER/{kernels,records}/KEY.
namespace structjit::cache {

/// Kernels can be made again, and are evicted. Records are kept.
enum class Shelf { kernels, records };

constexpr std::string_view name_of(Shelf shelf) {
  return shelf == Shelf::kernels ? "kernels" : "records";
}

bool is_key(std::string_view text);

/// What one file holds.
struct Entry {
  std::string metadata;  ///< JSON, on one line.
  std::string payload{};
};

/// The file is three parts: "structjit FORMAT CHECKSUM\n", the metadata and "\n", and the payload.
/// The checksum covers the key too, so a file under the wrong name is a bad one.
std::string encode(std::string_view key, const Entry& entry);

/// Both are empty if the file is damaged, or has a format that this version does not know.
std::optional<Entry> decode(std::string_view key, std::string_view file);
std::optional<Entry> read_entry(const std::filesystem::path& path);

bool has_newer_format(std::string_view file);

struct StoredFile {
  std::filesystem::path path;
  std::uint64_t bytes;
  std::filesystem::file_time_type last_used;

  [[nodiscard]] std::string name() const { return path.filename(); }
  [[nodiscard]] bool is_temporary() const { return !is_key(name()); }
  /// A temporary file so old that its process must have died.
  [[nodiscard]] bool is_abandoned() const;
};

/// A shelf's entries and their temporary files, least recently used first, and nothing else in it.
std::vector<StoredFile> list_entries(const std::filesystem::path& folder);

}  // namespace structjit::cache
