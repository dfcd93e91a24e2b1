#include "runtime/engine/bundles.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "cache/files.hpp"
#include "cache/record.hpp"
#include "core/log.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit {
namespace {

constexpr std::string_view kFromSources =
    "preseed it from its workload and records files, with --replace";

const cache::BundledTarget* find_target(const cache::Bundle& bundle, const Target& target) {
  const std::vector<cache::BundledTarget>& listed = bundle.manifest().targets;
  const auto found = std::ranges::find(listed, target.architecture, &cache::BundledTarget::name);
  return found == listed.end() ? nullptr : &*found;
}

bool driver_runs(const cache::BundledTarget& bundled, const Target& device) {
  return device.driver_version == 0 || device.driver_version >= bundled.minimum_driver;
}

/// Empty if the bundle has code that the device runs.
std::string why_unfit(const cache::Bundle& bundle, const Target& device) {
  std::vector<std::string> names;
  for (const cache::BundledTarget& target : bundle.manifest().targets) names.push_back(target.name);
  std::string reason =
      concat("has code for ", join(names, ", "), ", but none that ", device.architecture, " runs");
  for (const Target& target : named_targets_for(device)) {
    const cache::BundledTarget* bundled = find_target(bundle, target);
    if (bundled == nullptr) continue;
    if (driver_runs(*bundled, device)) return {};
    reason = concat("needs ", driver_text(bundled->minimum_driver),
                    ", but the driver supports CUDA ", version_text(device.driver_version));
  }
  return reason;
}

std::vector<std::string> first_choice_sources(const Problem& bucket, const Target& target) {
  const Operation& operation = *bucket.operation;
  const auto plan = operation.plan(bucket, operation.candidates(bucket, target).front(), target);
  std::vector<std::string> sources;
  for (const KernelInstance& kernel : plan->kernels()) sources.push_back(kernel.source);
  return sources;
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string why_not_open(const std::filesystem::path& folder, const Error& error) {
  constexpr std::string_view kCure =
      "; correct STRUCTJIT_BUNDLES, or build it with structjit preseed";
  std::error_code unknown;
  const auto is_absent = [&](const std::filesystem::path& path) {
    return !std::filesystem::exists(path, unknown) && !unknown;
  };
  if (is_absent(folder)) return concat("there is no such folder", kCure);
  if (is_absent(folder / "bundle.json"))
    return concat("it is not a folder with a bundle.json", kCure);
  if (unknown || access((folder / "bundle.json").c_str(), R_OK) != 0) return error.what();
  return concat(error.what(), "; copy the bundle again, or remove it and preseed it afresh");
}

}  // namespace

std::string fault_of(const cache::Bundle& bundle, const std::filesystem::path& file) {
  const int error = access(file.c_str(), R_OK) == 0 ? 0 : errno;
  const bool is_missing = error == ENOENT || error == ENOTDIR;
  if (error != 0 && !is_missing)
    return concat(file.string(), " cannot be read: ", std::generic_category().message(error));
  if (cache::has_newer_format(cache::read_file(file).value_or("")))
    return concat(file.string(), " has a later format; a newer structjit is needed");
  // Only kernels can be made again from the rest of a bundle.
  const std::string folder = shell_word(bundle.folder().string());
  const bool is_kernel = file == bundle.path_of(cache::Shelf::kernels, file.filename());
  return concat(file.string(), is_missing ? " is missing" : " is damaged",
                "; copy the bundle again, or ",
                is_kernel ? concat("run: structjit preseed ", folder, " --output ", folder)
                          : std::string(kFromSources));
}

std::vector<Problem> bundled_problems(const cache::Bundle& bundle,
                                      std::vector<std::string>& faults) {
  try {
    return read_workload(bundle.workload_path(), operations());
  } catch (const FileError&) {
    faults.push_back(fault_of(bundle, bundle.workload_path()));
  } catch (const Error& error) {
    // It has no checksum, and may be sound but name an operation that this program lacks.
    faults.push_back(
        concat(error.what(), "; if it is damaged, copy the bundle again, or ", kFromSources));
  }
  return {};
}

Bundles::Bundles(const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    try {
      opened_.emplace_back(folder);
    } catch (const Error& error) {
      failures_.push_back(
          concat("the bundle ", folder, " does not open: ", why_not_open(folder, error)));
      log(LogLevel::warning, failures_.back());
    }
  }
}

std::vector<BundleSource> Bundles::sources_for(const Target& device) const {
  std::vector<BundleSource> sources;
  if (opened_.empty()) return sources;
  for (const Target& target : named_targets_for(device)) {
    for (const cache::Bundle& bundle : opened_) {
      const cache::BundledTarget* bundled = find_target(bundle, target);
      if (bundled != nullptr && driver_runs(*bundled, device)) sources.push_back({&bundle, target});
    }
  }
  return sources;
}

std::vector<BundleSource> Bundles::sources_for(const Target& device, const Problem& bucket,
                                               const Settings& settings) const {
  std::vector<BundleSource> sources = sources_for(device);
  if (sources.empty() || device.kind != DeviceKind::cpu || !settings.jit || settings.deterministic)
    return sources;
  const Target best = named_targets_for(device).front();
  std::erase_if(sources, [&](const BundleSource& source) {
    const Target& target = source.target;
    return target.architecture != best.architecture &&
           (target.vector_bytes < best.vector_bytes ||
            first_choice_sources(bucket, target) != first_choice_sources(bucket, best));
  });
  return sources;
}

std::vector<std::string> Bundles::mismatches(const Target& device) const {
  std::vector<std::string> found = failures_;
  // One bundle for each kind of device is a sound way to ship, so one that fits excuses the rest.
  const bool none_fits = sources_for(device).empty();
  for (const cache::Bundle& bundle : opened_) {
    const std::string name = concat("the bundle ", bundle.folder().string(), " ");
    const std::string& built_by = bundle.manifest().library_version;
    if (built_by != version()) {
      found.push_back(
          concat(name, "was built by structjit ", built_by, ", but this is ", version()));
    }
    if (none_fits) found.push_back(name + why_unfit(bundle, device));
  }
  return found;
}

std::string Bundles::remedy_for(const Problem& problem, const Target& device) const {
  const std::vector<Target> targets = named_targets_for(device);
  if (targets.empty()) return concat("no bundle can be built for ", device.architecture);
  const std::string add = concat("--add ", shell_word(to_minimal_json(problem)));
  const std::string target = concat(" --target ", targets.front().architecture);
  if (opened_.empty()) {
    return concat("to add it, name a folder in STRUCTJIT_BUNDLES and run: structjit preseed ", add,
                  target, " --output FOLDER");
  }
  const std::vector<BundleSource> sources = sources_for(device);
  const cache::Bundle& bundle = sources.empty() ? opened_.front() : *sources.front().bundle;
  const std::string folder = shell_word(bundle.folder().string());
  // An earlier GPU's kernel may need more shared memory than this one has, so each gets its own.
  const bool needs_target = sources.empty() || device.kind == DeviceKind::cuda;
  return concat("to add it, run: structjit preseed ", folder, " ", add, needs_target ? target : "",
                " --output ", folder);
}

std::vector<BundledChoice> BundledChoices::recorded() const {
  std::vector<BundledChoice> choices;
  for (const BundleSource& source : sources_) {
    const std::string key = record_key(bucket_, device_.model);
    const auto record = cache::record_in(source.bundle->read(cache::Shelf::records, key));
    if (!record && source.bundle->keys(cache::Shelf::records).contains(key))
      log(LogLevel::warning,
          fault_of(*source.bundle, source.bundle->path_of(cache::Shelf::records, key)));
    if (!record) continue;
    const auto config =
        offered_config(bucket_, source.target, record->multiprocessors, record->config);
    if (config) add_if_listed(choices, {source, bucket_, *config});
  }
  return choices;
}

std::vector<BundledChoice> BundledChoices::first_choices() const {
  std::vector<BundledChoice> choices;
  for (const BundleSource& source : sources_) {
    const Config first = bucket_.operation->candidates(bucket_, source.target).front();
    add_if_listed(choices, {source, bucket_, first});
  }
  return choices;
}

std::vector<BundledChoice> BundledChoices::substitutes() const {
  std::vector<BundledChoice> choices = candidates_of(bucket_);
  for (const Problem& fallback : fallbacks_of(bucket_)) {
    std::ranges::move(candidates_of(fallback), std::back_inserter(choices));
  }
  return choices;
}

std::vector<BundledChoice> BundledChoices::candidates_of(const Problem& bucket) const {
  std::vector<BundledChoice> choices;
  for (const BundleSource& source : sources_) {
    for (const Config& config : bucket.operation->candidates(bucket, source.target)) {
      add_if_listed(choices, {source, bucket, config});
    }
  }
  return choices;
}

std::vector<std::string> BundledChoices::faults() const {
  std::set<std::string> found;
  for (const auto& choices : {recorded(), substitutes()}) {
    for (const auto& [source, bucket, config] : choices) {
      const auto plan = bucket.operation->plan(bucket, config, source.target);
      for (const KernelInstance& kernel : plan->kernels()) {
        const std::string key = key_of(compile_job(kernel, source.target));
        if (!source.bundle->read(cache::Shelf::kernels, key))
          found.insert(
              fault_of(*source.bundle, source.bundle->path_of(cache::Shelf::kernels, key)));
      }
    }
  }
  return {found.begin(), found.end()};
}

void BundledChoices::add_if_listed(std::vector<BundledChoice>& choices,
                                   const BundledChoice& choice) const {
  const auto& [bundle, target] = choice.source;
  const auto plan = choice.bucket.operation->plan(choice.bucket, choice.config, target);
  for (const KernelInstance& kernel : plan->kernels()) {
    // A later GPU may have less shared memory than the one whose code it runs.
    if (kernel.dynamic_shared_bytes > device_.shared_memory_limit) return;
    if (!bundle->manifest().kernels.contains(key_of(compile_job(kernel, target)))) return;
  }
  choices.push_back(choice);
}

std::optional<Config> offered_config(const Problem& bucket, Target target, int multiprocessors,
                                     std::string_view name) {
  if (multiprocessors > 0) target.multiprocessors = multiprocessors;
  for (Config& config : bucket.operation->candidates(bucket, target)) {
    if (to_string(config) == name) return std::move(config);
  }
  return {};
}

std::string driver_text(int version) {
  const char* release = version == 12000   ? " (driver 525)"
                        : version == 13000 ? " (driver 580)"
                                           : "";
  return concat("CUDA ", version_text(version), release);
}

}  // namespace structjit
