#include "cache/entry.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

#include "cache/document.hpp"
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

std::string to_json(const KernelFacts& facts) {
  return to_text({{"kernel", facts.kernel},
                  {"target", facts.target},
                  {"library_version", facts.library_version},
                  {"compiler", facts.compiler},
                  {"compiler_version", facts.compiler_version},
                  {"source", facts.source},
                  {"templates", facts.templates},
                  {"flags", facts.flags}});
}

std::optional<KernelFacts> kernel_facts_from_json(std::string_view json) {
  try {
    const Json fields = parse_document(json, 1);
    return KernelFacts{text_at(fields, "kernel"),
                       text_at(fields, "target"),
                       text_at(fields, "library_version"),
                       text_at(fields, "compiler"),
                       count_at(fields, "compiler_version"),
                       text_at(fields, "source"),
                       text_at(fields, "templates"),
                       texts_at(fields, "flags")};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace structjit::cache
