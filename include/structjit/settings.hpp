#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <structjit/export.hpp>

namespace structjit {

/// How hard to search when a problem is met for the first time and has no tuning record.
enum class TuneMode {
  off,    ///< Take the policy's first choice.
  quick,  ///< Time its top few choices, for about two seconds at most.
  full,   ///< Time all of them.
};

/// Start from `settings()`, which has the environment's values, and change what you need.
struct Settings {
  /// STRUCTJIT_CACHE_DIR. Empty means that nothing is kept on disk.
  std::string cache_dir{};
  /// STRUCTJIT_CACHE_MAX_BYTES. Past it, the kernels used least recently are deleted.
  std::uint64_t cache_max_bytes = std::uint64_t{1} << 30;
  /// STRUCTJIT_JIT. When false, a kernel that is neither bundled nor cached is an error.
  bool jit = true;
  /// STRUCTJIT_TUNE.
  TuneMode tune = TuneMode::quick;
  /// STRUCTJIT_DETERMINISTIC. Choose kernels without regard to timings, so that every process on
  /// the same kind of device gets the same bits.
  bool deterministic = false;
  /// STRUCTJIT_NUM_THREADS. 0 means as many as the affinity mask and the cgroup allow.
  int num_threads = 0;
  /// STRUCTJIT_NVRTC. The path of libnvrtc. Empty means that it is searched for.
  std::string nvrtc_library{};
  /// STRUCTJIT_BUNDLES, where colons separate them. Preseeded folders, which are only read. They
  /// hold code, and are trusted.
  std::vector<std::string> bundles{};
  /// STRUCTJIT_RECORD. Every problem that is met is added to this workload file.
  std::string record_file{};
  /// STRUCTJIT_ALLOW_CODE. Tune, preseed or warm a workload even if it holds users' functions,
  /// which that compiles and may run.
  bool allow_code = false;

  friend bool operator==(const Settings&, const Settings&) = default;
};

/// The settings of streams that have none of their own. The environment is read on first use.
STRUCTJIT_API Settings settings();
STRUCTJIT_API void set_settings(const Settings& settings);

}  // namespace structjit
