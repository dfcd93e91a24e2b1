#include "runtime/ops/ldr/schema.hpp"

#include "core/text.hpp"
#include "ldr/cuda/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/batched_gemm.hpp"

namespace structjit::ops::ldr {
namespace {

using namespace kernels::ldr;
using kernels::SimtGemmArguments;

template <class Arguments>
class StepPlan final : public Plan {
 public:
  StepPlan(KernelInstance kernel, std::int64_t blocks_per_task)
      : blocks_per_task_(blocks_per_task) {
    add(std::move(kernel));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& step = *static_cast<const Arguments*>(operands);
    launcher.launch(0, {step.blocks(), blocks_per_task_}, &step);
  }

 private:
  std::int64_t blocks_per_task_;
};

/// An order that is no permutation leaves gaps in a transposed result, which must not pass for
/// data.
class PermutePlan final : public Plan {
 public:
  PermutePlan(KernelInstance kernel, DType dtype, DeviceKind device)
      : dtype_(dtype), device_(device) {
    add(std::move(kernel));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kBlocksPerTask = 32;
    const auto& step = *static_cast<const PermuteArguments*>(operands);
    if (step.transposed && device_ == DeviceKind::cuda)
      launcher.fill(step.out, 0xff, step.rows * step.size * size_of(dtype_));
    launcher.launch(0, {step.blocks(), kBlocksPerTask}, &step);
  }

 private:
  DType dtype_;
  DeviceKind device_;
};

/// The CPU's launches are synchronous, so the host can read the live counts.
class CpuMatmulPlan final : public Plan {
 public:
  CpuMatmulPlan(DType dtype, const Target& target)
      : dtype_(dtype), gemm_(dtype, target, {.least_columns = 64}) {
    add(gemm_.instantiate("ldr_matmul"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    if (launcher.is_rehearsal()) return;
    const auto& step = *static_cast<const SimtGemmArguments*>(operands);
    const std::int64_t live = step.live_columns != nullptr ? *step.live_columns : step.columns;
    multiply(launcher, step, 0, live, step.live_depth != nullptr ? *step.live_depth : step.depth);
    multiply(launcher, step, live, step.columns - live, 0);  // No terms make zeros.
  }

 private:
  void multiply(Launcher& launcher, const SimtGemmArguments& step, std::int64_t first_column,
                std::int64_t columns, std::int64_t depth) const {
    const auto matrices = [&](const kernels::StridedTensor& all, std::int64_t down,
                              std::int64_t across) {
      return kernels::Matrices({all.data, down, across, all.strides[0], all.strides[3]},
                               step.products, all.strides[1]);
    };
    kernels::GemmArguments product{matrices(step.a, step.rows, depth),
                                   matrices(step.b, depth, columns).each_transposed(),
                                   matrices(step.out, step.rows, columns)};
    product.result.data =
        static_cast<char*>(step.out.data) + first_column * step.out.strides[3] * size_of(dtype_);
    gemm_.launch(launcher, 0, cut_into_tiles(product, gemm_.tile(), 1, DeviceKind::cpu));
  }

  DType dtype_;
  CpuGemm gemm_;
};

/// For a step with a GPU kernel of its own.
template <class Arguments, class Blocks>
class GridPlan final : public Plan {
 public:
  GridPlan(const KernelSource& source, std::string_view file, std::string_view body) {
    add(source.instantiate(concat("ldr/cuda/", file, ".hpp"), concat("ldr::", body),
                           concat("ldr_", file), Blocks::kThreads));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& step = *static_cast<const Arguments*>(operands);
    launcher.launch(0, {Blocks{step}.blocks()}, &step);
  }
};

std::vector<Config> candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"team"}};
}

KernelSource source_of(const StepProblem& bucket) {
  const bool complex = bucket.step == Step::multiply_spectra;
  return KernelSource().type("Value", complex ? complex_of(bucket.dtype) : bucket.dtype);
}

std::unique_ptr<const Plan> team_plan(const StepProblem& bucket, const Config& /*config*/,
                                      const Target& target) {
  const auto kernel = [&](std::string_view folder, std::string_view file, std::string_view body) {
    return source_of(bucket)
        .instance("Step", concat("ldr::", body))
        .instantiate(concat(folder, "/", file, ".hpp"), "ldr::OnTeam", concat("ldr_", file),
                     target.kind == DeviceKind::cuda ? kTeamThreads : 0);
  };
  switch (bucket.step) {
    case Step::matmul: return std::make_unique<CpuMatmulPlan>(bucket.dtype, target);
    case Step::walk:
      return std::make_unique<StepPlan<WalkArguments>>(kernel("ldr/cpu", "walk", "Walk"), 2);
    case Step::powers:
      return std::make_unique<StepPlan<PowersArguments>>(kernel("ldr", "powers", "Powers"), 1);
    case Step::permute:
      return std::make_unique<PermutePlan>(kernel("ldr", "permute", "Permute"), bucket.dtype,
                                           target.kind);
    case Step::balance:
      return std::make_unique<StepPlan<BalanceArguments>>(kernel("ldr", "balance", "Balance"), 1);
    default:
      return std::make_unique<StepPlan<MultiplyArguments>>(
          kernel("ldr/cpu", "multiply", "Multiply"), 128);
  }
}

std::unique_ptr<const Plan> cuda_plan(const StepProblem& bucket, const Config& config,
                                      const Target& target) {
  const KernelSource source = source_of(bucket);
  switch (bucket.step) {
    case Step::multiply:
    case Step::multiply_spectra:
      return std::make_unique<GridPlan<MultiplyArguments, MultiplyGrid>>(source, "multiply",
                                                                         "Multiply");
    case Step::matmul:
      return std::make_unique<StepPlan<SimtGemmArguments>>(
          source.instantiate("kit/gemm/simt_gemm.hpp", "SimtGemm", "ldr_matmul",
                             SimtGemmArguments::kThreads),
          1);
    case Step::walk:
      return std::make_unique<GridPlan<WalkArguments, WalkGrid>>(source, "walk", "Walk");
    default: return team_plan(bucket, config, target);
  }
}

/// Every subdiagonal is walked, and a long one is balanced first.
std::vector<Problem> children(const StepProblem& bucket) {
  if (bucket.step != Step::walk) return {};
  return {kSteps.erase({bucket.dtype, Step::balance})};
}

/// A Problem has no extents, and there is no choice of kernel for them to guide.
double bytes_moved(const StepProblem& /*problem*/) { return 0; }

}  // namespace

constexpr OperationOf<StepProblem, kStepFields> kSteps{{
    .name = "ldr_steps",
    .cuda = {candidates, cuda_plan},
    .cpu = {candidates, team_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .children = children,
}};

}  // namespace structjit::ops::ldr
