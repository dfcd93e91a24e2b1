#pragma once

#include <optional>

#include <structjit/settings.hpp>

#include "cache/store.hpp"
#include "core/locks.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/executable.hpp"
#include "runtime/engine/kernel_library.hpp"

namespace structjit {

/// What a test or a benchmark puts in the place of selection: see with_config and with_fallback.
struct Forced {
  std::optional<Config> config{};
  std::size_t fallback_steps = 0;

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
  /// They are opened on first use.
  [[nodiscard]] const Bundles& bundles();

  /// Adds a Problem to the workload file, if the Settings name one.
  void record(const Problem& problem) const;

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
};

/// Throws an Error that names a setting that makes no sense.
Session& session_for(Settings settings, const Forced& forced = {});

/// These follow set_settings.
Session& default_session();
int default_num_threads();

}  // namespace structjit
