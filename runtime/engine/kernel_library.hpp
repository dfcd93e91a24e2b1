#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <structjit/settings.hpp>

#include "cache/store.hpp"
#include "runtime/core/backend.hpp"
#include "runtime/engine/bundles.hpp"

namespace structjit {

/// Finds a kernel in memory, else on disk, else compiles and stores it. It needs a DeviceScope.
class KernelLibrary {
 public:
  KernelLibrary(const Settings& settings, cache::Store& store)
      : settings_(settings), store_(store) {}

  /// Empty if the kernel would have to be compiled, and the JIT is off.
  std::optional<LoadedKernel> load(Backend& backend, const Kernel& kernel);

  /// Looks in memory and in that bundle alone. Empty, with a warning, if its file is damaged.
  std::optional<LoadedKernel> load(Backend& backend, const Kernel& kernel,
                                   const BundleSource& source);

 private:
  std::optional<LoadedKernel> find_loaded(Backend& backend, const std::string& key);
  std::optional<LoadedKernel> load_stored(Backend& backend, const Kernel& kernel,
                                          const std::string& key);
  LoadedKernel remember(Backend& backend, const std::string& key, LoadedKernel kernel);

  const Settings& settings_;
  cache::Store& store_;
  std::mutex mutex_;
  std::map<std::pair<Backend*, std::string>, LoadedKernel> loaded_;
};

}  // namespace structjit
