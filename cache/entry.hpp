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

/// The metadata of an Entry whose payload is a cubin or an object file.
struct KernelFacts {
  std::string kernel;  ///< The entry point.
  std::string target;
  std::string library_version;
  std::string compiler;
  int compiler_version = 0;

  // The three parts of its key.
  std::string source;
  std::string templates;  ///< A digest of all that the source includes.
  std::vector<std::string> flags;
};

/// One line.
std::string to_json(const KernelFacts& facts);

/// Empty if `json` is something else.
std::optional<KernelFacts> kernel_facts_from_json(std::string_view json);

}  // namespace structjit::cache
