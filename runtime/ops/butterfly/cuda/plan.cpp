#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/butterfly/plan.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::ops::butterfly {
namespace {

using kernels::ButterflyArguments;
using kernels::Rows;

/// One pass over memory.
struct Pass {
  std::int64_t block;
  int range;  ///< Which of its block's ranges of steps.
  bool decreasing;
  bool first;  ///< It reads x.
  bool last;   ///< It writes y.
};

/// A block's stages are cut into equal ranges of at most `stages` steps, each with a pass of its
/// own. Between passes the data is kept in accumulators. The backward keeps what entered each pass.
class CudaPlan final : public ButterflyPlan {
 public:
  CudaPlan(const ButterflyProblem& bucket, const Config& config, const Target& target)
      : ButterflyPlan(bucket, target),
        size_bits_(bucket.size_bits()),
        ranges_(static_cast<int>(
            std::max<std::int64_t>(ceil_div(size_bits_, std::max(config["stages"], 1)), 1))),
        tile_bits_(ranges_ == 1 ? size_bits_ : config["tile"]),
        all_blocks_(!bucket.backward && ranges_ == 1 && bucket.blocks != Blocks::one &&
                    config["resident"] == 0),
        cluster_(config.kernel == "cluster" ? config["cluster"] : 1),
        recalls_(config.kernel == "cluster" && bucket.has_grad_twiddle()),
        teams_(config["teams"]),
        rows_for_part_(std::int64_t{config["rows"]} * config["groups"]),
        grid_(config.kernel == "cluster"
                  ? config["clusters"]
                  : std::int64_t{config["occupancy"]} * target.multiprocessors),
        kernels_(static_cast<std::size_t>(16 * ranges_)) {
    // Four and five blocks between them have every kind of pass that more can have.
    const int fewest = bucket.blocks == Blocks::many ? 4 : static_cast<int>(bucket.blocks) + 1;
    for (int blocks = fewest; blocks <= (fewest == 4 ? 5 : fewest); ++blocks) {
      for (std::int64_t number = 0; number < count_passes(blocks); ++number) {
        const Pass pass = pass_of(number, blocks);
        if (!bucket.backward || (bucket.has_grad_twiddle() && !pass.last)) {
          kernels_[slot_of(pass, false)] = add(make_kernel(config, pass, false));
        }
        if (bucket.backward) kernels_[slot_of(pass, true)] = add(make_kernel(config, pass, true));
      }
    }
  }

 private:
  /// A range never starts in the middle of a 4 x 4 step.
  [[nodiscard]] int first_step(int range) const {
    const int unit = bucket().base4 ? 2 : 1;
    return std::min(range * static_cast<int>(ceil_div(size_bits_, unit)) / ranges_ * unit,
                    size_bits_);
  }
  [[nodiscard]] std::int64_t count_passes(std::int64_t blocks) const {
    return all_blocks_ ? 1 : blocks * ranges_;
  }

  [[nodiscard]] Pass pass_of(std::int64_t number, std::int64_t blocks) const {
    const std::int64_t block = number / ranges_;
    const auto within = static_cast<int>(number % ranges_);
    const bool decreasing = bucket().decreasing != (block % 2 == 1);
    return {block, within, decreasing, number == 0, number + 1 == count_passes(blocks)};
  }

  static std::size_t slot_of(const Pass& pass, bool backward) {
    return 16 * pass.range + 8 * backward + 4 * pass.decreasing + 2 * pass.first + pass.last;
  }

  [[nodiscard]] KernelInstance make_kernel(const Config& config, const Pass& pass,
                                           bool backward) const {
    const ButterflyProblem& problem = bucket();
    const auto type = [&](bool outermost) {
      return outermost ? problem.dtype : problem.wide_dtype();
    };
    const int threads = (teams_ << (tile_bits_ - config["radix"])) / cluster_;
    KernelSource source = common::with_epilogue({}, pass.last ? problem.epilogue : nullptr);
    source.type("Input", type(pass.first))
        .type("Output", type(pass.last))
        .type("Twiddle", problem.twiddle_dtype())
        .flag("kPacked", !problem.unaligned)
        .flag("kBase4", problem.has_dense_steps())
        .flag("kDecreasing", pass.decreasing)
        .flag("kResident", config["resident"] != 0)
        .number("kSizeBits", size_bits_)
        .number("kShift",
                pass.decreasing ? size_bits_ - first_step(pass.range + 1) : first_step(pass.range))
        .number("kStages", first_step(pass.range + 1) - first_step(pass.range))
        .number("kTileBits", tile_bits_)
        .number("kRadixBits", config["radix"])
        .number("kRows", config["rows"])
        .number("kTeams", teams_)
        .number("kPrefetch", config["prefetch"])
        .number("kOccupancy", config["occupancy"])
        .cluster(cluster_);
    KernelInstance kernel =
        backward ? source.type("GradInput", type(pass.first && !problem.shared_input))
                       .flag("kGradTwiddle", problem.has_grad_twiddle())
                       .flag("kRecalls", recalls_)
                       .number("kSharedRounds", recalls_ ? config["shared_rounds"] : 0)
                       .instantiate("butterfly/cuda/multiply.hpp", "Backward",
                                    "butterfly_multiply_backward", threads)
                 : source.flag("kAllBlocks", all_blocks_)
                       .instantiate("butterfly/cuda/multiply.hpp", "Forward", "butterfly_multiply",
                                    threads);
    kernel.dynamic_shared_bytes = exchange_bytes(problem, config);
    return kernel;
  }

  [[nodiscard]] std::int64_t blocks_for_part(const ButterflyArguments& arguments) const {
    return arguments.stacks << (size_bits_ - tile_bits_);
  }

  /// Enough to fill the GPU once, unless that leaves a part too few rows to pay for its twiddles.
  [[nodiscard]] std::int64_t count_parts(const ButterflyArguments& arguments) const override {
    const std::int64_t filling = grid_ / std::max<std::int64_t>(blocks_for_part(arguments), 1);
    return teams_ * std::max<std::int64_t>(
                        std::min(filling, ceil_div(arguments.rows, teams_ * rows_for_part_)),
                        fewest_parts(arguments.rows / teams_));
  }

  void launch(ButterflyArguments arguments, const Pass& pass, bool backward, Launcher& launcher,
              const kernels::EpilogueArguments* epilogue = nullptr) const {
    const int step = first_step(pass.range);
    const auto advance = [&](kernels::Twiddles& twiddles, DType dtype) {
      if (twiddles.data == nullptr) return;
      twiddles.data =
          static_cast<char*>(twiddles.data) +
          (pass.block * twiddles.block_stride + step * twiddles.step_stride) * size_of(dtype);
    };
    advance(arguments.twiddles, bucket().twiddle_dtype());
    advance(arguments.twiddle_sums, bucket().wide_dtype());
    if (!pass.last) arguments.bias = arguments.bias_sums = {};
    common::launch(launcher, kernels_[slot_of(pass, backward)],
                   {blocks_for_part(arguments) * (arguments.parts / teams_) * cluster_}, arguments,
                   pass.last ? epilogue : nullptr);
  }

  [[nodiscard]] Rows intermediate(const ButterflyArguments& arguments, Launcher& launcher,
                                  std::int64_t count = 1) const {
    const std::int64_t size = bucket().size;
    return dense_rows(accumulators(launcher, count * arguments.rows * arguments.stacks * size),
                      arguments.stacks, size);
  }

  void multiply(ButterflyArguments& arguments, const kernels::EpilogueArguments* epilogue,
                Launcher& launcher) const override {
    if (bucket().backward) {
      go_back(arguments, launcher);
    } else {
      go_forward(arguments, epilogue, launcher);
    }
  }

  void go_forward(const ButterflyArguments& arguments, const kernels::EpilogueArguments* epilogue,
                  Launcher& launcher) const {
    const std::int64_t passes = count_passes(arguments.blocks);
    const bool output_will_do =
        !is_16_bit(bucket().dtype) && arguments.output.size == bucket().size;
    const Rows between =
        passes == 1 || output_will_do ? arguments.output : intermediate(arguments, launcher);
    ButterflyArguments own = arguments;
    for (std::int64_t number = 0; number < passes; ++number) {
      const Pass pass = pass_of(number, arguments.blocks);
      own.input = pass.first ? arguments.input : between;
      own.output = pass.last ? arguments.output : between;
      launch(own, pass, false, launcher, epilogue);
    }
  }

  void go_back(const ButterflyArguments& arguments, Launcher& launcher) const {
    const std::int64_t passes = count_passes(arguments.blocks);
    const std::int64_t kept = bucket().has_grad_twiddle() ? passes - 1 : 0;
    const Rows first_kept = intermediate(arguments, launcher, kept);
    const auto entering = [&](std::int64_t number) {
      if (!bucket().has_grad_twiddle()) return Rows{};
      if (number == 0) return arguments.input;
      Rows rows = first_kept;
      if (rows.data != nullptr) {
        rows.data = static_cast<char*>(rows.data) + (number - 1) * arguments.rows *
                                                        rows.row_stride *
                                                        size_of(bucket().wide_dtype());
      }
      return rows;
    };
    ButterflyArguments own = arguments;
    for (std::int64_t number = 0; number < kept; ++number) {
      own.input = entering(number);
      own.output = entering(number + 1);
      launch(own, pass_of(number, arguments.blocks), false, launcher);
    }

    // The last pass reads each part of its input just before it writes that part's gradient there.
    const Rows between =
        kept > 0 ? entering(kept) : intermediate(arguments, launcher, passes > 1 ? 1 : 0);
    for (std::int64_t number = passes - 1; number >= 0; --number) {
      const Pass pass = pass_of(number, arguments.blocks);
      own.input = entering(number);
      own.grad_output = pass.last ? arguments.grad_output : between;
      own.grad_input = pass.first ? arguments.grad_input : between;
      launch(own, pass, true, launcher);
    }
  }

  int size_bits_;
  int ranges_;
  int tile_bits_;
  bool all_blocks_;
  int cluster_;
  bool recalls_;
  int teams_;
  std::int64_t rows_for_part_;
  std::int64_t grid_;
  std::vector<std::size_t> kernels_;
};

}  // namespace

int exchange_bytes(const ButterflyProblem& bucket, const Config& config) {
  constexpr int kBarrierBytes = 16;
  const int bytes = (config["teams"] * config["rows"] * size_of(bucket.wide_dtype()))
                    << config["tile"];
  if (config.kernel != "cluster") return bytes;
  const auto moves = static_cast<int>(ceil_div(config["stages"], config["radix"])) - 1;
  const int buffers = (bucket.has_grad_twiddle() ? moves : 1) + (config["cluster"] > 1 ? 2 : 0);
  // A thread's 4 x 4 matrix is as large as its part of four rows.
  const int matrices =
      bucket.has_grad_twiddle() ? config["shared_rounds"] * 4 * bytes / config["rows"] : 0;
  return (buffers * bytes + matrices) / config["cluster"] + kBarrierBytes;
}

std::unique_ptr<const Plan> cuda_plan(const ButterflyProblem& bucket, const Config& config,
                                      const Target& target) {
  if (config.kernel == "square") return dense_plan(bucket, config, target);
  return std::make_unique<CudaPlan>(bucket, config, target);
}

}  // namespace structjit::ops::butterfly
