#include "runtime/engine/session.hpp"

#include <list>

#include "core/environment.hpp"
#include "core/host_limits.hpp"
#include "core/log.hpp"
#include "core/nvtx.hpp"
#include "core/text.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/recording.hpp"

namespace structjit {
namespace {

/// Longer than a compile takes. Past it, the lock's holder has probably been stopped.
constexpr std::chrono::seconds kCompilePatience{10};

struct Missing {
  std::size_t position;
  std::string key;
  std::optional<Binary> binary{};
};

constinit std::atomic<Session*> the_default_session{nullptr};
constinit std::atomic<int> the_default_num_threads{0};
constinit std::mutex defaults_mutex;

std::string absolute(const std::string& path) {
  std::error_code error;
  const std::string result = std::filesystem::absolute(path, error);
  return error ? path : result;
}

void make_default(const Settings& settings) {
  Session& session = session_for(settings);
  the_default_num_threads = settings.num_threads;
  the_default_session = &session;
}

}  // namespace

KernelLibrary::Loaded KernelLibrary::load(Backend& backend, std::span<const KernelInstance> kernels,
                                          const Target& target) {
  std::vector<LoadedKernel> loaded(kernels.size());
  std::vector<Missing> missing;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    std::string key = key_of(compile_job(kernels[i], target));
    if (const auto found = find(backend, kernels[i], key)) {
      loaded[i] = *found;
    } else if (settings_.jit) {
      missing.push_back({i, std::move(key)});
    } else {
      return {};
    }
  }

  if (missing.size() > 1) {
    run_on_all_cores(missing.size(), [&](std::size_t i) {
      auto& [position, key, binary] = missing[i];
      const ForkGate gate;
      const cache::KeyLock lock = store_.lock(key, kCompilePatience);
      if (!store_.read(cache::Shelf::kernels, key))
        binary = compile_and_store(kernels[position], target, key);
    });
  }
  for (const auto& [position, key, binary] : missing) {
    loaded[position] = binary && !find_loaded(backend, key)
                           ? remember(backend, key, backend.load(kernels[position], *binary))
                           : find_or_compile(backend, kernels[position], target, key);
  }
  return loaded;
}

KernelLibrary::Loaded KernelLibrary::load(Backend& backend, std::span<const KernelInstance> kernels,
                                          const BundleSource& source) {
  std::vector<LoadedKernel> loaded;
  for (const KernelInstance& kernel : kernels) {
    if (const auto found = load_bundled(backend, kernel, source)) loaded.push_back(*found);
  }
  if (loaded.size() == kernels.size()) return loaded;
  // A GPU may refuse all code of the bundle's target. A CPU's own instructions could round
  // otherwise.
  const bool is_gpu = source.target.kind == DeviceKind::cuda;
  return load(backend, kernels, is_gpu ? backend.target() : source.target);
}

std::optional<LoadedKernel> KernelLibrary::find(Backend& backend, const KernelInstance& kernel,
                                                const std::string& key) {
  const std::optional<LoadedKernel> loaded = find_loaded(backend, key);
  return loaded ? loaded : load_stored(backend, kernel, key);
}

LoadedKernel KernelLibrary::find_or_compile(Backend& backend, const KernelInstance& kernel,
                                            const Target& target, const std::string& key) {
  const cache::KeyLock lock = store_.lock(key, kCompilePatience);
  if (const auto made_meanwhile = find(backend, kernel, key)) return *made_meanwhile;
  const Binary binary = compile_and_store(kernel, target, key);
  return remember(backend, key, backend.load(kernel, binary));
}

Binary KernelLibrary::compile_and_store(const KernelInstance& kernel, const Target& target,
                                        const std::string& key) {
  log(LogLevel::info, "compiling ", kernel.name, " for ", target.architecture, " as ", key);
  const NvtxRange range(concat("compile ", kernel.name));
  const CompileJob job = compile_job(kernel, target);
  Binary binary = compile(job, target, settings_.nvrtc_library);
  log(LogLevel::debug, kernel.source, binary.log);
  store_.write(cache::Shelf::kernels, key, to_entry(kernel, job, target, binary));
  return binary;
}

std::optional<LoadedKernel> KernelLibrary::load_bundled(Backend& backend,
                                                        const KernelInstance& kernel,
                                                        const BundleSource& source) {
  const std::string key = key_of(compile_job(kernel, source.target));
  if (auto loaded = find_loaded(backend, key)) return loaded;
  const std::string path = source.bundle->path_of(cache::Shelf::kernels, key);
  std::optional<cache::Entry> entry = source.bundle->read(cache::Shelf::kernels, key);
  const std::optional<Binary> binary = entry ? binary_from_entry(std::move(*entry)) : std::nullopt;
  if (!binary) {
    const GatedLock lock(mutex_);
    if (unreadable_.insert(path).second) log(LogLevel::warning, fault_of(*source.bundle, path));
    return {};
  }
  LoadedKernel loaded;
  try {
    loaded = backend.load(kernel, *binary);
  } catch (const Error& error) {
    if (!settings_.jit) throw;
    log(LogLevel::warning, "compiling afresh in place of ", path, ": ", error.what());
    return {};
  }
  ++counters.bundle_hits;
  log(LogLevel::debug, "loaded ", kernel.name, " for ", source.target.architecture, " from ", path);
  return remember(backend, key, loaded);
}

std::optional<LoadedKernel> KernelLibrary::find_loaded(Backend& backend, const std::string& key) {
  const GatedLock lock(mutex_);
  const auto found = loaded_.find({&backend, key});
  return found == loaded_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<LoadedKernel> KernelLibrary::load_stored(Backend& backend,
                                                       const KernelInstance& kernel,
                                                       const std::string& key) {
  std::optional<cache::Entry> entry = store_.read(cache::Shelf::kernels, key);
  const std::optional<Binary> binary = entry ? binary_from_entry(std::move(*entry)) : std::nullopt;
  if (!binary) return {};
  try {
    const LoadedKernel loaded = backend.load(kernel, *binary);
    ++counters.disk_hits;
    log(LogLevel::debug, "loaded ", kernel.name, " from the cache entry ", key);
    return remember(backend, key, loaded);
  } catch (const Error& error) {
    // A host with a newer driver may share this cache.
    if (!settings_.jit) throw;
    log(LogLevel::info, "passing over the cache entry ", key, ": ", error.what());
    return {};
  }
}

LoadedKernel KernelLibrary::remember(Backend& backend, const std::string& key,
                                     LoadedKernel kernel) {
  const GatedLock lock(mutex_);
  return loaded_.try_emplace({&backend, key}, kernel).first->second;
}

Session::Session(Settings settings, Forced forced)
    : settings_(std::move(settings)),
      forced_(std::move(forced)),
      record_file_(absolute(settings_.record_file)),
      store_(settings_.cache_dir, settings_.cache_max_bytes),
      kernels_(settings_, store_) {
  for (const std::string& folder : settings_.bundles) bundle_folders_.push_back(absolute(folder));
}

const Bundles& Session::bundles() {
  return bundles_.get([this] { return Bundles(bundle_folders_); });
}

void Session::warn_once(const std::string& topic, const std::function<std::string()>& message) {
  const GatedLock lock(warnings_mutex_);
  if (warned_.insert(topic).second) log(LogLevel::warning, message());
}

void Session::record(const Problem& problem) const {
  if (!record_file_.empty()) record_problem(record_file_, problem);
}

void Session::count_calls(const Problem& problem, Executable& executable) const {
  if (!record_file_.empty())
    executable.plan = counting(std::move(executable.plan), record_file_, problem);
}

Session& session_for(Settings settings, const Forced& forced) {
  if (settings.num_threads < 0) {
    fail(ErrorCode::invalid_argument, "num_threads is ", settings.num_threads,
         ", but must be 0 or more");
  }
  settings.num_threads = 0;

  static constinit std::mutex mutex;
  static constinit Lazy<std::list<Session>> sessions;
  const GatedLock lock(mutex);
  for (Session& session : sessions.get()) {
    if (session.settings() == settings && session.forced() == forced) return session;
  }
  return sessions.get().emplace_back(std::move(settings), forced);
}

Session& default_session() {
  if (the_default_session.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    const GatedLock lock(defaults_mutex);
    if (the_default_session == nullptr) make_default(settings_from_environment());
  }
  return *the_default_session.load(std::memory_order_acquire);
}

int default_num_threads() {
  default_session();
  return the_default_num_threads.load(std::memory_order_relaxed);
}

Settings settings() {
  Settings result = default_session().settings();
  result.num_threads = default_num_threads();
  return result;
}

void set_settings(const Settings& settings) {
  const GatedLock lock(defaults_mutex);
  make_default(settings);
}

}  // namespace structjit
