#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <structjit/settings.hpp>

#include "cache/store.hpp"
#include "core/locks.hpp"
#include "runtime/backend.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/executable.hpp"
#include "runtime/engine/specializations.hpp"
#include "runtime/engine/tuned_sizes.hpp"

namespace structjit {

/// Finds a kernel in memory, else on disk, else compiles and stores it. It needs a DeviceScope.
class KernelLibrary {
 public:
  KernelLibrary(const Settings& settings, cache::Store& store)
      : settings_(settings), store_(store) {}

  using Loaded = std::optional<std::vector<LoadedKernel>>;

  /// Missing kernels are compiled side by side, but only the caller's thread calls the back end.
  /// Empty if one is missing, and the JIT is off. The device must run the code of `target`.
  Loaded load(Backend& backend, std::span<const KernelInstance> kernels, const Target& target);

  /// Looks in that bundle first. A kernel that is damaged, or that the driver refuses, costs a
  /// warning, and is then looked for or compiled like any other.
  Loaded load(Backend& backend, std::span<const KernelInstance> kernels,
              const BundleSource& source);

 private:
  std::optional<LoadedKernel> load_bundled(Backend& backend, const KernelInstance& kernel,
                                           const BundleSource& source);
  std::optional<LoadedKernel> find(Backend& backend, const KernelInstance& kernel,
                                   const std::string& key);
  LoadedKernel find_or_compile(Backend& backend, const KernelInstance& kernel, const Target& target,
                               const std::string& key);
  Binary compile_and_store(const KernelInstance& kernel, const Target& target,
                           const std::string& key);
  std::optional<LoadedKernel> find_loaded(Backend& backend, const std::string& key);
  std::optional<LoadedKernel> load_stored(Backend& backend, const KernelInstance& kernel,
                                          const std::string& key);
  LoadedKernel remember(Backend& backend, const std::string& key, LoadedKernel kernel);

  const Settings& settings_;
  cache::Store& store_;
  std::mutex mutex_;
  std::map<std::pair<Backend*, std::string>, LoadedKernel> loaded_;
  std::set<std::string> unreadable_;  ///< Bundled files, each of which has had its warning.
};

/// What a test or a benchmark puts in the place of selection: see with_config and with_fallback.
struct Forced {
  std::optional<Config> config{};
  std::size_t fallback_steps = 0;
  const Operation* only = nullptr;  ///< If given, the others take their first choice.

  friend bool operator==(const Forced&, const Forced&) = default;
};

/// What the process has chosen and loaded under one set of Settings. Streams with equal Settings
/// share one, whatever their thread counts, and it is never destroyed.
class Session {
 public:
  Session(Settings settings, Forced forced);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Forced& forced() const { return forced_; }
  [[nodiscard]] cache::Store& store() { return store_; }
  [[nodiscard]] KernelLibrary& kernels() { return kernels_; }
  [[nodiscard]] ExecutableTable& executables() { return executables_; }
  [[nodiscard]] TunedSizes& tuned_sizes() { return tuned_sizes_; }
  [[nodiscard]] Specializations& specializations() { return specializations_; }
  /// They are opened on first use.
  [[nodiscard]] const Bundles& bundles();

  /// Logs a warning, unless there has been one on that topic.
  void warn_once(const std::string& topic, const std::function<std::string()>& message);

  /// Adds a Problem to the workload file, if the Settings name one.
  void record(const Problem& problem) const;
  /// Likewise has its calls counted there.
  void count_calls(const Problem& problem, Executable& executable) const;

 private:
  Settings settings_;
  Forced forced_;
  // Both are absolute, so that a later change of directory does no harm.
  std::vector<std::string> bundle_folders_;
  std::string record_file_;
  Lazy<Bundles> bundles_;
  cache::Store store_;
  KernelLibrary kernels_;
  ExecutableTable executables_;
  TunedSizes tuned_sizes_{store_};
  Specializations specializations_;
  std::mutex warnings_mutex_;
  std::set<std::string> warned_;
};

/// Throws an Error that names a setting that makes no sense.
Session& session_for(Settings settings, const Forced& forced = {});

/// These follow set_settings.
Session& default_session();
int default_num_threads();

}  // namespace structjit
