#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/monarch/cuda/tile_passes.hpp"
#include "runtime/ops/monarch/schema.hpp"

// The Plans whose blocks keep whole rows on chip through both factors.
namespace structjit::ops::monarch {
namespace {

using kernels::FactorWeights;
using kernels::Matrices;
using kernels::Matrix;
using kernels::PatchArguments;

/// Something for each value of one of the enumerations in tile_passes.hpp.
template <class Key, class Value>
class Table {
 public:
  Value& operator[](Key key) { return values_.at(static_cast<std::size_t>(key)); }
  const Value& operator[](Key key) const { return values_.at(static_cast<std::size_t>(key)); }

 private:
  std::array<Value, 5> values_{};
};

class RowTilePlan final : public Plan {
 public:
  RowTilePlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        resident_blocks_(config["occupancy"] * target.multiprocessors),
        patches_(add(KernelSource().instantiate("monarch/cuda/row_tiles.hpp", "Patches",
                                                "blockdiag_patches", PatchArguments::kThreads))),
        staging_{add(staging_kernel(bucket.dtype)), bucket.dtype},
        sum_{bucket.backward ? add(strided_sum_kernel(bucket.dtype, target)) : 0, DeviceKind::cuda,
             bucket.dtype} {
    for (const TilePass& pass : tile_passes(bucket, config, target)) {
      KernelInstance kernel = common::with_epilogue({}, bucket.epilogue)
                                  .type("Data", bucket.dtype)
                                  .numbers("kProgram", "TileProgram", pass.program)
                                  .number("kOccupancy", config["occupancy"])
                                  .instantiate("monarch/cuda/row_tiles.hpp", "RowTiles",
                                               "blockdiag_row_tiles", 32 * pass.program.warps);
      kernel.dynamic_shared_bytes = pass.program.shared_bytes();
      passes_.push_back({pass, add(std::move(kernel)), passes_.size() % 2 == 1});
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    Table<Tensor, Matrix> tensors;
    tensors[Tensor::x] = staging_.input(launcher, call.x);
    tensors[Tensor::y] =
        bucket_.backward ? staging_.input(launcher, call.y) : staging_.output(launcher, call.y);
    if (call.grad_x) tensors[Tensor::grad_x] = staging_.output(launcher, *call.grad_x);
    if (passes_.front().result.tensor == Tensor::middle) {
      const std::int64_t features = bucket_.middle_features();
      tensors[Tensor::middle] = {launcher.scratch(call.x.rows * features * size_of(bucket_.dtype)),
                                 call.x.rows, features, features, 1};
    }
    const Table<Weights, FactorWeights> packed = prepare_weights(launcher, call);
    for (const Pass& pass : passes_) run(launcher, pass, call, tensors, packed);
    if (!bucket_.backward) staging_.finish(launcher, tensors[Tensor::y], call.y);
    if (call.grad_x) staging_.finish(launcher, tensors[Tensor::grad_x], *call.grad_x);
  }

 private:
  struct Pass : TilePass {
    std::size_t kernel;
    bool descends;
  };

  Table<Weights, FactorWeights> prepare_weights(Launcher& launcher, const BlockCall& call) const {
    Table<Weights, Matrices> sources;
    sources[Weights::first] = call.first;
    sources[Weights::second] = call.second;
    sources[Weights::first_transposed] = call.first.each_transposed();
    sources[Weights::second_transposed] = call.second.each_transposed();

    Table<Weights, FactorWeights> packed;
    PatchArguments arguments{};
    PatchArguments::Factor* next = arguments.factors;
    std::int64_t all_patches = 0;
    const auto pack = [&](const Pass& pass, Weights weights, const kernels::FactorShape& shape) {
      if (weights == Weights::none) return;
      if (!pass.program.packs(shape)) {
        const Matrices& source = sources[weights];
        const Matrices rows =
            staging_.input(launcher, shape.transposed != 0 ? source.each_transposed() : source);
        packed[weights] = {rows.data, rows.stride, rows.row_stride};
        return;
      }
      const int patches = pass.slices * shape.patches();
      *next = {sources[weights], launcher.scratch(std::int64_t{patches} * kernels::kPatchBytes),
               patches};
      packed[weights].data = next++->packed;
      all_patches += patches;
    };
    for (const Pass& pass : passes_) {
      pack(pass, pass.before, pass.program.before);
      pack(pass, pass.after, pass.program.after);
    }
    launcher.launch(patches_, {all_patches}, &arguments);
    return packed;
  }

  /// Whether what the pass writes to its result is wanted, or is read by a pass that is.
  static bool has_use_for_result(const Pass& pass, const BlockCall& call) {
    if (pass.result.tensor == Tensor::middle)
      return pass.after == Weights::first ? call.grad_second.has_value()
                                          : call.grad_x || call.grad_first;
    return pass.result.tensor == Tensor::y || (pass.result.tensor == Tensor::grad_x && call.grad_x);
  }

  void run(Launcher& launcher, const Pass& pass, const BlockCall& call,
           const Table<Tensor, Matrix>& tensors,
           const Table<Weights, FactorWeights>& packed) const {
    constexpr std::int64_t kLongestSum = 1 << 17;  // It bounds the rounding error.
    const std::optional<Matrices>& gradient =
        pass.summed == Weights::first ? call.grad_first : call.grad_second;
    const bool sums = pass.summed != Weights::none && gradient;
    const bool writes = has_use_for_result(pass, call);
    if (!sums && !writes) return;

    const std::int64_t rows = call.x.rows;
    const std::int64_t tiles = ceil_div(rows, pass.program.octets * kernels::kUnit);
    const std::int64_t workers =
        std::max({std::min<std::int64_t>(tiles, resident_blocks_ / pass.slices),
                  ceil_div(rows, kLongestSum), std::int64_t{1}});
    const std::int64_t weights = sums ? gradient->count * gradient->rows * gradient->columns : 0;
    const auto sliced = [&](const TilePass::Access& access) {
      const Matrix& tensor = tensors[access.tensor];
      return kernels::SlicedRows{tensor.data, tensor.row_stride, access.slice_stride, access.pitch};
    };
    const kernels::RowTileArguments arguments{
        sliced(pass.main),
        sliced(pass.other),
        sliced(writes ? pass.result : TilePass::Access{}),
        packed[pass.before],
        packed[pass.after],
        call.bias.data,
        call.bias.column_stride,
        static_cast<float*>(launcher.scratch(workers * weights * size_of(DType::f32))),
        rows,
        static_cast<kernels::u32>(pass.slices),
        static_cast<kernels::u32>(workers),
        pass.descends};
    common::launch(launcher, pass.kernel, {workers * pass.slices}, arguments, call.epilogue);
    if (!sums) return;
    const std::array<kernels::SumAxis, 4> axes{
        {{gradient->columns, 1, gradient->column_stride},
         {gradient->rows, gradient->columns, gradient->row_stride},
         {gradient->count, gradient->rows * gradient->columns, gradient->stride},
         {workers, weights, 0}}};
    sum_.issue(launcher, arguments.partials, gradient->data, axes);
  }

  BlockProblem bucket_;
  int resident_blocks_;
  std::size_t patches_;
  Staging staging_;
  StridedSum sum_;
  std::vector<Pass> passes_;
};

class WideRowsPlan final : public Plan {
 public:
  WideRowsPlan(const BlockProblem& bucket, const Config& config)
      : rows_(config["rows"]), staging_{add(staging_kernel(bucket.dtype)), bucket.dtype} {
    KernelInstance kernel = common::with_epilogue({}, bucket.epilogue)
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
    common::launch(launcher, kernel_, {ceil_div(call.x.rows, rows_)}, arguments, call.epilogue);
  }

 private:
  int rows_;
  Staging staging_;
  std::size_t kernel_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> row_tile_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target) {
  return std::make_unique<RowTilePlan>(bucket, config, target);
}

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
