#include "cache/bundle.hpp"

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <system_error>

#include "cache/document.hpp"
#include "core/text.hpp"

namespace structjit::cache {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;

/// Keys become paths, so nothing else may pass for one.
std::set<std::string> keys_at(const Json& object, const char* name) {
  std::set<std::string> keys;
  for (const std::string& key : texts_at(object, name)) {
    if (!is_key(key)) {
      fail(ErrorCode::invalid_argument, "\"", name, "\" has \"", excerpt(key), "\", not a key");
    }
    keys.insert(key);
  }
  return keys;
}

constexpr std::string_view kManifestName = "bundle.json";
constexpr std::string_view kWorkloadName = "workload.json";
constexpr std::size_t kMaxManifestBytes = std::size_t{64} << 20;

/// Whoever builds an image is seldom the user who runs it, so the umask has no say.
constexpr mode_t kFileMode = 0644;
constexpr auto kFolderMode = static_cast<fs::perms>(0755);

Manifest read_manifest(const fs::path& path) {
  const std::string text = read_user_file(path, kMaxManifestBytes);
  return within(path.string(), [&] { return parse_manifest(text); });
}

template <class Work>
auto with_file_errors(const Work& work) {
  try {
    return work();
  } catch (const std::system_error& error) {
    throw FileError(error.what(), error.code());
  }
}

fs::path make_folder(const fs::path& folder) {
  if (fs::create_directories(folder)) fs::permissions(folder, kFolderMode);
  return folder;
}

/// A build that was killed in its first write leaves a temporary manifest.
bool is_empty_folder(const fs::path& folder) {
  const std::string leftover = concat(kManifestName, kTemporaryMark);
  return fs::is_directory(folder) &&
         std::ranges::all_of(fs::directory_iterator(folder), [&](const fs::directory_entry& file) {
           return file.path().filename().string().starts_with(leftover);
         });
}

std::uint64_t write_shelf(const fs::path& folder, const std::map<std::string, Entry>& entries,
                          std::set<std::string>& keys) {
  make_folder(folder);
  std::uint64_t bytes = 0;
  for (const auto& [key, entry] : entries) {
    const std::string file = encode(key, entry);
    publish_file(folder / key, file, kFileMode);
    keys.insert(key);
    bytes += file.size();
  }
  return bytes;
}

void remove_unlisted(const fs::path& folder, const std::set<std::string>& keys) {
  for (const StoredFile& file : list_entries(folder)) {
    if (!keys.contains(file.name())) fs::remove(file.path);
  }
}

std::uint64_t write_files(const fs::path& folder, const BundleContents& contents) {
  // An empty manifest comes first, so that what a killed build leaves is known to be a bundle.
  if (!fs::exists(folder / kManifestName)) {
    publish_file(folder / kManifestName, to_json(Manifest{contents.library_version, {}, {}, {}}),
                 kFileMode);
  }
  Manifest manifest{contents.library_version, contents.targets, {}, {}};
  const fs::path kernels = folder / name_of(Shelf::kernels);
  const fs::path records = folder / name_of(Shelf::records);
  const std::uint64_t bytes = write_shelf(kernels, contents.kernels, manifest.kernels) +
                              write_shelf(records, contents.records, manifest.records);
  const std::string manifest_text = to_json(manifest);
  publish_file(folder / kWorkloadName, contents.workload, kFileMode);
  publish_file(folder / kManifestName, manifest_text, kFileMode);
  remove_unlisted(kernels, manifest.kernels);
  remove_unlisted(records, manifest.records);
  return bytes + contents.workload.size() + manifest_text.size();
}

}  // namespace

std::string to_json(const Manifest& manifest) {
  Json targets = Json::array();
  for (const auto& [name, compiler, minimum_driver] : manifest.targets) {
    targets.push_back({{"name", name}, {"compiler", compiler}, {"minimum_driver", minimum_driver}});
  }
  const Json json{{"format", kFormat},
                  {"library_version", manifest.library_version},
                  {"targets", targets},
                  {"kernels", manifest.kernels},
                  {"records", manifest.records}};
  return to_text(json, 2) + "\n";
}

Manifest parse_manifest(std::string_view text) {
  const Json json = parse_document(text, kFormat);
  Manifest manifest{
      text_at(json, "library_version"), {}, keys_at(json, "kernels"), keys_at(json, "records")};
  for (const Json& target : list_at(json, "targets")) {
    manifest.targets.push_back(
        {text_at(target, "name"), text_at(target, "compiler"), count_at(target, "minimum_driver")});
  }
  return manifest;
}

Bundle::Bundle(fs::path folder)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_ / kManifestName)) {}

fs::path Bundle::workload_path() const { return folder_ / kWorkloadName; }

fs::path Bundle::path_of(Shelf shelf, const std::string& key) const {
  return folder_ / name_of(shelf) / key;
}

const std::set<std::string>& Bundle::keys(Shelf shelf) const {
  return shelf == Shelf::kernels ? manifest_.kernels : manifest_.records;
}

std::optional<Entry> Bundle::read(Shelf shelf, const std::string& key) const {
  if (!keys(shelf).contains(key)) return {};
  return read_entry(path_of(shelf, key));
}

std::vector<fs::path> Bundle::damaged_files() const {
  std::vector<fs::path> damaged;
  for (const Shelf shelf : {Shelf::kernels, Shelf::records}) {
    for (const std::string& key : keys(shelf)) {
      if (!read(shelf, key)) damaged.push_back(path_of(shelf, key));
    }
  }
  return damaged;
}

std::optional<Bundle> bundle_at(const fs::path& folder) {
  if (folder.empty()) fail(ErrorCode::invalid_argument, "the bundle's folder has no name");
  if (with_file_errors([&] { return !fs::exists(folder) || is_empty_folder(folder); })) return {};
  if (std::error_code error; !fs::exists(folder / kManifestName, error)) {
    fail(ErrorCode::invalid_argument, folder.string(),
         " is neither a bundle nor an empty folder, so it will not be written over");
  }
  return Bundle(folder);
}

BundleWriter::BundleWriter(const fs::path& folder)
    : folder_(with_file_errors([&] { return make_folder(folder); })),
      lock_(folder, O_RDONLY | O_DIRECTORY) {}

std::uint64_t BundleWriter::write(const BundleContents& contents) const {
  bundle_at(folder_);
  return with_file_errors([&] { return write_files(folder_, contents); });
}

}  // namespace structjit::cache
