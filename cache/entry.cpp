#include "cache/entry.hpp"

#include <algorithm>
#include <charconv>

#include "cache/files.hpp"
#include "core/digest.hpp"
#include "core/text.hpp"

namespace structjit::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "structjit ";
constexpr int kFormat = 1;

std::string first_line(std::string_view key, std::string_view rest) {
  return concat(kMagic, kFormat, " ", digest({key, rest}), "\n");
}

}  // namespace

bool is_key(std::string_view text) {
  return text.size() == kDigestLength &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string encode(std::string_view key, const Entry& entry) {
  const std::string rest = concat(entry.metadata, "\n", entry.payload);
  return first_line(key, rest) + rest;
}

std::optional<Entry> decode(std::string_view key, std::string_view file) {
  const std::string_view rest = file.substr(file.find('\n') + 1);
  const auto metadata_end = rest.find('\n');
  if (!file.starts_with(first_line(key, rest)) || metadata_end == std::string_view::npos) return {};
  return Entry{std::string(rest.substr(0, metadata_end)),
               std::string(rest.substr(metadata_end + 1))};
}

std::optional<Entry> read_entry(const fs::path& path) {
  const std::optional<std::string> file = read_file(path);
  return file ? decode(path.filename().string(), *file) : std::nullopt;
}

bool has_newer_format(std::string_view file) {
  int format = 0;
  if (file.starts_with(kMagic)) std::from_chars(file.begin() + kMagic.size(), file.end(), format);
  return format > kFormat;
}

bool StoredFile::is_abandoned() const {
  return is_temporary() && fs::file_time_type::clock::now() - last_used > std::chrono::hours(1);
}

std::vector<StoredFile> list_entries(const fs::path& folder) {
  std::vector<StoredFile> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (!is_key(name.substr(0, name.find(kTemporaryMark)))) continue;
    std::error_code no_size;
    std::error_code no_time;
    StoredFile stored{file->path(), file->file_size(no_size), file->last_write_time(no_time)};
    if (!no_size && !no_time) files.push_back(std::move(stored));
  }
  std::ranges::sort(files, {}, &StoredFile::last_used);
  return files;
}

}  // namespace structjit::cache
