#pragma once

#include <cstdint>
#include <string_view>

#include "kit/gemm/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"

// The host's side of the batched GEMMs in kit/gemm: how one is cut into jobs, on any back end.
namespace structjit {

struct TileSize {
  int rows;
  int columns;
};

/// Each job has the whole depth. `series` is as in GemmJobs::place_of.
kernels::GemmJobs cut_into_tiles(const kernels::GemmArguments& product, TileSize tile, int series,
                                 DeviceKind device);

std::int64_t tile_count(const kernels::GemmJobs& jobs);
std::int64_t part_count(const kernels::GemmJobs& jobs);

/// Gives the jobs scratch for their sums, if there are several parts.
void cut_into_parts(Launcher& launcher, kernels::GemmJobs& jobs, std::int64_t k_per_split,
                    DType dtype);

/// After the jobs have been launched. It does nothing for a single part.
void add_up_parts(Launcher& launcher, const kernels::GemmJobs& jobs, const StridedSum& sum);

/// The CPU's StridedGemm.
class CpuGemm {
 public:
  struct Options {
    bool pairs = false;  ///< Two bfloat16 terms share a lane.
    /// A tile of a few rows or columns reads its operands in place, and so sums in another order.
    bool thin = false;
    /// A tile is at least four vectors wide. Large matrices want more, since each tile copies its
    /// rows of A.
    int least_columns = 0;
  };

  CpuGemm(DType dtype, const Target& target, Options options);

  [[nodiscard]] TileSize tile() const { return tile_; }
  [[nodiscard]] KernelInstance instantiate(std::string_view name) const;
  void launch(Launcher& launcher, std::size_t kernel, const kernels::GemmJobs& jobs) const;

 private:
  TileSize tile_;
  KernelSource source_;
};

}  // namespace structjit
