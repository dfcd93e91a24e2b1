#pragma once

#include <optional>

#include <structjit/settings.hpp>

#include "cache/store.hpp"
#include "runtime/engine/executable_table.hpp"
#include "runtime/engine/kernel_library.hpp"

namespace structjit {

/// What the process has chosen and loaded under one set of Settings. Streams with equal Settings
/// share one, whatever their thread counts, and it is never destroyed.
class Session {
 public:
  Session(Settings settings, std::optional<Config> forced_config);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const std::optional<Config>& forced_config() const { return forced_config_; }
  [[nodiscard]] cache::Store& store() { return store_; }
  [[nodiscard]] KernelLibrary& kernels() { return kernels_; }
  [[nodiscard]] ExecutableTable& executables() { return executables_; }

 private:
  Settings settings_;
  std::optional<Config> forced_config_;
  cache::Store store_;
  KernelLibrary kernels_;
  ExecutableTable executables_;
};

/// Throws an Error that names a setting that makes no sense.
Session& session_for(Settings settings, const std::optional<Config>& forced_config = {});

/// These follow set_settings.
Session& default_session();
int default_num_threads();

}  // namespace structjit
