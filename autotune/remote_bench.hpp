#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <structjit/deploy.hpp>

#include "runtime/engine/bench.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/workload.hpp"

namespace structjit {

using Message = std::vector<std::string>;
using Seconds = std::chrono::duration<double>;

/// The caller asked to stop.
class Interrupted : public std::exception {};

class WorkerProcess;

/// A candidate could not be run. The message is its verdict.
class CandidateFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A Bench in a worker process, which is started afresh after any candidate that may have spoiled
/// it. Every function may throw Interrupted, or an Error for what is not a candidate's doing.
class RemoteBench {
 public:
  /// Throws an Error if the timeout is out of range.
  RemoteBench(Device device, const TuneOptions& options);
  ~RemoteBench();

  /// Compiles on all cores, and starts nothing new after `budget`. Failures show up in check().
  void compile(std::span<const std::pair<Problem, Config>> candidates, Seconds budget);

  /// What follows is for this Problem.
  void open(const Problem& problem);
  [[nodiscard]] bool is_cold() const { return is_cold_; }

  /// Says what is wrong with a candidate, or nothing.
  std::string check(const Config& config);
  /// Both throw CandidateFailed.
  Assessment assess(const Config& config);
  double measure(const Config& config);
  /// 0 if memory is short.
  double measure_copy();

 private:
  void start();
  void start_and_open();
  std::string run_candidate(const char* request, const Config& config);
  /// Returns the answer. It rethrows the worker's Error, and drops a worker that is lost.
  std::string ask(const Message& request, Seconds patience);

  Device device_;
  const TuneOptions& options_;
  std::unique_ptr<WorkerProcess> worker_;
  Problem problem_;
  bool is_open_ = false;
  bool is_cold_ = false;
};

/// The worker's side: answers a RemoteBench until that goes away.
void serve_bench();

/// Makes this program its own tuning worker, which so knows the families that it registers. Call it
/// in main, after register_family. True means that this process was such a worker, and should exit.
[[nodiscard]] bool serve_if_worker(int argc, const char* const* argv);

/// Throws an Error unless a clock can wait this long.
void check_seconds(std::string_view name, double seconds);

}  // namespace structjit
