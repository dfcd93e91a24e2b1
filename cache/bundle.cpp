#include "cache/bundle.hpp"

#include <fcntl.h>

#include <system_error>

#include "cache/document.hpp"
#include "cache/user_files.hpp"

namespace structjit::cache {
namespace {

namespace fs = std::filesystem;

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

void make_folder(const fs::path& folder) {
  if (fs::create_directories(folder)) fs::permissions(folder, kFolderMode);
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
  make_folder(folder);
  const WriterLock lock(folder, O_RDONLY | O_DIRECTORY);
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

void check_bundle_destination(const fs::path& folder) {
  std::error_code error;
  if (folder.empty()) fail(ErrorCode::invalid_argument, "the bundle's folder has no name");
  if (!fs::exists(folder, error)) return;
  if (fs::exists(folder / kManifestName, error)) {
    read_manifest(folder / kManifestName);
    return;
  }
  // A build that was killed leaves both shelves, and no manifest. So does a cache, beside its lock.
  const bool unfinished =
      fs::exists(folder / name_of(Shelf::kernels), error) && !fs::exists(folder / "lock", error);
  if (!fs::is_directory(folder, error) || !(unfinished || fs::is_empty(folder, error))) {
    fail(ErrorCode::invalid_argument, folder.string(),
         " is neither a bundle nor an empty folder, so it will not be written over");
  }
}

std::uint64_t write_bundle(const fs::path& folder, const BundleContents& contents) {
  check_bundle_destination(folder);
  try {
    return write_files(folder, contents);
  } catch (const std::system_error& error) {
    fail(ErrorCode::invalid_argument, error.what());
  }
}

}  // namespace structjit::cache
