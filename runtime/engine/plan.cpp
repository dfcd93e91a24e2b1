#include "runtime/engine/plan.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <exception>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

constexpr std::int64_t kAlignment = 256;
/// No device has memory there, so a rehearsal's scratch overlaps no tensor.
constexpr std::intptr_t kNowhere = std::intptr_t{1} << 61;

}  // namespace

Launcher::Launcher(const Call& call, Needs& needs)
    : call_(call), needs_(&needs), scratch_(kNowhere) {}

Launcher::Launcher(const Call& call, void* scratch)
    : call_(call), scratch_(round_up(std::bit_cast<std::intptr_t>(scratch), kAlignment)) {}

void* Launcher::scratch(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const std::size_t start = std::exchange(used_, used_ + round_up(bytes, kAlignment));
  // An allocator promises less alignment, so the whole has room to move up.
  if (is_rehearsal()) needs_->scratch_bytes = std::max(needs_->scratch_bytes, used_ + kAlignment);
  return std::bit_cast<void*>(scratch_ + start);
}

void Launcher::fill(void* data, std::uint8_t byte, std::int64_t bytes) {
  if (is_rehearsal() || bytes == 0) return;
  call_.backend->fill(call_.queue, data, byte, static_cast<std::size_t>(bytes));
}

void Launcher::describe(const TensorBox& box, kernels::TensorMap& map) const {
  if (!is_rehearsal()) call_.backend->describe(box, &map);
}

void Launcher::launch(std::size_t kernel, Grid grid, const void* arguments) {
  if (call_.device.kind == DeviceKind::cuda &&
      grid.blocks > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::invalid_argument, "the call needs ", grid.blocks,
         " thread blocks, but a GPU takes 2^31 - 1 at most; split the batch");
  }
  if (is_rehearsal() || grid.blocks == 0) return;
  call_.backend->launch(call_.queue, kernels_[kernel], grid, arguments);
}

void Launcher::run(const ProblemView& problem, const void* operands) {
  const Executable* executable = require(problem);
  if (executable == nullptr) return;
  if (is_rehearsal() && needs_->listed != nullptr) [[unlikely]]
    needs_->listed->push_back({to_json(problem.to_problem()), to_string(executable->config), 0});
  run(*executable, operands);
}

void Launcher::run(const Executable& executable, const void* operands) {
  const Scope scope(*this);
  const std::span<const LoadedKernel> parents = std::exchange(kernels_, executable.kernels);
  executable.plan->issue(operands, *this);
  kernels_ = parents;
}

const Executable* Launcher::require(const ProblemView& problem) {
  const Executable* known =
      call_.session->executables().find(call_.device, *problem.operation, problem.bucket);
  if (known != nullptr) [[likely]]
    return known;
  if (!is_rehearsal()) {
    fail(ErrorCode::device_error, "a Plan did not rehearse ", to_json(problem.to_problem()));
  }
  const Problem own = problem.to_problem();
  if (std::ranges::count(needs_->missing, bucket_of(own), bucket_of) == 0)
    needs_->missing.push_back(own);
  return nullptr;
}

void Launcher::run_workers(int count, const std::function<void(int, Launcher&)>& work) {
  if (is_rehearsal()) return;
  const Call alone{call_.device, call_.backend, call_.session, {.num_threads = 1}, 1};
  const auto run_one = [&](int worker) {
    Launcher own(alone, nullptr);
    own.kernels_ = kernels_;
    work(worker, own);
  };
  call_.backend->run_workers(call_.queue, count, std::cref(run_one));
}

void Launcher::run_tasks(std::int64_t count,
                         const std::function<void(std::int64_t, Launcher&)>& work) {
  if (count == 0) return;
  const Call alone{call_.device, call_.backend, call_.session, {.num_threads = 1}, 1};
  // Both passes of the call must know a task's scratch, so both rehearse one.
  Needs own_needs;
  Needs& needs = is_rehearsal() ? *needs_ : own_needs;
  const std::size_t callers_bytes = std::exchange(needs.scratch_bytes, 0);
  Launcher rehearsal(alone, needs);
  rehearsal.kernels_ = kernels_;
  work(0, rehearsal);
  const auto bytes = static_cast<std::int64_t>(std::exchange(needs.scratch_bytes, callers_bytes));

  const auto workers = static_cast<int>(std::min<std::int64_t>(count, threads()));
  const auto memory = std::bit_cast<std::intptr_t>(scratch(workers * bytes));
  std::atomic<std::int64_t> next{0};
  // A child may fail to make its tables, and a caller's pool need not carry exceptions.
  std::atomic_flag has_failed;
  std::exception_ptr failure;
  const auto take_tasks = [&](int worker, Launcher& own) {
    own.scratch_ = memory + worker * bytes;
    try {
      for (std::int64_t task = next++; task < count; task = next++) {
        const Scope scope(own);
        work(task, own);
      }
    } catch (...) {
      if (!has_failed.test_and_set()) failure = std::current_exception();
    }
  };
  run_workers(workers, std::cref(take_tasks));
  if (failure) std::rethrow_exception(failure);
}

std::size_t Plan::add(KernelInstance kernel) {
  const auto position = static_cast<std::size_t>(
      std::ranges::find(kernels_, kernel.source, &KernelInstance::source) - kernels_.begin());
  if (position == kernels_.size()) kernels_.push_back(std::move(kernel));
  return position;
}

}  // namespace structjit
