#pragma once

#include "monarch/arguments.hpp"
#include "runtime/ops/common/strided_sum.hpp"

// How a batched product is cut into jobs, on any back end.
namespace structjit::ops::monarch {

struct TileSize {
  int rows;
  int columns;
};

/// Each job has the whole depth. `series` is as in kernels::ProductJob.
kernels::ProductJobs cut_into_tiles(const kernels::ProductArguments& product, TileSize tile,
                                    int series, DeviceKind device);

std::int64_t tile_count(const kernels::ProductJobs& jobs);
std::int64_t part_count(const kernels::ProductJobs& jobs);

/// Gives the jobs scratch for their sums, if there are several parts.
void cut_into_parts(Launcher& launcher, kernels::ProductJobs& jobs, std::int64_t k_per_split,
                    DType dtype);

/// After the jobs have been launched. It does nothing for a single part.
void add_up_parts(Launcher& launcher, const kernels::ProductJobs& jobs, const StridedSum& sum);

}  // namespace structjit::ops::monarch
