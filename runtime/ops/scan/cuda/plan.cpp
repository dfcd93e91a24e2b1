#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/scan/plan.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::ops::scan {
namespace {

using kernels::ScanArguments;

/// The parameters are those of Tiling, in kernel_templates/scan/cuda/fragment.hpp.
class CudaPlan final : public RecurrencePlan {
 public:
  CudaPlan(const RecurrenceProblem& bucket, const Config& config, const Target& target)
      : RecurrencePlan(bucket, target),
        split_(config.kernel == "split"),
        units_(config["units"]),
        width_(config["width"]),
        tile_steps_(std::int64_t{config["threads"]} * config["chunks"] * config["span"]) {
    const int threads = config["threads"];
    const int lanes = bucket.time_last() ? 32 : std::max(32 / units_, 1);
    warps_ = std::max(threads / lanes, 1);
    kernel_ = add(source()
                      .flag("kTimeLast", bucket.time_last())
                      .flag("kPacked", !bucket.unaligned)
                      .flag("kDescending", packs_along_time() && bucket.descending())
                      .flag("kSplit", split_)
                      .number("kPrefetch", config["prefetch"])
                      .number("kReach", split_ ? config["reach"] : 0)
                      .number("kAxes", bucket.nested ? kernels::kMaxBatchAxes : bucket.usual_axes())
                      .number("kUnits", units_)
                      .number("kWidth", width_)
                      .number("kTimeThreads", threads)
                      .number("kChunks", config["chunks"])
                      .number("kSpan", config["span"])
                      .instantiate("scan/cuda/scan.hpp", "Scan", kernel_name(), units_ * threads));
  }

 private:
  [[nodiscard]] bool packs_along_time() const {
    return bucket().time_last() && !bucket().unaligned;
  }

  [[nodiscard]] std::int64_t count_tiles(const ScanArguments& arguments, int phase_mask) const {
    // Rows start at the first row's phase plus multiples of the strides' lowest common bit.
    std::int64_t bits = phase_mask + 1;
    for (int axis = 0; axis < arguments.axes; ++axis) bits |= arguments.output.strides[axis];
    const std::int64_t step = bits & -bits;
    const std::int64_t first_lead = bucket().descending() ? -arguments.length & (step - 1) : 0;
    const std::int64_t longest_lead = phase_mask + 1 - step + first_lead;
    return std::max<std::int64_t>(ceil_div(arguments.length + longest_lead, tile_steps_), 1);
  }

  std::int64_t cut(ScanArguments& arguments) const override {
    // Tiles must start on a pack. They start on a cache line where that costs no extra tile.
    constexpr int kPacksPerLine = 8;
    arguments.phase_mask = packs_along_time() ? bucket().pack() - 1 : 0;
    arguments.pieces = count_tiles(arguments, arguments.phase_mask);
    for (int packs = kPacksPerLine; packs > 1 && packs_along_time(); packs /= 2) {
      const int mask = packs * bucket().pack() - 1;
      if (count_tiles(arguments, mask) == arguments.pieces) {
        arguments.phase_mask = mask;
        break;
      }
    }
    return split_ ? arguments.pieces * warps_ : warps_;
  }

  void scan(ScanArguments& arguments, Launcher& launcher) const override {
    std::int64_t blocks = ceil_div(arguments.sequences, std::int64_t{units_} * width_);
    if (split_) {
      blocks *= arguments.pieces;
      const DType dtype = bucket().dtype;
      const std::int64_t bytes =
          kernels::kTicketBytes +
          2 * blocks * units_ *
              kernels::mailbox_bytes(width_ * size_of(accumulator_of(dtype)), !is_16_bit(dtype));
      arguments.exchange = launcher.scratch(bytes);
      launcher.fill(arguments.exchange, 0xff, bytes);
    }
    launcher.launch(kernel_, {blocks}, &arguments);
  }

  bool split_;
  int units_;
  int width_;
  std::int64_t tile_steps_;
  int warps_ = 0;
  std::size_t kernel_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const RecurrenceProblem& bucket, const Config& config,
                                      const Target& target) {
  return std::make_unique<CudaPlan>(bucket, config, target);
}

}  // namespace structjit::ops::scan
