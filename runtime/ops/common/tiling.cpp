#include "runtime/ops/common/tiling.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"

namespace structjit {
namespace {

/// The shared memory for one step of a job, as kernels::GemmStages lays it out.
int stage_bytes(const JobShape& job) {
  const int line_bytes = job.depth * size_of(job.dtype);
  return std::max(job.tile * line_bytes, 1024) + job.columns * line_bytes;
}

int stages_for(const JobShape& job, int blocks, int most, const Target& target) {
  constexpr int kOtherBytes = 1280;
  const int room = target.shared_memory_limit / blocks - kOtherBytes;
  return std::clamp(room / stage_bytes(job), 2, most);
}

}  // namespace

Config warpgroup_gemm_config(const JobShape& job, int blocks, int cluster, const Target& target) {
  return {"wgmma",
          {{"columns", job.columns},
           {"depth", job.depth},
           {"stages", stages_for(job, blocks, 16, target)},
           {"group_columns", std::min(job.columns, 256)},
           {"cluster", cluster},
           {"resident", blocks}}};
}

Config multistage_gemm_config(const JobShape& job, Tier tier, const Target& target) {
  const bool mma = tier == Tier::mma;
  // Four warps if each then has 16 to 64 sums in a lane, or 128 for the largest mma.sync jobs.
  const int warp_area = std::clamp(job.tile * job.columns / 4, 256, mma ? 4096 : 2048);
  const int warp_rows = std::min({job.tile, warp_area > 1024 ? 64 : 32, warp_area / 16});
  const int warps = job.tile * job.columns / warp_area;
  const int resident_warps = warp_area == 4096 ? 8 : warp_area == 2048 ? 12 : 16;
  const int blocks = std::max(resident_warps / warps, 1);
  return {mma ? "mma" : "fma",
          {{"columns", job.columns},
           {"depth", job.depth},
           {"stages", stages_for(job, blocks, 4, target)},
           {"occupancy", blocks},
           {"warp_rows", warp_rows},
           {"warp_columns", warp_area / warp_rows}}};
}

int resident_clusters(int blocks, const Target& target) {
  constexpr int kMostGpcs = 8;  // Each has an even number of multiprocessors.
  return std::max((target.multiprocessors - kMostGpcs * std::max(blocks - 2, 0)) / blocks, 1);
}

Tiling::Tiling(DType dtype, int tile, const Job& job, const Config& config, const Target& target)
    : dtype_(dtype),
      tile_(tile),
      job_(job),
      config_(config),
      uses_wgmma_(config.kernel != "mma" && config.kernel != "fma"),
      tensor_cores_(config.kernel != "fma"),
      columns_(config["columns"]),
      depth_(config["depth"]),
      cluster_(uses_wgmma_ ? config["cluster"] : 1),
      processors_(target.multiprocessors),
      resident_blocks_(
          uses_wgmma_ ? config["resident"] * target.multiprocessors / cluster_ * cluster_ : 0) {}

KernelInstance Tiling::instantiate(KernelSource source, std::string_view name) const {
  const int stages = config_["stages"];
  source.instance("Job", job_.name, job_.header);
  source.number("kColumns", columns_).number("kTileK", depth_).number("kStages", stages);
  KernelInstance kernel;
  if (uses_wgmma_) {
    constexpr int kBarrierBytes = 16;
    const int warpgroups = std::max(tile_ / 64, 1) * columns_ / config_["group_columns"];
    // Where several blocks are resident, one's epilogue overlaps another's mainloop anyway.
    const bool defers = job_.may_defer && warpgroups == 2 && config_["resident"] == 1;
    kernel = source.number("kWarpgroupN", config_["group_columns"])
                 .flag("kDefers", defers)
                 .cluster(cluster_)
                 .instantiate("kit/gemm/warpgroup_gemm.hpp", "WarpgroupGemm", name,
                              128 * warpgroups + (defers ? 128 : 32));
    kernel.dynamic_shared_bytes = stages * kBarrierBytes;
  } else {
    const int warps = tile_ / config_["warp_rows"] * columns_ / config_["warp_columns"];
    kernel = source.flag("kTensorCores", tensor_cores_)
                 .flag("kDefers", false)
                 .number("kOccupancy", config_["occupancy"])
                 .number("kWarpRows", config_["warp_rows"])
                 .number("kWarpColumns", config_["warp_columns"])
                 .instantiate("kit/gemm/multistage_gemm.hpp", "MultistageGemm", name, 32 * warps);
  }
  kernel.dynamic_shared_bytes += stages * stage_bytes({dtype_, tile_, columns_, depth_});
  return kernel;
}

double Tiling::seconds_per_depth() const {
  constexpr double kBytesPerSecond = 55e9;
  const double multiply_adds_per_second = tensor_cores_ ? 2.5e12 : 0.15e12;
  return std::max((tile_ + columns_) * size_of(dtype_) / kBytesPerSecond,
                  tile_ * columns_ / multiply_adds_per_second);
}

std::int64_t Tiling::k_per_split(std::int64_t jobs, std::int64_t depth) const {
  constexpr double kLeastSecondsInPart = 5e-6;
  const std::int64_t longest_sum = is_16_bit(dtype_) ? 1 << 17 : 1 << 13;
  const auto worthwhile = static_cast<std::int64_t>(static_cast<double>(depth) *
                                                    seconds_per_depth() / kLeastSecondsInPart);
  const std::int64_t parts =
      std::max(std::min(processors_ / jobs, worthwhile), ceil_div(depth, longest_sum));
  return round_up(ceil_div(depth, parts), depth_);
}

void Tiling::describe(Launcher& launcher, const kernels::Matrices& source, Side side, int sharers,
                      kernels::TensorMap& map) const {
  constexpr int kLongestChunk = 64;
  constexpr int kMostLines = 256;
  if (!uses_wgmma_ || source.rows == 0 || source.columns == 0) return;
  launcher.describe(
      {.data = source.data,
       .rank = job_.batched ? 4U : 2U,
       .extents = {source.columns, source.rows, source.count, 1},
       .strides = {source.rows == 1 ? source.columns : source.row_stride,
                   source.count == 1 ? source.columns : source.stride, source.columns},
       .length = std::min(side.k_major ? depth_ : side.piece, kLongestChunk),
       .lines = std::min((side.k_major ? side.piece : depth_) / sharers, kMostLines)},
      map);
}

Grid Tiling::grid_for(std::int64_t jobs) const {
  // Too many jobs to number become too many blocks, which the Launcher reports.
  const bool one_each = resident_blocks_ == 0 || jobs > std::numeric_limits<int>::max();
  return {one_each ? jobs : std::min(jobs / job_.series, resident_blocks_)};
}

}  // namespace structjit
