#include "autotune/explanation.hpp"

#include <algorithm>
#include <ranges>

#include "autotune/records.hpp"
#include "autotune/upkeep.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"

namespace structjit {
namespace {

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
  Explainer(Session& session, const Target& device)
      : session_(session), device_(device), sources_(session.bundles().sources_for(device)) {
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
    const BundledChoices bundled(sources_, device_, bucket);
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
    if (!sources_.empty()) {
      // Whoever has a bundle for this device wants to know why that one does not serve.
      const auto& [bundle, target] = sources_.front();
      reasons = absent_kernels(bucket, bucket.operation->candidates(bucket, target).front(), target,
                               bundle->path_of(cache::Shelf::kernels, ""));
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
    for (const Kernel& kernel : plan->kernels()) {
      const CompileJob job = compile_job(kernel, target);
      const auto found = kernels_.find(shelf / key_of(job));
      if (found == kernels_.end()) {
        reasons.push_back(nearest_to(facts_of(kernel, job, target, {})));
      } else if (!found->second) {
        reasons.push_back(concat(kernel.name, ": ", found->first.string(), " is damaged"));
      }
    }
    return reasons;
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
  std::vector<BundleSource> sources_;
  /// All that the cache and the bundles have. A file that cannot be read has no facts.
  std::map<std::filesystem::path, std::optional<cache::KernelFacts>> kernels_;
};

}  // namespace

std::vector<Explanation> explain(Session& session, const Target& device,
                                 std::span<const Problem> problems) {
  const Explainer explainer(session, device);
  std::vector<Explanation> explanations;
  for (const Problem& problem : problems) explanations.push_back(explainer.explain(problem));
  return explanations;
}

}  // namespace structjit
