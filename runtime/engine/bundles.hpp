#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <structjit/settings.hpp>

#include "cache/bundle.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/kernel.hpp"

namespace structjit {

/// One target of one bundle.
struct BundleSource {
  const cache::Bundle* bundle;
  Target target;
};

/// The bundles that some Settings name. One that does not open costs a warning.
class Bundles {
 public:
  explicit Bundles(const std::vector<std::string>& folders);

  [[nodiscard]] const std::vector<cache::Bundle>& opened() const { return opened_; }
  /// Why each of the others did not open.
  [[nodiscard]] const std::vector<std::string>& failures() const { return failures_; }

  /// Those whose code the device runs: the best target first, and then in the order of the folders.
  [[nodiscard]] std::vector<BundleSource> sources_for(const Target& device) const;
  /// Those that serve a bucket. A CPU's generic code gives way where the JIT would do better.
  [[nodiscard]] std::vector<BundleSource> sources_for(const Target& device, const Problem& bucket,
                                                      const Settings& settings) const;

  /// Says what keeps each bundle from serving the device as it was meant to.
  [[nodiscard]] std::vector<std::string> mismatches(const Target& device) const;

  /// The end of a message about a miss: the command that adds the Problem.
  [[nodiscard]] std::string remedy_for(const Problem& problem, const Target& device) const;

 private:
  std::vector<cache::Bundle> opened_;
  std::vector<std::string> failures_;
};

/// Says what is wrong with a bundle's file that could not be read, and how to mend it.
std::string fault_of(const cache::Bundle& bundle, const std::filesystem::path& file);

/// The Problems that a bundle was built for. If their file cannot be read, it adds to `faults`.
std::vector<Problem> bundled_problems(const cache::Bundle& bundle,
                                      std::vector<std::string>& faults);

/// A Config all of whose kernels a bundle lists.
struct BundledChoice {
  BundleSource source;
  Problem bucket;  ///< The one that was asked for, or one of its fallbacks.
  Config config;
};

/// The ways in which bundles can serve a bucket on a device. Each list has the best first.
///
/// Plans are made for the bundle's own Target, as they were when it was built. So a card with more
/// or fewer multiprocessors, for which the policy would choose otherwise, still finds its kernels.
class BundledChoices {
 public:
  BundledChoices(std::vector<BundleSource> sources, const Target& device, Problem bucket)
      : sources_(std::move(sources)), device_(device), bucket_(std::move(bucket)) {}

  /// What tuning chose on this model of device.
  [[nodiscard]] std::vector<BundledChoice> recorded() const;
  [[nodiscard]] std::vector<BundledChoice> first_choices() const;
  /// Any other candidate, and then those of each fallback. These may be slow.
  [[nodiscard]] std::vector<BundledChoice> substitutes() const;
  /// Every candidate of one bucket.
  [[nodiscard]] std::vector<BundledChoice> candidates_of(const Problem& bucket) const;

  /// The fault of each file that these need, and that cannot be read.
  [[nodiscard]] std::vector<std::string> faults() const;

 private:
  void add_if_listed(std::vector<BundledChoice>& choices, const BundledChoice& choice) const;

  std::vector<BundleSource> sources_;
  const Target& device_;
  Problem bucket_;
};

/// The Config of that name, if the policy offers it to a device that runs `target` and has so many
/// multiprocessors. 0 stands for the target's own number.
std::optional<Config> offered_config(const Problem& bucket, Target target, int multiprocessors,
                                     std::string_view name);

/// "CUDA 13.0 (driver 580)".
std::string driver_text(int version);

}  // namespace structjit
