#include <algorithm>
#include <set>

#include <structjit/deploy.hpp>

#include "core/float_mode.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit {
namespace {

/// The others only have their kernels loaded. Most are never called, and a fuller table would slow
/// those that are.
constexpr std::size_t kMostInTable = 16384;

std::vector<const cache::Bundle*> bundles_of(const std::vector<BundleSource>& sources) {
  std::vector<const cache::Bundle*> bundles;
  for (const BundleSource& source : sources) {
    if (std::ranges::count(bundles, source.bundle) == 0) bundles.push_back(source.bundle);
  }
  return bundles;
}

std::vector<Problem> problems_of(const std::vector<const cache::Bundle*>& bundles,
                                 std::vector<std::string>& faults) {
  std::vector<Problem> problems;
  for (const cache::Bundle* bundle : bundles) {
    std::ranges::copy(bundled_problems(*bundle, faults), std::back_inserter(problems));
  }
  return without_repeats(problems);
}

/// Loads what the bundles hold for each part of the Problem. Returns whether they hold them all.
bool load_bundled_parts(const StreamState& state, const std::vector<BundleSource>& sources,
                        const Problem& problem) {
  Session& session = state.session();
  const Target& device = state.backend->target();
  const auto choices_in = [&](std::vector<BundleSource> some, const Problem& bucket) {
    const BundledChoices bundled(std::move(some), device, bucket);
    std::vector<BundledChoice> recorded = bundled.recorded();
    return recorded.empty() ? bundled.first_choices() : recorded;
  };
  const std::vector<Problem> parts = with_descendants({problem});
  // The first is the Problem itself, which selection has loaded.
  for (const Problem& part : std::span(parts).subspan(1)) {
    const Problem bucket = bucket_of(part);
    build_first(
        state, session,
        choices_in(session.bundles().sources_for(device, bucket, session.settings()), bucket));
  }
  return std::ranges::none_of(
      parts, [&](const Problem& part) { return choices_in(sources, bucket_of(part)).empty(); });
}

}  // namespace

WarmUpReport warm_up(const Stream& stream, const std::string& workload) {
  const StreamState& state = StreamState::of(stream);
  Session& session = state.session();
  const Target& device = state.backend->target();
  const std::vector<BundleSource> sources = session.bundles().sources_for(device);

  WarmUpReport report{.mismatches = session.bundles().mismatches(device)};
  if (workload.empty() && session.settings().bundles.empty()) {
    report.mismatches.emplace_back("no workload was given, and STRUCTJIT_BUNDLES names no bundle");
  }
  for (const cache::Bundle* bundle : bundles_of(sources)) {
    for (const std::filesystem::path& path : bundle->damaged_files()) {
      report.mismatches.push_back(fault_of(*bundle, path));
    }
  }

  const FloatModeScope default_mode;
  const DeviceScope scope(*state.backend, state.native_queue);
  std::set<std::pair<const Operation*, std::vector<std::int64_t>>> fallbacks;
  for (const Problem& problem : workload.empty()
                                    ? problems_of(bundles_of(sources), report.mismatches)
                                    : read_workload_to_run(workload, session.settings()).problems) {
    try {
      const bool is_substitute = report.ready < kMostInTable
                                     ? executable_for(stream, problem).is_substitute
                                     : select(stream, session, problem).is_substitute;
      const bool is_bundled = load_bundled_parts(state, sources, problem);
      if (is_substitute) {
        report.fallbacks.push_back(to_json(problem));
      } else if (!is_bundled) {
        report.unbundled.push_back(to_json(problem));
      }
      // Loading can stall a GPU, so what an unrecorded call would take is loaded now as well.
      const BundledChoices choices(sources, device, bucket_of(problem));
      for (const Problem& fallback : fallbacks_of(bucket_of(problem))) {
        if (fallbacks.emplace(fallback.operation, fallback.values).second)
          build_first(state, session, choices.candidates_of(fallback));
      }
      ++report.ready;
    } catch (const Error& error) {
      const bool names_problem = error.code() == ErrorCode::cache_miss;
      report.misses.push_back(concat(names_problem ? "" : to_json(problem) + ": ", error.what()));
    }
  }
  return report;
}

}  // namespace structjit
