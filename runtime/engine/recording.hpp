#pragma once

#include <filesystem>
#include <memory>

#include "runtime/engine/plan.hpp"
#include "runtime/engine/problem.hpp"

// Recording into a workload file. Any number of processes may do so at once.
namespace structjit {

/// Adds the Problem unless the file has its bucket, and creates the file if need be.
void record_problem(const std::filesystem::path& path, const Problem& problem);

/// The same Plan, which also counts its calls, with no lock. A thread adds the counts to the file
/// every few seconds, and they are added when the process exits. If that fails, it costs one
/// warning.
std::unique_ptr<const Plan> counting(std::unique_ptr<const Plan> plan,
                                     const std::filesystem::path& path, const Problem& problem);

/// While it lives, this thread's calls are not counted: they are the tuner's, not the program's.
class UncountedScope {
 public:
  UncountedScope();
  ~UncountedScope();
  UncountedScope(const UncountedScope&) = delete;
  UncountedScope& operator=(const UncountedScope&) = delete;

 private:
  bool was_uncounted_;
};

}  // namespace structjit
