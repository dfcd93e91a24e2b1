#include "runtime/ops/common/batched_gemm.hpp"

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"

namespace structjit {

using kernels::GemmJobs;
using kernels::Matrices;

GemmJobs cut_into_tiles(const kernels::GemmArguments& product, TileSize tile, int series,
                        DeviceKind device) {
  // Small matrices share their lines of the data. Large ones would crowd each other out of a GPU's
  // cache, so they take turns unless their results interleave.
  constexpr std::int64_t kLargeSide = 1024;
  const Matrices& result = product.result;
  const bool take_turns = device == DeviceKind::cuda && result.column_stride <= result.stride &&
                          std::min(result.rows, result.columns) > kLargeSide;
  return {.product = product,
          .row_tiles = static_cast<kernels::u32>(ceil_div(result.rows, tile.rows)),
          .column_tiles = static_cast<kernels::u32>(ceil_div(result.columns, tile.columns)),
          .matrices_together = static_cast<kernels::u32>(take_turns ? series : result.count),
          .k_per_split = std::max<std::int64_t>(product.depth(), 1),
          .partials = {},
          .parking = nullptr};
}

std::int64_t tile_count(const GemmJobs& jobs) {
  return jobs.product.result.count * jobs.row_tiles * jobs.column_tiles;
}

std::int64_t part_count(const GemmJobs& jobs) {
  return std::max<std::int64_t>(ceil_div(jobs.product.depth(), jobs.k_per_split), 1);
}

void cut_into_parts(Launcher& launcher, GemmJobs& jobs, std::int64_t k_per_split, DType dtype) {
  jobs.k_per_split = k_per_split;
  if (part_count(jobs) == 1) return;
  const Matrices& result = jobs.product.result;
  const std::int64_t pitch = round_up(result.columns, 2);
  const std::int64_t count = part_count(jobs) * result.count;
  void* partials = launcher.scratch(count * result.rows * pitch * size_of(accumulator_of(dtype)));
  jobs.partials = {{partials, result.rows, result.columns, pitch, 1}, count, result.rows * pitch};
}

void add_up_parts(Launcher& launcher, const GemmJobs& jobs, const StridedSum& sum) {
  if (part_count(jobs) == 1) return;
  const Matrices& result = jobs.product.result;
  const Matrices& partials = jobs.partials;
  const std::array<kernels::SumAxis, 4> axes{
      {{result.columns, 1, result.column_stride},
       {result.rows, partials.row_stride, result.row_stride},
       {result.count, partials.stride, result.stride},
       {part_count(jobs), result.count * partials.stride, 0}}};
  sum.issue(launcher, partials.data, result.data, axes);
}

CpuGemm::CpuGemm(DType dtype, const Target& target, Options options) {
  const int lanes = target.vector_bytes / real_size_of(dtype);
  const int vectors = std::max(options.least_columns / lanes, 4);
  // A tall tile spreads the cost of packing its columns. Its sums lie on the stack.
  const bool has_long_rows = is_complex(dtype) || vectors * target.vector_bytes > 256;
  tile_ = {has_long_rows ? 128 : 256, vectors * lanes};
  source_.type("Data", dtype)
      .number("kLanes", lanes)
      .number("kVectorsInTile", vectors)
      .number("kTileRows", tile_.rows)
      .number("kRegisters", vector_registers_of(target))
      .flag("kPairs", options.pairs)
      .flag("kThin", options.thin);
}

KernelInstance CpuGemm::instantiate(std::string_view name) const {
  return source_.instantiate("kit/gemm/cpu/strided_gemm.hpp", "StridedGemm", name);
}

void CpuGemm::launch(Launcher& launcher, std::size_t kernel, const GemmJobs& jobs) const {
  if (tile_count(jobs) == 0) return;
  // In rows of a tile times terms. Storing a row takes about as long as 16 terms.
  constexpr std::int64_t kWorkForTask = 1 << 14;
  const std::int64_t work = std::min<std::int64_t>(jobs.product.result.rows, tile_.rows) *
                            (std::min<std::int64_t>(jobs.product.depth(), jobs.k_per_split) + 16);
  launcher.launch(kernel, {tile_count(jobs) * part_count(jobs), ceil_div(kWorkForTask, work)},
                  &jobs);
}

}  // namespace structjit
