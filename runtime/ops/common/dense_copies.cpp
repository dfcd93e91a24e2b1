#include "runtime/ops/common/dense_copies.hpp"

#include <bit>

#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/scratch.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/epilogue.hpp"
#include "runtime/ops/common/row_sum.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::common {
namespace {

using kernels::StridedCopyArguments;

struct CopyProblem {};
constexpr std::tuple<> kCopyFields;

class CopyPlan final : public Plan {
 public:
  explicit CopyPlan(bool gpu)
      : block_units_(gpu ? StridedCopyArguments::kThreads : StridedCopyArguments::kCpuBlockUnits) {
    add(KernelSource().instantiate("kit/strided_copy.hpp", "StridedCopy", "strided_copy",
                                   gpu ? StridedCopyArguments::kThreads : 0));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kBlocksPerTask = 8;
    const std::int64_t units = static_cast<const StridedCopyArguments*>(operands)->units;
    launcher.launch(0, {ceil_div(units, block_units_), kBlocksPerTask}, operands);
  }

 private:
  std::int64_t block_units_;
};

/// From a tensor to its dense copy, in the largest units that its address allows.
StridedCopyArguments gather(const Argument& tensor, void* dense) {
  const int size = size_of(tensor.dtype);
  const std::uintptr_t low_bits = reinterpret_cast<std::uintptr_t>(tensor.data) | size | 8;
  const int unit = 1 << std::countr_zero(low_bits);
  StridedCopyArguments copy{tensor.data, dense, unit, 0, 1, {1}, {}, {}};
  const auto add_axis = [&](std::int64_t extent, std::int64_t step) {
    if (extent == 1) return;
    const int last = copy.axes - 1;
    if (last >= 0 && step == copy.extents[last] * copy.from_steps[last]) {
      copy.extents[last] *= extent;
    } else {
      copy.extents[copy.axes] = extent;
      copy.from_steps[copy.axes] = step;
      copy.to_steps[copy.axes++] = copy.units * unit;
    }
    copy.units *= extent;
  };
  add_axis(size / unit, unit);
  for (int axis = tensor.rank() - 1; axis >= 0; --axis)
    add_axis((*tensor.shape)[axis], broadcast_stride(tensor, axis, tensor.rank()) * size);
  return copy;
}

StridedCopyArguments reversed(StridedCopyArguments copy) {
  copy.from = std::exchange(copy.to, const_cast<void*>(copy.from));
  std::swap(copy.from_steps, copy.to_steps);
  return copy;
}

std::vector<Config> candidates(const CopyProblem& /*bucket*/, const Target& /*target*/) {
  return {{"units"}};
}

std::unique_ptr<const Plan> plan(const CopyProblem& /*bucket*/, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<CopyPlan>(target.kind == DeviceKind::cuda);
}

double bytes_moved(const CopyProblem& /*problem*/) { return 0; }

/// A transpose.
std::shared_ptr<const void> set_up_trial(const CopyProblem& /*problem*/, Trial& trial) {
  constexpr std::int64_t kSide = 100;
  const Trial::Input x = trial.input(DType::f32, kSide * kSide, draw_data);
  Trial::Output& y = trial.output("y", DType::f32, kSide * kSide);
  for (const std::int64_t k : spread(64, kSide * kSide))
    y.expected.emplace_back(k, x[k % kSide * kSide + k / kSide]);
  const TensorView<const void> view(trial.device(), DType::f32, x.data, {kSide, kSide}, {1, kSide});
  return std::make_shared<StridedCopyArguments>(gather({"x", &view}, y.data));
}

constexpr OperationOf<CopyProblem, kCopyFields> kStridedCopy{{
    .name = "strided_copy",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

bool needs_copy(const Call& call, const Call::Tensor& tensor) {
  if (call.function().slots[tensor.slot].parameter.is_cache) {
    if (!is_misaligned(tensor.argument)) return false;
    fail(ErrorCode::unsupported_layout, tensor.argument.name, " is not aligned as ",
         tensor.argument.dtype, " must be, so it cannot be used in place");
  }
  const Dims dense = contiguous_strides(tensor.shape);
  bool is_dense = true;
  for (int axis = 0; axis < dense.size(); ++axis)
    is_dense &= tensor.shape[axis] == 1 || tensor.strides[axis] == dense[axis];
  // A GPU's kernels may insist on loads of 16 bytes.
  const bool splits_loads = tensor.argument.device.kind == DeviceKind::cuda &&
                            reinterpret_cast<std::uintptr_t>(tensor.argument.data) % 16 != 0;
  return tensor.argument.has_elements() &&
         (!is_dense || splits_loads || is_misaligned(tensor.argument));
}

void run_on_copies(Call& call) {
  const auto bytes_of = [&](const Call::Tensor& tensor) {
    constexpr std::int64_t kLine = 256;
    if (!needs_copy(call, tensor)) return std::int64_t{0};
    return round_up(element_count(tensor.shape) * size_of(tensor.argument.dtype), kLine);
  };
  std::int64_t bytes = 0;
  for (const Call::Tensor& tensor : call.tensors()) bytes += bytes_of(tensor);
  const StreamState& state = StreamState::of(call.stream());
  const DeviceScope scope(*state.backend, state.native_queue);
  const Scratch scratch(call.stream(), static_cast<std::size_t>(bytes));

  // Outputs are copied in too, since a call may leave part of one as it is.
  std::vector<StridedCopyArguments> before;
  std::vector<StridedCopyArguments> after;
  auto* next = static_cast<char*>(scratch.data());
  for (Call::Tensor& tensor : call.tensors()) {
    if (!needs_copy(call, tensor)) continue;
    before.push_back(gather(tensor.argument, next));
    if (tensor.argument.is_output) after.push_back(reversed(before.back()));
    tensor.argument.data = std::exchange(next, next + bytes_of(tensor));
    tensor.strides = contiguous_strides(tensor.shape);
  }
  const auto copy_all = [&](const std::vector<StridedCopyArguments>& copies) {
    execute(call.stream(), [&](Launcher& launcher) {
      for (const StridedCopyArguments& copy : copies) launcher.run(kStridedCopy.erase({}), &copy);
    });
  };
  copy_all(before);
  call.function().schema.run(call);
  copy_all(after);
}

}  // namespace

void run(Call& call) {
  if (std::ranges::none_of(call.tensors(), is_misaligned, &Call::Tensor::argument)) [[likely]] {
    try {
      call.function().schema.run(call);
      return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported_layout) throw;
    }
  }
  run_on_copies(call);
}

void copy_to_dense(Launcher& launcher, const Argument& from, void* dense) {
  const StridedCopyArguments copy = gather(from, dense);
  launcher.run(kStridedCopy.erase({}), &copy);
}

void copy_from_dense(Launcher& launcher, void* dense, const Argument& to) {
  const StridedCopyArguments copy = reversed(gather(to, dense));
  launcher.run(kStridedCopy.erase({}), &copy);
}

Problem copy_problem() { return kStridedCopy.erase({}); }

extern constinit const Family kFamily{{&kStridedCopy, &kRowSum, &kApplyEpilogue},
                                      {&kApplyEpilogueSchema}};

}  // namespace structjit::ops::common
