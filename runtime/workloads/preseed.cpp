#include <algorithm>
#include <set>

#include <structjit/deploy.hpp>

#include "cache/document.hpp"
#include "runtime/core/spelling.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/parallel.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/workload.hpp"
#include "runtime/workloads/operations.hpp"
#include "runtime/workloads/records.hpp"

namespace structjit {
namespace {

/// What a bundle is built from.
struct Inputs {
  std::vector<Problem> problems;
  std::map<std::string, Target> targets;
  Records records;

  void add_target(const std::string& name) {
    const Target target = named_target(lower_case(name));
    targets.emplace(target.architecture, target);
  }
};

Inputs read_inputs(const std::string& workload, const PreseedOptions& options) {
  Inputs inputs{{}, {}, read_records(options.records)};
  for (const std::string& name : options.targets) inputs.add_target(name);
  if (std::error_code error; std::filesystem::is_directory(workload, error)) {
    const cache::Bundle earlier(workload);
    inputs.problems = read_workload(earlier.workload_path(), operations());
    inputs.records.merge(bundled_records(earlier));
    for (const auto& target : earlier.manifest().targets) inputs.add_target(target.name);
  } else if (!workload.empty()) {
    inputs.problems = read_workload(workload, operations());
  }
  for (const std::string& entry : options.problems) {
    std::ranges::copy(parse_workload_entry(entry, operations()),
                      std::back_inserter(inputs.problems));
  }
  inputs.problems = without_repeats(inputs.problems);
  if (inputs.problems.empty()) fail(ErrorCode::invalid_argument, "the workload has no problems");
  if (inputs.targets.empty()) {
    fail(ErrorCode::invalid_argument, "no target was named; name one such as sm_90 or x86-64-v3");
  }
  return inputs;
}

/// Whether the device that made a record could be one that runs the target's code.
bool concerns(const cache::Record& record, const Target& target) {
  if (record.architecture.empty()) return true;
  if (!record.architecture.starts_with("sm_")) return target.kind == DeviceKind::cpu;
  const auto runs =
      named_targets_for({.kind = DeviceKind::cuda, .architecture = record.architecture});
  return std::ranges::count(runs, target.architecture, &Target::architecture) > 0;
}

class Builder {
 public:
  explicit Builder(const Inputs& inputs) : inputs_(inputs) {
    contents_.library_version = version();
    contents_.workload = to_workload(inputs.problems);
    for (const auto& [key, record] : inputs.records) models_.insert(record.device_model);
  }

  void add_target(const Target& target) {
    std::map<std::string, Kernel> by_source;
    const auto add = [&](const Problem& bucket, const Config& config) {
      const auto plan = bucket.operation->plan(bucket, config, target);
      for (const Kernel& kernel : plan->kernels()) by_source.emplace(kernel.source, kernel);
    };
    const auto add_first_choice = [&](const Problem& bucket) {
      add(bucket, bucket.operation->candidates(bucket, target).front());
    };
    for (const Problem& problem : inputs_.problems) {
      const Problem bucket = bucket_of(problem);
      add_first_choice(bucket);
      std::ranges::for_each(fallbacks_of(bucket), add_first_choice);
      for (const Config& config : take_records(bucket, target)) add(bucket, config);
    }
    std::vector<Kernel> kernels;
    kernels.reserve(by_source.size());
    for (auto& [source, kernel] : by_source) kernels.push_back(std::move(kernel));
    compile_all(kernels, target);
  }

  [[nodiscard]] const cache::BundleContents& contents() const { return contents_; }

 private:
  /// Bundles the bucket's record of each model of device, and returns their winners.
  std::vector<Config> take_records(const Problem& bucket, const Target& target) {
    std::vector<Config> winners;
    for (const std::string& model : models_) {
      const auto found = inputs_.records.find(record_key(bucket, model));
      if (found == inputs_.records.end() || !concerns(found->second, target)) continue;
      const auto& [key, record] = *found;
      if (auto config = offered_config(bucket, target, record.multiprocessors, record.config)) {
        contents_.records.emplace(key, cache::Entry{to_json(record)});
        winners.push_back(std::move(*config));
      }
    }
    return winners;
  }

  // The cache is left out of this: it may hold another compiler's code, and the bytes would vary.
  void compile_all(const std::vector<Kernel>& kernels, const Target& target) {
    const std::string nvrtc_library = settings().nvrtc_library;
    std::vector<Binary> binaries(kernels.size());
    run_on_all_cores(kernels.size(), [&](std::size_t i) {
      binaries[i] = cache::within(concat(kernels[i].name, " for ", target.architecture), [&] {
        return compile(compile_job(kernels[i], target), target, nvrtc_library);
      });
    });
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const CompileJob job = compile_job(kernels[i], target);
      contents_.kernels.emplace(key_of(job), to_entry(kernels[i], job, target, binaries[i]));
    }
    const Binary& any = binaries.at(0);
    // Any driver of the compiler's major version runs its cubins.
    const int driver = target.kind == DeviceKind::cuda ? any.compiler_version / 1000 * 1000 : 0;
    contents_.targets.push_back({target.architecture,
                                 concat(any.compiler, " ", version_text(any.compiler_version)),
                                 driver});
  }

  const Inputs& inputs_;
  std::set<std::string> models_;
  cache::BundleContents contents_;
};

}  // namespace

PreseedResult preseed(const std::string& workload, const std::string& output,
                      const PreseedOptions& options) {
  const Inputs inputs = read_inputs(workload, options);
  cache::check_bundle_destination(output);
  Builder builder(inputs);
  for (const auto& [name, target] : inputs.targets) builder.add_target(target);

  const cache::BundleContents& contents = builder.contents();
  const int driver =
      std::ranges::max(contents.targets, {}, &cache::BundledTarget::minimum_driver).minimum_driver;
  return {.problems = inputs.problems.size(),
          .kernels = contents.kernels.size(),
          .bytes = cache::write_bundle(output, contents),
          .records_used = contents.records.size(),
          .records_passed_over = inputs.records.size() - contents.records.size(),
          .minimum_driver = driver > 0 ? driver_text(driver) : ""};
}

}  // namespace structjit
