#include <algorithm>
#include <nlohmann/json.hpp>

#include "autotune/cli/commands.hpp"
#include "autotune/cli/output.hpp"
#include "autotune/explanation.hpp"
#include "autotune/records.hpp"
#include "autotune/upkeep.hpp"
#include "cache/document.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit::cli {
namespace {

using cache::Json;
using Days = std::chrono::duration<double, std::chrono::days::period>;

cache::Store& store() { return default_session().store(); }

double idle_days(const cache::StoredFile& file) {
  return Days(std::filesystem::file_time_type::clock::now() - file.last_used).count();
}

Json describe(const CachedFile& own) {
  Json json{{"path", own.file.path.string()},
            {"state", name_of(own.state)},
            {"bytes", own.file.bytes},
            {"idle_days", idle_days(own.file)}};
  if (own.kernel) json["kernel"] = Json::parse(to_json(*own.kernel));
  if (own.record) json["record"] = Json::parse(to_json(*own.record));
  return json;
}

std::string summary_of(const CachedFile& own) {
  if (own.kernel) return concat(own.kernel->kernel, " for ", own.kernel->target);
  if (!own.record) return "";
  return concat(own.record->config, " on ", own.record->device_model, " for ", own.record->problem);
}

Status remove_and_say(const std::vector<CachedFile>& files) {
  const std::uint64_t bytes = remove_files(files);
  print_line(concat("Removed ", counted(files.size(), "file"), ", ", bytes_text(bytes)));
  return Status::success;
}

std::vector<Problem> problems_to_explain(const Arguments& arguments) {
  if (arguments.workload.starts_with('{'))
    return parse_workload_entry(arguments.workload, operations());
  return read_workload(arguments.workload, operations());
}

}  // namespace

Status cache_list(const Arguments& arguments) {
  const std::vector<CachedFile> files = inspect(store());
  if (arguments.json) {
    Json json{{"kernels", Json::array()}, {"records", Json::array()}};
    for (const CachedFile& own : files)
      json[std::string(name_of(own.shelf))].push_back(describe(own));
    print_line(cache::to_text(json, 2));
    return Status::success;
  }
  std::vector<Row> rows{{"file", "state", "size", "days idle", "what"}};
  for (const CachedFile& own : files) {
    rows.push_back({concat(name_of(own.shelf), "/", own.file.name()),
                    std::string(name_of(own.state)), bytes_text(own.file.bytes),
                    rounded(idle_days(own.file)), summary_of(own)});
  }
  print_table(rows);
  return Status::success;
}

Status cache_verify(const Arguments& arguments) {
  const Bundles& bundles = default_session().bundles();
  std::vector<std::string> faults = bundles.failures();
  std::size_t checked = 0;
  for (const CachedFile& own : inspect(store())) {
    ++checked;
    if (own.state != CachedFile::State::damaged) continue;
    faults.push_back(
        concat(own.file.path.string(), " is damaged; `structjit cache prune` removes it"));
  }
  for (const cache::Bundle& bundle : bundles.opened()) {
    checked += bundle.manifest().kernels.size() + bundle.manifest().records.size();
    for (const std::filesystem::path& path : bundle.damaged_files()) {
      faults.push_back(concat(path.string(), " is missing or damaged; build the bundle again"));
    }
  }
  if (arguments.json) {
    print_line(cache::to_text({{"checked", checked}, {"faults", faults}}, 2));
  } else {
    std::ranges::for_each(faults, print_line);
    print_line(concat("Checked ", counted(checked, "file"), ": ", counted(faults.size(), "fault")));
  }
  return faults.empty() ? Status::success : Status::failure;
}

Status cache_prune(const Arguments& arguments) {
  PruneLimits limits{arguments.max_bytes.value_or(settings().cache_max_bytes)};
  if (arguments.idle_days) limits.max_idle = Days(*arguments.idle_days);
  return remove_and_say(prunable(inspect(store()), limits));
}

Status cache_clear(const Arguments& arguments) {
  std::vector<CachedFile> files = inspect(store());
  std::erase_if(files, [&](const CachedFile& own) {
    return own.shelf == cache::Shelf::records && !arguments.with_records;
  });
  return remove_and_say(files);
}

Status cache_explain(const Arguments& arguments) {
  const std::vector<Problem> problems = problems_to_explain(arguments);
  const Target target = arguments.target.empty()
                            ? backend_of(device_named(arguments.device)).target()
                            : named_target(lower_case(arguments.target));
  const std::vector<Explanation> explanations = explain(default_session(), target, problems);
  Json json = Json::array();
  for (const auto& [problem, hit, config, reasons] : explanations) {
    json.push_back({{"problem", Json::parse(problem)},
                    {"hit", hit},
                    {"config", config},
                    {"reasons", reasons}});
    if (!arguments.json) {
      print_line(
          concat(hit ? "hit " : "miss ", problem, ": ", config, "\n  ", join(reasons, "\n  ")));
    }
  }
  if (arguments.json) print_line(cache::to_text(json, 2));
  return std::ranges::all_of(explanations, &Explanation::hit) ? Status::success : Status::failure;
}

Status cache_export(const Arguments& arguments) {
  const Records merged = merge_into_file(arguments.output, cached_records(store()));
  print_line(concat(arguments.output, " has ", counted(merged.size(), "tuning record")));
  return Status::success;
}

Status cache_import(const Arguments& arguments) {
  const Records records = read_records(arguments.records);
  merge_into_cache(store(), records);
  print_line(concat("Merged ", counted(records.size(), "tuning record"), " into the cache"));
  return Status::success;
}

}  // namespace structjit::cli
