#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/cli/commands.hpp"
#include "autotune/records.hpp"
#include "cache/document.hpp"
#include "cache/entry.hpp"
#include "cache/files.hpp"
#include "cache/record.hpp"
#include "cache/store.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit::cli {
namespace {

using cache::Json;
using Days = std::chrono::duration<double, std::chrono::days::period>;

// Looking after the cache. Only files that the library itself named are ever seen or removed.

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

std::string_view name_of(State state) {
  constexpr std::array kNames{"good", "stale", "damaged", "newer", "temporary"};
  return kNames.at(static_cast<std::size_t>(state));
}

/// Kernels and then records, least recently used first. Reading them here does not count as a use.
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

/// What is damaged, stale or abandoned, and the kernels past the limits. No sound record is among
/// it.
std::vector<CachedFile> prunable(std::span<const CachedFile> files, std::uint64_t max_bytes,
                                 Days max_idle) {
  const auto now = std::filesystem::file_time_type::clock::now();
  std::vector<CachedFile> chosen;
  std::uint64_t more_recent_bytes = 0;
  for (std::size_t i = files.size(); i-- > 0;) {
    const CachedFile& own = files[i];
    bool goes = own.state == State::damaged || own.state == State::stale || own.file.is_abandoned();
    if (own.state == State::good && own.kernel) {
      more_recent_bytes += own.file.bytes;
      goes = more_recent_bytes > max_bytes || now - own.file.last_used > max_idle;
    }
    if (goes) chosen.push_back(own);
  }
  return chosen;
}

/// Returns the bytes freed. Throws an Error that names a file that stays.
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

/// Whether a Problem would be served without a compile, and if not, why.
struct Explanation {
  std::string problem;
  bool hit = false;
  std::string config{};
  /// For a hit, where it is. For a miss, how each absent kernel differs from the nearest that
  /// exists.
  std::vector<std::string> reasons{};
};

using Lines = std::vector<std::string>;

/// The lines of generated source, without the words that all of them have.
Lines settings_in(const std::string& source) {
  Lines lines;
  for (const auto& part : std::views::split(source, '\n')) {
    std::string_view line(part.begin(), part.end());
    if (const auto equals = line.find(" = "); equals != std::string_view::npos) {
      line = line.substr(0, line.size() - 1).substr(line.rfind(' ', equals - 1) + 1);
    }
    lines.emplace_back(line);
  }
  return lines;
}

Lines only_in(Lines own, const Lines& other) {
  std::erase_if(own, [&](const std::string& line) { return std::ranges::count(other, line) > 0; });
  return own;
}

struct Difference {
  std::size_t size = 0;
  Lines parts{};

  void add(std::string_view part, const Lines& held, const Lines& wanted) {
    const Lines has = only_in(held, wanted);
    const Lines needs = only_in(wanted, held);
    if (held == wanted) return;
    size += std::max({has.size(), needs.size(), std::size_t{1}});
    parts.push_back(concat(part, " (it has ", has.empty() ? "nothing" : join(has, ", "),
                           "; this needs ", needs.empty() ? "nothing" : join(needs, ", "), ")"));
  }
};

Difference difference_between(const cache::KernelFacts& held, const cache::KernelFacts& wanted) {
  Difference difference;
  difference.add("the configuration", settings_in(held.source), settings_in(wanted.source));
  difference.add("the target", {held.target}, {wanted.target});
  // The flags name the target, so they say nothing more once that differs.
  if (held.target == wanted.target) difference.add("the flags", held.flags, wanted.flags);
  if (held.templates != wanted.templates) {
    ++difference.size;
    difference.parts.push_back(
        concat("the templates (those of structjit ", held.library_version, " are not this one's)"));
  }
  return difference;
}

class Explainer {
 public:
  Explainer(Session& session, const Target& device) : session_(session), device_(device) {
    for (const CachedFile& own : inspect(session.store())) {
      if (own.shelf == cache::Shelf::kernels) kernels_.emplace(own.file.path, own.kernel);
    }
    for (const cache::Bundle& bundle : session.bundles().opened()) {
      for (const std::string& key : bundle.keys(cache::Shelf::kernels)) {
        const auto entry = bundle.read(cache::Shelf::kernels, key);
        kernels_.emplace(bundle.path_of(cache::Shelf::kernels, key),
                         entry ? cache::kernel_facts_from_json(entry->metadata) : std::nullopt);
      }
    }
  }

  [[nodiscard]] Explanation explain(const Problem& problem) const {
    const Problem bucket = bucket_of(problem);
    const std::string json = to_minimal_json(problem);
    const auto sources = session_.bundles().sources_for(device_, bucket, session_.settings());
    const BundledChoices bundled(sources, device_, bucket);
    const auto substitutes =
        session_.settings().deterministic ? bundled.substitutes() : std::vector<BundledChoice>();
    for (const auto& choices : {bundled.recorded(), bundled.first_choices(), substitutes}) {
      for (const auto& [source, served, config] : choices) {
        const Lines absent = absent_kernels(served, config, source.target,
                                            source.bundle->path_of(cache::Shelf::kernels, ""));
        const std::string place =
            concat("in the bundle ", source.bundle->folder().string(), ", for ",
                   source.target.architecture, served == bucket ? "" : ", as a fallback");
        return {json, absent.empty(), to_string(config), absent.empty() ? Lines{place} : absent};
      }
    }

    const Config config = own_choice(bucket);
    const auto cached = session_.store().folder_of(cache::Shelf::kernels);
    Lines reasons = absent_kernels(bucket, config, device_, cached);
    if (reasons.empty()) return {json, true, to_string(config), {"in the cache"}};
    if (!sources.empty()) {
      // Whoever has a bundle for this device wants to know why that one does not serve.
      const auto& [bundle, target] = sources.front();
      reasons = absent_kernels(bucket, bucket.operation->candidates(bucket, target).front(), target,
                               bundle->path_of(cache::Shelf::kernels, ""));
    }
    if (sources.size() < session_.bundles().sources_for(device_).size()) {
      reasons.push_back(concat("with the JIT on, a bundle's generic code gives way; add --target ",
                               named_targets_for(device_).front().architecture));
    }
    std::ranges::copy(session_.bundles().mismatches(device_), std::back_inserter(reasons));
    if (!bundled.substitutes().empty())
      reasons.emplace_back("with the JIT off, a fallback serves it");
    reasons.push_back(session_.bundles().remedy_for(problem, device_));
    return {json, false, to_string(config), reasons};
  }

 private:
  [[nodiscard]] Config own_choice(const Problem& bucket) const {
    const auto record = cached_record(session_.store(), record_key(bucket, device_.model));
    const auto recorded = record && !session_.settings().deterministic
                              ? offered_config(bucket, device_, 0, record->config)
                              : std::nullopt;
    return recorded.value_or(bucket.operation->candidates(bucket, device_).front());
  }

  [[nodiscard]] Lines absent_kernels(const Problem& bucket, const Config& config,
                                     const Target& target,
                                     const std::filesystem::path& shelf) const {
    Lines reasons;
    const auto plan = bucket.operation->plan(bucket, config, target);
    for (const KernelInstance& kernel : plan->kernels()) {
      const CompileJob job = compile_job(kernel, target);
      const auto found = kernels_.find(shelf / key_of(job));
      if (found == kernels_.end()) {
        reasons.push_back(nearest_to(facts_of(kernel, job, target, {})));
      } else if (!found->second) {
        reasons.push_back(concat(kernel.name, ": ", fault_at(found->first)));
      }
    }
    return reasons;
  }

  [[nodiscard]] std::string fault_at(const std::filesystem::path& path) const {
    for (const cache::Bundle& bundle : session_.bundles().opened()) {
      if (path == bundle.path_of(cache::Shelf::kernels, path.filename()))
        return fault_of(bundle, path);
    }
    return path.string() + " is damaged";
  }

  [[nodiscard]] std::string nearest_to(const cache::KernelFacts& wanted) const {
    std::string reason = "no kernel of this name is stored";
    std::size_t least = SIZE_MAX;
    for (const auto& [path, held] : kernels_) {
      if (!held || held->kernel != wanted.kernel) continue;
      const Difference difference = difference_between(*held, wanted);
      if (difference.size >= least) continue;
      least = difference.size;
      reason = least == 0 ? concat("it is stored only in ", path.string())
                          : concat("the nearest, ", path.string(), ", differs in ",
                                   join(difference.parts, " and "));
    }
    return concat(wanted.kernel, ": ", reason);
  }

  Session& session_;
  const Target& device_;
  /// All that the cache and the bundles have. A file that cannot be read has no facts.
  std::map<std::filesystem::path, std::optional<cache::KernelFacts>> kernels_;
};

/// Loads and compiles nothing, so `device` may be a named target.
std::vector<Explanation> explain(Session& session, const Target& device,
                                 std::span<const Problem> problems) {
  const Explainer explainer(session, device);
  std::vector<Explanation> explanations;
  for (const Problem& problem : problems) explanations.push_back(explainer.explain(problem));
  return explanations;
}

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
    checked += bundle.manifest().kernels.size() + bundle.manifest().records.size() + 1;
    bundled_problems(bundle, faults);
    for (const std::filesystem::path& path : bundle.damaged_files()) {
      faults.push_back(fault_of(bundle, path));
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
  const std::uint64_t max_bytes = arguments.max_bytes.value_or(settings().cache_max_bytes);
  const Days max_idle = arguments.idle_days ? Days(*arguments.idle_days) : Days::max();
  return remove_and_say(prunable(inspect(store()), max_bytes, max_idle));
}

Status cache_clear(const Arguments& arguments) {
  std::vector<CachedFile> files = inspect(store());
  std::erase_if(files, [&](const CachedFile& own) {
    return own.shelf == cache::Shelf::records && !arguments.with_records;
  });
  return remove_and_say(files);
}

Status cache_explain(const Arguments& arguments) {
  const std::vector<Problem> problems = problems_named(arguments);
  const Target target = target_named(arguments);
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
