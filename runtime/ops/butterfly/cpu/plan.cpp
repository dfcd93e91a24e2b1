#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/butterfly/plan.hpp"
#include "runtime/ops/butterfly/schema.hpp"

namespace structjit::ops::butterfly {
namespace {

using kernels::ButterflyArguments;

/// There are enough workers for many cores, so long as each has enough to do and their memory is
/// modest. The number of cores plays no part, so that it cannot change a result.
constexpr std::int64_t kMostWorkers = 64;
constexpr std::int64_t kLeastElementsForWorker = 1 << 14;
constexpr std::int64_t kMostWorkerBytes = std::int64_t{256} << 20;

class CpuPlan final : public ButterflyPlan {
 public:
  CpuPlan(const ButterflyProblem& bucket, const Config& config, const Target& target)
      : ButterflyPlan(bucket, target),
        along_rows_(config.kernel == "few_rows"),
        rows_(config["rows"]),
        width_(along_rows_ ? config["width"] : rows_),
        groups_(config["groups"]),
        radix_(along_rows_ ? 1 : config["radix"]),
        rounds_(std::max<std::int64_t>(ceil_div(bucket.size_bits(), std::max(radix_, 1)), 1)) {
    KernelSource source = common::with_epilogue({}, bucket.epilogue);
    source.type("Data", bucket.dtype)
        .type("Twiddle", bucket.twiddle_dtype())
        .flag("kDecreasing", bucket.decreasing)
        .number("kSizeBits", bucket.size_bits())
        .number("kRows", rows_);
    if (bucket.backward) {
      source.type("GradInput", bucket.shared_input ? bucket.wide_dtype() : bucket.dtype)
          .flag("kGradTwiddle", bucket.has_grad_twiddle());
    }
    const char* name = bucket.backward ? "butterfly_multiply_backward" : "butterfly_multiply";
    if (along_rows_) {
      kernel_ = add(source.number("kWidth", width_)
                        .instantiate("butterfly/cpu/few_rows.hpp",
                                     bucket.backward ? "FewRowsBackward" : "FewRowsForward", name));
    } else {
      kernel_ = add(source.flag("kBase4", bucket.has_dense_steps())
                        .flag("kSeveralBlocks", bucket.blocks != Blocks::one)
                        .number("kRadixBits", radix_)
                        .number("kPrefetch", config["prefetch"])
                        .instantiate("butterfly/cpu/multiply.hpp",
                                     bucket.backward ? "Backward" : "Forward", name));
    }
  }

 private:
  /// In vectors.
  [[nodiscard]] std::int64_t work_size(const ButterflyArguments& arguments) const {
    const std::int64_t arrays = 1 + (bucket().has_grad_twiddle() ? arguments.blocks * rounds_ : 0);
    if (along_rows_) {
      return arrays * std::clamp<std::int64_t>(arguments.rows, 1, rows_) *
             kernels::pitch_of_row(bucket().size / width_);
    }
    return arrays * kernels::slot_of_position(std::max(bucket().size, rows_));
  }

  [[nodiscard]] std::int64_t count_parts(const ButterflyArguments& arguments) const override {
    const std::int64_t size = bucket().size;
    const std::int64_t sums =
        bucket().has_grad_twiddle() ? arguments.blocks * 2 * size * bucket().size_bits() : 0;
    const std::int64_t bytes =
        (work_size(arguments) * width_ + sums) * size_of(bucket().wide_dtype());
    const std::int64_t workers = std::min(kMostWorkers, kMostWorkerBytes / bytes);
    const std::int64_t rows_for_part = std::max(rows_ * groups_, kLeastElementsForWorker / size);
    return std::max<std::int64_t>(
        std::min<std::int64_t>(workers / std::max<std::int64_t>(arguments.stacks, 1),
                               arguments.rows / rows_for_part),
        fewest_parts(arguments.rows / rows_));
  }

  void multiply(ButterflyArguments& arguments, const kernels::EpilogueArguments* epilogue,
                Launcher& launcher) const override {
    const int bytes = size_of(bucket().wide_dtype());
    const std::int64_t workers = arguments.parts * arguments.stacks;
    arguments.work_size = work_size(arguments);
    arguments.work = accumulators(launcher, workers * arguments.work_size * width_);
    launcher.fill(arguments.twiddle_sums.data, 0,
                  arguments.parts * arguments.twiddle_sums_part_stride * bytes);
    launcher.fill(arguments.bias_sums.data, 0,
                  arguments.parts * arguments.bias_sums.row_stride * bytes);
    const std::int64_t elements =
        std::max<std::int64_t>(arguments.rows / arguments.parts, rows_) * bucket().size;
    common::launch(launcher, kernel_, {workers, ceil_div(kLeastElementsForWorker, elements)},
                   arguments, epilogue);
  }

  bool along_rows_;
  std::int64_t rows_;
  std::int64_t width_;
  std::int64_t groups_;
  int radix_;
  std::int64_t rounds_;
  std::size_t kernel_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const ButterflyProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<CpuPlan>(bucket, config, target);
}

}  // namespace structjit::ops::butterfly
