#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/tiling.hpp"

namespace structjit::ops::block_sparse {
namespace {

using kernels::Matrix;
using kernels::SampledArguments;

constexpr std::string_view kName = "sampled_product";

class TilePlan final : public Plan {
 public:
  TilePlan(const SampledProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        tile_(static_cast<int>(bucket.tile)),
        tiling_(bucket.dtype(), tile_,
                {"block_sparse/cuda/jobs.hpp",
                 "SampledJob",
                 {!bucket.column_major, tile_},
                 {!bucket.column_major, tile_}},
                config, target),
        kernel_(add(tiling_.instantiate(KernelSource()
                                            .type("Data", bucket.dtype())
                                            .number("kTile", tile_)
                                            .flag("kColumnMajor", bucket.column_major),
                                        kName))),
        sum_{add(strided_sum_kernel(bucket.dtype(), target)), DeviceKind::cuda, bucket.dtype()},
        staging_{bucket.unaligned ? add(staging_kernel(bucket.dtype())) : 0, bucket.dtype()} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const SampledOperands*>(operands);
    const SampledArguments& given = call.arguments;
    const auto lines_of = [&](const Matrix& dense) {
      return staging_.input(launcher, bucket_.column_major ? dense.transposed() : dense);
    };
    const Matrix wanted{given.values, given.tiles * tile_, tile_, tile_, 1};
    const Matrix values = staging_.output(launcher, wanted);
    const std::int64_t jobs =
        std::int64_t{given.group_count} * kernels::group_limit(tile_) * tile_ / tiling_.columns();
    const std::int64_t depth = std::max<std::int64_t>(given.left.columns, 1);
    const std::int64_t k_per_split = tiling_.k_per_split(jobs, depth);
    const std::int64_t parts = ceil_div(depth, k_per_split);
    const std::int64_t elements = values.rows * tile_;
    void* partials = launcher.scratch(parts == 1 ? 0 : parts * elements * size_of(DType::f32));

    kernels::TiledArguments<kernels::PartedSampling> arguments{
        {},
        {},
        lines_of(given.left),
        lines_of(given.right),
        {given, static_cast<int>(given.left.columns), static_cast<int>(k_per_split),
         static_cast<float*>(partials)},
        0};
    arguments.product.sampled.values = values.data;
    tiling_.launch(launcher, kernel_, jobs * parts, arguments);
    if (parts > 1) {
      const std::array<kernels::SumAxis, 2> axes{{{elements, 1, 1}, {parts, elements, 0}}};
      sum_.issue(launcher, partials, values.data, axes);
    }
    staging_.finish(launcher, values, wanted);
    check_pattern(launcher, check_, call.check);
  }

 private:
  SampledProblem bucket_;
  int tile_;
  Tiling tiling_;
  std::size_t kernel_;
  StridedSum sum_;
  Staging staging_;
  std::size_t check_ = add(pattern_check_kernel());
};

class EntryPlan final : public Plan {
 public:
  EntryPlan(const SampledProblem& bucket, const Config& config)
      : kernel_(add(KernelSource()
                        .type("Data", bucket.dtype())
                        .number("kThreads", kThreads)
                        .number("kLanes", config["lanes"])
                        .instantiate("block_sparse/cuda/sampled_entries.hpp", "SampledEntries",
                                     kName, kThreads))),
        staging_{bucket.unaligned || bucket.column_major ? add(staging_kernel(bucket.dtype())) : 0,
                 bucket.dtype()} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const SampledOperands*>(operands);
    SampledArguments arguments = call.arguments;
    arguments.left = staging_.input(launcher, arguments.left);
    arguments.right = staging_.input(launcher, arguments.right);
    launcher.launch(kernel_, {ceil_div(arguments.group_count, kThreads / 32)}, &arguments);
    check_pattern(launcher, check_, call.check);
  }

 private:
  static constexpr int kThreads = 128;

  std::size_t kernel_;
  Staging staging_;
  std::size_t check_ = add(pattern_check_kernel());
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const SampledProblem& bucket, const Config& config,
                                      const Target& target) {
  if (bucket.tile == 1) return std::make_unique<EntryPlan>(bucket, config);
  return std::make_unique<TilePlan>(bucket, config, target);
}

}  // namespace structjit::ops::block_sparse
