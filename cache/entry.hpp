#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace structjit::cache {

/// What one file of the cache holds.
struct Entry {
  std::string metadata;  ///< JSON, on one line.
  std::string payload{};
};

/// The file is three parts: "structjit FORMAT CHECKSUM\n", the metadata and "\n", and the payload.
/// The checksum covers the key too, so a file under the wrong name is a bad one.
std::string encode(std::string_view key, const Entry& entry);

/// Empty if the file is damaged, or has a format that this version does not know.
std::optional<Entry> decode(std::string_view key, std::string_view file);

}  // namespace structjit::cache
