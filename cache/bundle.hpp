#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"
#include "cache/files.hpp"

namespace structjit::cache {

struct BundledTarget {
  std::string name;        ///< "sm_90a", "x86-64-v3".
  std::string compiler;    ///< "NVRTC 13.0".
  int minimum_driver = 0;  ///< As Target::driver_version. 0 for a CPU.
};

/// A bundle's table of contents. Files that it does not list are no part of the bundle.
struct Manifest {
  std::string library_version;
  std::vector<BundledTarget> targets;
  std::set<std::string> kernels;  ///< Both hold keys.
  std::set<std::string> records;
};

std::string to_json(const Manifest& manifest);

/// Throws an Error that says what is wrong.
Manifest parse_manifest(std::string_view text);

/// A preseeded folder: bundle.json, workload.json and {kernels,records}/KEY. It is only read.
class Bundle {
 public:
  /// Throws an Error that says why the folder is not a bundle that this version can read.
  explicit Bundle(std::filesystem::path folder);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] std::filesystem::path workload_path() const;
  [[nodiscard]] std::filesystem::path path_of(Shelf shelf, const std::string& key) const;
  [[nodiscard]] const std::set<std::string>& keys(Shelf shelf) const;

  /// Empty if the manifest does not list it, or its file is missing or damaged.
  [[nodiscard]] std::optional<Entry> read(Shelf shelf, const std::string& key) const;

  /// Reads every entry, and returns the paths of those that are missing or damaged.
  [[nodiscard]] std::vector<std::filesystem::path> damaged_files() const;

 private:
  std::filesystem::path folder_;
  Manifest manifest_;
};

struct BundleContents {
  std::string library_version;
  std::vector<BundledTarget> targets;
  std::string workload;
  std::map<std::string, Entry> kernels;
  std::map<std::string, Entry> records;
};

/// The bundle in `folder`, or nothing if that is new or empty. Throws an Error if it is anything
/// else, which must not be written over.
std::optional<Bundle> bundle_at(const std::filesystem::path& folder);

/// Keeps other writers from a bundle's folder, which it creates if need be.
class BundleWriter {
 public:
  explicit BundleWriter(const std::filesystem::path& folder);

  /// The manifest goes in last, so a reader meets the old bundle or the new one. Returns its bytes.
  [[nodiscard]] std::uint64_t write(const BundleContents& contents) const;

 private:
  std::filesystem::path folder_;
  WriterLock lock_;
};

}  // namespace structjit::cache
