#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <structjit/device.hpp>
#include <structjit/export.hpp>
#include <structjit/stream.hpp>

// Shipping a program that never compiles: record its workload (Settings::record_file), tune it,
// preseed a bundle, and name that in Settings::bundles. docs/deploy.md walks through it.
namespace structjit {

/// Adds the calls counted so far to Settings::record_file. That happens anyway every few seconds
/// and at exit, so only a process that ends in another way, such as by _exit, needs this.
STRUCTJIT_API void flush_recording();

/// What became of one problem of a workload.
struct TuneResult {
  enum class State {
    tuned,        ///< Every candidate was tried.
    resumed,      ///< An earlier run had done that.
    partial,      ///< Its share of the budget ran out. This is the best so far.
    not_reached,  ///< The run ended first.
    failed,       ///< No candidate gave the right result, or the problem could not be set up.
  };

  std::string problem;  ///< As JSON.
  State state = State::not_reached;
  std::string config{};  ///< The winner.
  /// Of the policy's first choice, the winner, and a plain copy that moves as many bytes. Each is 0
  /// if it was not timed.
  double first_seconds = 0;
  double best_seconds = 0;
  double copy_seconds = 0;
  /// Candidates that were wrong, faulted, hung or did not compile, and any other cause of failure.
  std::vector<std::string> faults{};
};

struct TuneOptions {
  /// For the whole run. A compile or a timing that has started may end past it.
  double budget_seconds = 600;
  /// A candidate that has not finished after this long has hung.
  double timeout_seconds = 30;
  /// A records file to add to, after each problem. The cache gets the records either way.
  std::string output{};
  /// Receives every candidate's time and verdict, as JSON.
  std::string report{};
  /// Tune the problems that have a record too.
  bool again = false;
  /// Empty the device's cache before every timing, and not only those of large problems. A problem
  /// whose record was timed warm is tuned again.
  bool cold = false;
  /// The structjit program, in which candidates run. Empty means the one installed with the
  /// library.
  std::string tool{};
  /// Called after each problem that is searched, with how many of them are done and in all.
  std::function<void(const TuneResult&, std::size_t done, std::size_t total)> on_progress{};
  /// Asked often. Once it says true the run ends, and keeps the problems that are done.
  std::function<bool()> should_stop{};
};

/// Searches each problem's candidates on `device`, in a worker process that can fault or hang
/// without ending the run. Returns one result for each problem, in the workload's order.
STRUCTJIT_API std::vector<TuneResult> tune_workload(Device device, const std::string& workload,
                                                    const TuneOptions& options = {});

struct PreseedOptions {
  std::vector<std::string> targets{};   ///< "sm_90", "x86-64-v3".
  std::vector<std::string> records{};   ///< Records files.
  std::vector<std::string> problems{};  ///< More entries for the workload, as JSON.
  /// Write over a bundle that has problems, records or targets which the new one lacks.
  bool replace = false;
};

struct PreseedResult {
  std::size_t problems = 0;
  std::size_t kernels = 0;
  std::uint64_t bytes = 0;
  std::size_t records_used = 0;
  /// Those of other problems or targets, or whose winner this version does not offer.
  std::size_t records_passed_over = 0;
  /// "CUDA 13.0 (driver 580)". Empty if no target is a GPU.
  std::string minimum_driver{};
};

/// Builds a bundle in the folder `output`, which must be new, empty or a bundle. It needs no
/// device.
///
/// `workload` is a workload file, or empty, or a bundle, whose problems, records and targets are
/// then all kept. If anything fails to compile, nothing is written. Any number of processes may add
/// to one bundle at once.
STRUCTJIT_API PreseedResult preseed(const std::string& workload, const std::string& output,
                                    const PreseedOptions& options);

struct WarmUpReport {
  std::size_t ready = 0;  ///< Problems that can now run.
  /// One message for each problem that cannot.
  std::vector<std::string> misses{};
  /// Problems that run on a general kernel, for want of their own.
  std::vector<std::string> fallbacks{};
  /// Other problems whose kernels no bundle holds. They run on the cache or the JIT.
  std::vector<std::string> unbundled{};
  /// Bundles that do not open, are damaged, or are for another device, driver or version.
  std::vector<std::string> mismatches{};

  [[nodiscard]] bool ok() const { return misses.empty() && mismatches.empty(); }
};

/// Loads every kernel that a workload's problems need on the stream's device, and their bundled
/// fallbacks. An empty `workload` means those of the stream's bundles. With the JIT on, it also
/// compiles and tunes what is missing. Only a workload that cannot be read is an Error.
STRUCTJIT_API WarmUpReport warm_up(const Stream& stream, const std::string& workload = {});

}  // namespace structjit
