#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "cache/bundle.hpp"
#include "cache/record.hpp"
#include "cache/store.hpp"

// Tuning records on their way between machines.
namespace structjit {

/// One for each model of device and bucket, under its record_key.
using Records = std::map<std::string, cache::Record>;

/// Of two records with one key, a finished search stays, and then the faster winner. So the order
/// in which they are merged makes no difference.
void merge(Records& records, const cache::Record& record);

/// Merges some records files. Throws an Error that names the file and the record.
Records read_records(std::span<const std::string> paths);

/// Both create the file if need be, and take turns with other writers. Both return all that it
/// holds.
Records merge_into_file(const std::filesystem::path& path, const Records& records);
Records replace_in_file(const std::filesystem::path& path, const cache::Record& record);

std::optional<cache::Record> cached_record(cache::Store& store, const std::string& key);
Records cached_records(cache::Store& store);
/// Throws an Error if the cache cannot be written.
void merge_into_cache(cache::Store& store, const Records& records);

/// Throws an Error if one is damaged.
Records bundled_records(const cache::Bundle& bundle);

}  // namespace structjit
