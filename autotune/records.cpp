#include "autotune/records.hpp"

#include <tuple>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/digest.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"

namespace structjit {
namespace {

constexpr std::size_t kMaxRecordsBytes = std::size_t{64} << 20;

std::string key_of(const cache::Record& record) {
  try {
    return record_key(problem_from_json(record.problem, operations()), record.device_model);
  } catch (const Error&) {
    // It comes from a later version, with more operations or fields. It is carried along.
    return digest({record.device_model, record.problem});
  }
}

void merge_text(Records& records, const std::filesystem::path& path, std::string_view text) {
  const auto parsed = cache::within(path.string(), [&] { return cache::parse_records_file(text); });
  for (const cache::Record& record : parsed) merge(records, record);
}

template <class Change>
Records change_file(const std::filesystem::path& path, const Change& change) {
  Records records;
  cache::update_user_file(path, kMaxRecordsBytes, [&](std::string_view text) {
    if (!text.empty()) merge_text(records, path, text);
    change(records);
    std::vector<cache::Record> listed;
    for (const auto& [key, record] : records) listed.push_back(record);
    return cache::to_records_file(listed);
  });
  return records;
}

}  // namespace

void merge(Records& records, const cache::Record& record) {
  const auto rank = [](const cache::Record& own) {
    return std::tuple(!own.exhaustive, own.best_seconds() == 0, own.best_seconds(), to_json(own));
  };
  const auto [place, is_new] = records.try_emplace(key_of(record), record);
  if (!is_new && rank(record) < rank(place->second)) place->second = record;
}

Records read_records(std::span<const std::string> paths) {
  Records records;
  for (const std::string& path : paths) {
    merge_text(records, path, cache::read_user_file(path, kMaxRecordsBytes));
  }
  return records;
}

Records merge_into_file(const std::filesystem::path& path, const Records& records) {
  return change_file(path, [&](Records& held) {
    for (const auto& [key, record] : records) merge(held, record);
  });
}

Records replace_in_file(const std::filesystem::path& path, const cache::Record& record) {
  return change_file(path, [&](Records& held) { held.insert_or_assign(key_of(record), record); });
}

std::optional<cache::Record> cached_record(cache::Store& store, const std::string& key) {
  return cache::record_in(store.read(cache::Shelf::records, key));
}

Records cached_records(cache::Store& store) {
  Records records;
  for (const cache::StoredFile& file : store.list(cache::Shelf::records)) {
    if (const auto record = cached_record(store, file.name())) merge(records, *record);
  }
  return records;
}

void merge_into_cache(cache::Store& store, const Records& records) {
  for (const auto& [key, record] : records) {
    Records best{{key, record}};
    if (const auto held = cached_record(store, key)) merge(best, *held);
    if (!store.write(cache::Shelf::records, key, {to_json(best.at(key))})) {
      fail(ErrorCode::invalid_argument, "the cache cannot be written; check STRUCTJIT_CACHE_DIR");
    }
  }
}

Records bundled_records(const cache::Bundle& bundle) {
  Records records;
  for (const std::string& key : bundle.keys(cache::Shelf::records)) {
    const auto record = cache::record_in(bundle.read(cache::Shelf::records, key));
    if (!record) {
      fail(ErrorCode::invalid_argument,
           fault_of(bundle, bundle.path_of(cache::Shelf::records, key)));
    }
    merge(records, *record);
  }
  return records;
}

}  // namespace structjit
