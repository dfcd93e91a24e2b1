#include "autotune/upkeep.hpp"

#include <array>

#include "cache/files.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"

namespace structjit {
namespace {

using State = CachedFile::State;

bool is_current(const cache::KernelFacts& facts, const std::string& key) {
  try {
    return key == key_of({facts.source, included_templates(facts.source, embedded_templates()),
                          facts.flags});
  } catch (const Error&) {
    return false;  // One of its templates is gone.
  }
}

CachedFile inspect(cache::Shelf shelf, const cache::StoredFile& file, std::string_view bytes) {
  if (file.is_temporary()) return {shelf, file, State::temporary};
  const std::optional<cache::Entry> entry = cache::decode(file.name(), bytes);
  if (!entry) return {shelf, file, cache::has_newer_format(bytes) ? State::newer : State::damaged};

  // Its checksum is right, so metadata that does not parse was written by a later version.
  CachedFile found{shelf, file, State::newer};
  if (shelf == cache::Shelf::records) {
    found.record = cache::record_from_json(entry->metadata);
    if (found.record) found.state = State::good;
  } else {
    found.kernel = cache::kernel_facts_from_json(entry->metadata);
    if (found.kernel)
      found.state = is_current(*found.kernel, file.name()) ? State::good : State::stale;
  }
  return found;
}

}  // namespace

std::string_view name_of(State state) {
  constexpr std::array kNames{"good", "stale", "damaged", "newer", "temporary"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::vector<CachedFile> inspect(const cache::Store& store) {
  std::vector<CachedFile> files;
  for (const cache::Shelf shelf : {cache::Shelf::kernels, cache::Shelf::records}) {
    for (const cache::StoredFile& file : store.list(shelf)) {
      if (const auto bytes = cache::read_file(file.path))
        files.push_back(inspect(shelf, file, *bytes));
    }
  }
  return files;
}

std::vector<CachedFile> prunable(std::span<const CachedFile> files, const PruneLimits& limits) {
  const auto now = std::filesystem::file_time_type::clock::now();
  std::vector<CachedFile> chosen;
  std::uint64_t more_recent_bytes = 0;
  for (std::size_t i = files.size(); i-- > 0;) {
    const CachedFile& own = files[i];
    bool goes = own.state == State::damaged || own.state == State::stale || own.file.is_abandoned();
    if (own.state == State::good && own.kernel) {
      more_recent_bytes += own.file.bytes;
      goes = more_recent_bytes > limits.max_bytes ||
             (limits.max_idle && now - own.file.last_used > *limits.max_idle);
    }
    if (goes) chosen.push_back(own);
  }
  return chosen;
}

std::uint64_t remove_files(std::span<const CachedFile> files) {
  std::uint64_t bytes = 0;
  for (const CachedFile& own : files) {
    std::error_code error;
    if (std::filesystem::remove(own.file.path, error)) bytes += own.file.bytes;
    if (error) {
      fail(ErrorCode::unavailable, "could not remove ", own.file.path.string(), ": ",
           error.message());
    }
  }
  return bytes;
}

}  // namespace structjit
