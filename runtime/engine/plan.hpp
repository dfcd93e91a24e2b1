#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <structjit/diagnostics.hpp>

#include "kit/arguments.hpp"
#include "runtime/backend.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

struct Executable;
class Session;

/// Takes the steps of one call, in order: launches, and child Problems with launches of their own.
///
/// A call is issued twice. The rehearsal finds the Problems, adds up the scratch and checks the
/// grids, so a call that cannot be served fails before its first write.
class Launcher {
 public:
  /// What the two passes of a call share.
  struct Call {
    Device device;
    Backend* backend;
    Session* session;
    Queue queue;
    int threads;
  };

  /// What a rehearsal finds.
  struct Needs {
    std::size_t scratch_bytes = 0;
    /// The Problems that nothing serves yet. Their own needs are not counted.
    std::vector<Problem> missing{};
    /// If given, every Problem that runs is added.
    std::vector<CallInfo>* listed = nullptr;
  };

  /// The scratch that is taken while it lives is used again afterwards.
  class Scope {
   public:
    explicit Scope(Launcher& launcher) : launcher_(launcher), start_(launcher.used_) {}
    ~Scope() { launcher_.used_ = start_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Launcher& launcher_;
    std::size_t start_;
  };

  Launcher(const Call& call, Needs& needs);
  /// `scratch` has the bytes that the rehearsal asked for.
  Launcher(const Call& call, void* scratch);

  /// Memory for this call alone, aligned for any kernel. A rehearsal gets only an address.
  [[nodiscard]] void* scratch(std::int64_t bytes);
  void fill(void* data, std::uint8_t byte, std::int64_t bytes);
  void describe(const TensorBox& box, kernels::TensorMap& map) const;

  /// `kernel` is a position in the running Plan's list. An empty grid is passed over.
  void launch(std::size_t kernel, Grid grid, const void* arguments);

  /// Issues the Plan that serves a Problem. `operands` goes to that Plan.
  void run(const ProblemView& problem, const void* operands);
  void run(const Executable& executable, const void* operands);
  /// Has a Problem recorded and served, though this call does not run it. Null until it is served.
  const Executable* require(const ProblemView& problem);

  /// For the CPU. Runs `count` workers side by side, each with a Launcher that keeps to its thread
  /// and has no scratch. So what one launch writes is in that core's cache for the next.
  void run_workers(int count, const std::function<void(int worker, Launcher& own)>& work);
  /// The same for tasks that take scratch and run child Problems. Only task 0 is rehearsed, so it
  /// must need all that any does. A thread uses the same scratch for each of its tasks.
  void run_tasks(std::int64_t count,
                 const std::function<void(std::int64_t task, Launcher& own)>& work);
  /// How many the CPU can run at once. No result may depend on it.
  [[nodiscard]] int threads() const { return call_.threads; }

  [[nodiscard]] Device device() const { return call_.device; }
  [[nodiscard]] bool is_rehearsal() const { return needs_ != nullptr; }

 private:
  const Call& call_;
  Needs* needs_ = nullptr;
  std::span<const LoadedKernel> kernels_;
  std::intptr_t scratch_;
  std::size_t used_ = 0;
};

/// How a bucket of Problems runs under one Config on one Target. Making one needs no device.
class Plan {
 public:
  virtual ~Plan() = default;

  /// Every kernel that `issue` can launch.
  [[nodiscard]] const std::vector<KernelInstance>& kernels() const { return kernels_; }

  /// It must ask for the same things in a call's rehearsal as when it launches.
  /// `operands` is the operation's own description of the call's tensors.
  virtual void issue(const void* operands, Launcher& launcher) const = 0;

 protected:
  /// Returns the kernel's position. One that is there already is not added again.
  std::size_t add(KernelInstance kernel);

 private:
  std::vector<KernelInstance> kernels_;
};

}  // namespace structjit
