#include "autotune/preseed.hpp"

#include <fcntl.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "autotune/records.hpp"
#include "cache/document.hpp"
#include "core/host_limits.hpp"
#include "core/locks.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/workload.hpp"
#include "runtime/ops/common/dense_copies.hpp"

namespace structjit {
namespace {

/// A build that was killed leaves a bundle with no targets, and perhaps no workload.
std::vector<Problem> problems_of(const cache::Bundle& bundle) {
  if (bundle.manifest().targets.empty()) return {};
  return read_workload_to_run(bundle.workload_path(), settings()).problems;
}

std::vector<Target> native_targets() {
  std::vector<Target> targets;
  for (const Device device : devices()) targets.push_back(native_target(device));
  if (targets.empty())
    fail(ErrorCode::unavailable, "the target is native, but no device is usable");
  return targets;
}

/// What a bundle is built from.
struct Inputs {
  std::vector<Problem> problems;
  std::map<std::string, Target> targets;
  Records records;

  void add_target(const std::string& name) {
    const std::string given = lower_case(name);
    for (const Target& target :
         given == "native" ? native_targets() : std::vector{named_target(given)})
      targets.emplace(target.architecture, target);
  }

  /// Returns whether the bundle had anything that these lacked.
  bool add(const cache::Bundle& bundle) {
    const auto size = [&] { return problems.size() + targets.size() + records.size(); };
    const std::size_t before = size();
    std::ranges::copy(problems_of(bundle), std::back_inserter(problems));
    problems = without_repeats(problems);
    records.merge(bundled_records(bundle));
    for (const auto& target : bundle.manifest().targets) add_target(target.name);
    return size() != before;
  }

  /// Throws an Error if a bundle of these would lose part of `earlier`.
  void check_covers(const cache::Bundle& earlier) const {
    std::vector<Problem> all = problems;
    std::ranges::copy(problems_of(earlier), std::back_inserter(all));
    std::vector<std::string> lost;
    if (const std::size_t count = without_repeats(all).size() - problems.size())
      lost.push_back(counted(count, "problem"));
    if (const auto count = std::ranges::count_if(
            earlier.manifest().records, [&](const auto& key) { return !records.contains(key); }))
      lost.push_back(counted(count, "tuning record"));
    for (const auto& target : earlier.manifest().targets) {
      if (!targets.contains(target.name)) lost.push_back("the target " + target.name);
    }
    if (lost.empty()) return;
    fail(ErrorCode::invalid_argument, "the bundle ", earlier.folder().string(), " would lose ",
         join(lost, " and "),
         "; give it as the workload to add to it, or pass --replace to write over it");
  }
};

/// What `read` makes of a folder that no other process is halfway through writing.
template <class Read>
void between_writes(const std::string& folder, const Read& read) {
  std::optional<cache::WriterLock> lock;
  if (std::error_code error; std::filesystem::is_directory(folder, error))
    lock.emplace(folder, O_RDONLY | O_DIRECTORY);
  read();
}

Inputs read_inputs(const std::string& workload, const PreseedOptions& options) {
  Inputs inputs{{}, {}, read_records(options.records)};
  for (const std::string& name : options.targets) inputs.add_target(name);
  if (std::error_code error; std::filesystem::is_directory(workload, error)) {
    between_writes(workload, [&] { inputs.add(cache::Bundle(workload)); });
  } else if (!workload.empty()) {
    inputs.problems = read_workload_to_run(workload, settings()).problems;
  }
  for (const std::string& entry : options.problems) {
    std::ranges::copy(parse_workload_entry(entry, operations()),
                      std::back_inserter(inputs.problems));
  }
  inputs.problems = without_repeats(inputs.problems);
  if (inputs.problems.empty()) fail(ErrorCode::invalid_argument, "the workload has no problems");
  if (inputs.targets.empty()) {
    fail(ErrorCode::invalid_argument,
         "no target was named; name one such as sm_90, x86-64-v3 or native");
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

/// By key.
using Binaries = std::map<std::string, Binary>;

class Builder {
 public:
  /// It compiles what `binaries` lacks, and adds that there.
  Builder(const Inputs& inputs, Binaries& binaries, const PreseedProgress& progress)
      : inputs_(inputs), binaries_(binaries), progress_(progress) {
    contents_.library_version = version();
    contents_.workload = to_workload(inputs.problems);
    if (contents_.workload.size() > kMaxWorkloadBytes) {
      fail(ErrorCode::invalid_argument, "the bundle's workload would be past the limit of ",
           kMaxWorkloadBytes >> 20, " MiB; build several bundles");
    }
    for (const auto& [key, record] : inputs.records) models_.insert(record.device_model);
    for (const auto& [name, target] : inputs.targets) add_target(target);
  }

  [[nodiscard]] const cache::BundleContents& contents() const { return contents_; }

 private:
  /// The inputs' Problems, all their descendants, and the copy that any call may need.
  [[nodiscard]] std::vector<Problem> problems() const {
    std::vector<Problem> all = inputs_.problems;
    all.push_back(ops::common::copy_problem());
    return with_descendants(std::move(all));
  }

  void add_target(const Target& target) {
    std::map<std::string, KernelInstance> by_source;
    const auto add = [&](const Problem& bucket, const Config& config) {
      const auto plan = bucket.operation->plan(bucket, config, target);
      for (const KernelInstance& kernel : plan->kernels()) by_source.emplace(kernel.source, kernel);
    };
    const auto add_first_choice = [&](const Problem& bucket) {
      add(bucket, bucket.operation->candidates(bucket, target).front());
    };
    std::set<std::pair<const Operation*, std::vector<std::int64_t>>> fallbacks;
    for (const Problem& problem : problems()) {
      const Problem bucket = bucket_of(problem);
      add_first_choice(bucket);
      for (const Problem& fallback : fallbacks_of(bucket)) {
        if (fallbacks.emplace(fallback.operation, fallback.values).second)
          add_first_choice(fallback);
      }
      for (const Config& config : take_records(bucket, target)) add(bucket, config);
    }
    std::vector<KernelInstance> kernels;
    kernels.reserve(by_source.size());
    for (auto& [source, kernel] : by_source) kernels.push_back(std::move(kernel));
    compile_all(kernels, target);
  }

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
  void compile_all(const std::vector<KernelInstance>& kernels, const Target& target) {
    const std::string nvrtc_library = settings().nvrtc_library;
    std::vector<Binary*> binaries(kernels.size());
    std::ranges::transform(kernels, binaries.begin(), [&](const KernelInstance& kernel) {
      return &binaries_[key_of(compile_job(kernel, target))];
    });
    std::mutex mutex;
    std::size_t done = 0;
    progress_(target.architecture, done, kernels.size());
    run_on_all_cores(kernels.size(), [&](std::size_t i) {
      if (binaries[i]->bytes.empty()) {
        *binaries[i] = cache::within(concat(kernels[i].name, " for ", target.architecture), [&] {
          return compile(compile_job(kernels[i], target), target, nvrtc_library);
        });
      }
      const GatedLock lock(mutex);
      progress_(target.architecture, ++done, kernels.size());
    });
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const CompileJob job = compile_job(kernels[i], target);
      contents_.kernels.emplace(key_of(job), to_entry(kernels[i], job, target, *binaries[i]));
    }
    const Binary& any = *binaries.front();
    // Any driver of the compiler's major version runs its cubins.
    const int driver = target.kind == DeviceKind::cuda ? any.compiler_version / 1000 * 1000 : 0;
    contents_.targets.push_back({target.architecture,
                                 concat(any.compiler, " ", version_text(any.compiler_version)),
                                 driver});
  }

  const Inputs& inputs_;
  Binaries& binaries_;
  const PreseedProgress& progress_;
  std::set<std::string> models_;
  cache::BundleContents contents_;
};

PreseedResult result_of(const Inputs& inputs, const cache::BundleContents& contents,
                        std::uint64_t bytes) {
  const int driver =
      std::ranges::max(contents.targets, {}, &cache::BundledTarget::minimum_driver).minimum_driver;
  return {.problems = inputs.problems.size(),
          .kernels = contents.kernels.size(),
          .bytes = bytes,
          .records_used = contents.records.size(),
          .records_passed_over = inputs.records.size() - contents.records.size(),
          .minimum_driver = driver > 0 ? driver_text(driver) : ""};
}

}  // namespace

Target native_target(Device device) {
  const Target& own = backend_of(device).target();
  const std::vector<Target> runs = named_targets_for(own);
  if (runs.empty()) {
    fail(ErrorCode::unavailable, "no bundle can be built for ", device, ", which is ",
         own.architecture, "; name the other devices' targets");
  }
  return runs.front();
}

PreseedResult preseed(const std::string& workload, const std::string& output,
                      const PreseedOptions& options) {
  return preseed_with_progress(
      workload, output, options, [](std::string_view target, std::size_t done, std::size_t total) {
        log(LogLevel::info, "preseeding ", target, ": ", done, " of ", counted(total, "kernel"));
      });
}

PreseedResult preseed_with_progress(const std::string& workload, const std::string& output,
                                    const PreseedOptions& options,
                                    const PreseedProgress& progress) {
  Inputs inputs = read_inputs(workload, options);
  std::error_code absent;
  const bool adds = std::filesystem::equivalent(workload, output, absent);
  const auto check_output = [&] {
    const std::optional<cache::Bundle> earlier = cache::bundle_at(output);
    if (earlier && !adds && !options.replace) inputs.check_covers(*earlier);
  };
  between_writes(output, check_output);
  cache::check_can_write_in(output);

  // Compiling may take minutes, so the folder is locked only afterwards. If another process has
  // added to it by then, its additions are compiled too.
  for (Binaries binaries;;) {
    const Builder builder(inputs, binaries, progress);
    const cache::BundleWriter writer(output);
    if (adds && inputs.add(cache::Bundle(output))) continue;
    check_output();
    return result_of(inputs, builder.contents(), writer.write(builder.contents()));
  }
}

}  // namespace structjit
