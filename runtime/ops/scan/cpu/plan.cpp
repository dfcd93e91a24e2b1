#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/scan/plan.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::ops::scan {
namespace {

using kernels::ScanArguments;

/// About 20 microseconds of work.
constexpr std::int64_t kElementsPerTask = 1 << 15;

class CpuPlan final : public RecurrencePlan {
 public:
  CpuPlan(const RecurrenceProblem& bucket, const Config& config, const Target& target)
      : RecurrencePlan(bucket, target),
        width_(config["width"]),
        strip_(config.kernel == "channels" ? config["strip"] : 0),
        segment_(config["segment"]) {
    const bool rows = strip_ == 0;
    const KernelSource configured = source()
                                        .flag("kDescending", rows && bucket.descending())
                                        .flag("kBypassCache", rows && config["bypass"] != 0)
                                        .number("kPrefetch", rows ? config["prefetch"] : 0)
                                        .number("kWidth", width_)
                                        .number("kSpan", config["span"])
                                        .number("kStrip", strip_)
                                        .number("kSegment", segment_);
    scan_ = add(configured.instantiate("scan/cpu/scan.hpp", "Scan", kernel_name()));
    if (segment_ > 0) {
      constexpr std::string_view kHeader = "scan/cpu/scan.hpp";
      summarize_ =
          add(configured.instantiate(kHeader, "Summarize", concat(kernel_name(), "_summarize")));
      chain_ = add(configured.instantiate(kHeader, "Chain", concat(kernel_name(), "_chain")));
    }
  }

 private:
  std::int64_t cut(ScanArguments& arguments) const override {
    arguments.pieces =
        segment_ > 0 ? std::max<std::int64_t>(ceil_div(arguments.length, segment_), 1) : 1;
    return arguments.pieces;
  }

  void scan(ScanArguments& arguments, Launcher& launcher) const override {
    if (arguments.sequences == 0) return;
    const std::int64_t pieces = arguments.sequences * arguments.pieces;
    const std::int64_t channels = arguments.extents[0];
    const std::int64_t blocks =
        strip_ > 0 ? pieces / channels * ceil_div(channels, strip_) : ceil_div(pieces, width_);
    const std::int64_t block_elements = arguments.sequences * arguments.length / blocks + 1;
    const Grid grid{blocks, ceil_div(kElementsPerTask, block_elements)};
    if (segment_ > 0) {
      arguments.exchange = launcher.scratch(pieces * kernels::kElementsPerSegment *
                                            size_of(accumulator_of(bucket().dtype)));
      launcher.launch(summarize_, grid, &arguments);
      launcher.launch(chain_, {arguments.sequences, ceil_div(kElementsPerTask, arguments.pieces)},
                      &arguments);
    }
    launcher.launch(scan_, grid, &arguments);
  }

  int width_;
  int strip_;
  int segment_;
  std::size_t scan_ = 0;
  std::size_t summarize_ = 0;
  std::size_t chain_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const RecurrenceProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<CpuPlan>(bucket, config, target);
}

}  // namespace structjit::ops::scan
