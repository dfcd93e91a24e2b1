#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <structjit/settings.hpp>

#include "cache/store.hpp"
#include "runtime/backend.hpp"
#include "runtime/engine/bundles.hpp"

namespace structjit {

/// Finds a kernel in memory, else on disk, else compiles and stores it. It needs a DeviceScope.
class KernelLibrary {
 public:
  KernelLibrary(const Settings& settings, cache::Store& store)
      : settings_(settings), store_(store) {}

  using Loaded = std::optional<std::vector<LoadedKernel>>;

  /// Missing kernels are compiled side by side, but only the caller's thread calls the back end.
  /// Empty if one is missing, and the JIT is off. The device must run the code of `target`.
  Loaded load(Backend& backend, std::span<const Kernel> kernels, const Target& target);

  /// Looks in that bundle first. A kernel that is damaged, or that the driver refuses, costs a
  /// warning, and is then looked for or compiled like any other.
  Loaded load(Backend& backend, std::span<const Kernel> kernels, const BundleSource& source);

 private:
  std::optional<LoadedKernel> load_bundled(Backend& backend, const Kernel& kernel,
                                           const BundleSource& source);
  std::optional<LoadedKernel> find(Backend& backend, const Kernel& kernel, const std::string& key);
  LoadedKernel find_or_compile(Backend& backend, const Kernel& kernel, const Target& target,
                               const std::string& key);
  Binary compile_and_store(const Kernel& kernel, const Target& target, const std::string& key);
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
