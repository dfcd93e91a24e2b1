#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"
#include "cache/record.hpp"
#include "cache/store.hpp"

// Looking after the cache. Only files that the library itself named are ever seen or removed.
namespace structjit {

struct CachedFile {
  enum class State {
    good,
    stale,  ///< A kernel made from other templates than this version's.
    damaged,
    newer,      ///< In a later format, and so none of this version's business.
    temporary,  ///< Being written, or left by a process that died.
  };

  cache::Shelf shelf;
  cache::StoredFile file;
  State state;
  std::optional<cache::KernelFacts> kernel{};
  std::optional<cache::Record> record{};
};

std::string_view name_of(CachedFile::State state);

/// Kernels and then records, least recently used first. Reading them here does not count as a use.
std::vector<CachedFile> inspect(const cache::Store& store);

struct PruneLimits {
  std::uint64_t max_bytes;
  std::optional<std::chrono::duration<double>> max_idle{};
};

/// What is damaged, stale or abandoned, and the kernels past the limits. No sound record is among
/// it.
std::vector<CachedFile> prunable(std::span<const CachedFile> files, const PruneLimits& limits);

/// Returns the bytes freed. Throws an Error that names a file that stays.
std::uint64_t remove_files(std::span<const CachedFile> files);

}  // namespace structjit
