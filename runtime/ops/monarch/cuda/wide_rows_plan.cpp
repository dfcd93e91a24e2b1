#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/monarch/cuda/tile_passes.hpp"
#include "runtime/ops/monarch/schema.hpp"

namespace structjit::ops::monarch {
namespace {

class WideRowsPlan final : public Plan {
 public:
  WideRowsPlan(const BlockProblem& bucket, const Config& config)
      : rows_(config["rows"]), staging_{add(staging_kernel(bucket.dtype)), bucket.dtype} {
    Kernel kernel = KernelSource()
                        .type("Data", bucket.dtype)
                        .numbers("kFirst", "FactorShape", first_factor(bucket))
                        .numbers("kSecond", "FactorShape", second_factor(bucket))
                        .number("kRows", rows_)
                        .number("kThreads", config["threads"])
                        .number("kOccupancy", config["occupancy"])
                        .instantiate("monarch/cuda/wide_rows.hpp", "WideRows",
                                     "blockdiag_wide_rows", config["threads"]);
    kernel.dynamic_shared_bytes = wide_rows_bytes(bucket, rows_);
    kernel_ = add(std::move(kernel));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const kernels::WideRowArguments arguments{
        call.x, staging_.input(launcher, call.first.each_transposed()),
        staging_.input(launcher, call.second.each_transposed()), call.y, call.bias};
    launcher.launch(kernel_, {ceil_div(call.x.rows, rows_)}, &arguments);
  }

 private:
  int rows_;
  Staging staging_;
  std::size_t kernel_ = 0;
};

}  // namespace

int wide_rows_bytes(const BlockProblem& bucket, int rows) {
  const int features = std::max(first_factor(bucket).features(), second_factor(bucket).features());
  return kPackBytes *
         static_cast<int>(kernels::wide_row_unit(
             features, rows * size_of(bucket.dtype) / kPackBytes, second_factor(bucket).blocks));
}

std::unique_ptr<const Plan> wide_rows_plan(const BlockProblem& bucket, const Config& config,
                                           const Target& /*target*/) {
  return std::make_unique<WideRowsPlan>(bucket, config);
}

}  // namespace structjit::ops::monarch
