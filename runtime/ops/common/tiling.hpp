#pragma once

#include <string_view>

#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"

// The host's side of the GEMMs in kit/gemm, and their Configs.
//
//   fma, mma, wgmma  A job makes `tile` rows by `columns` (M by N), in steps of `depth` (K),
//   through
//                    `stages` buffers. Its parameters give the tile of a warp or a warpgroup.
//                    `resident` persistent blocks stay on each multiprocessor; `occupancy` blocks
//                    must fit on one.
namespace structjit {

struct JobShape {
  DType dtype;
  int tile;
  int columns;
  int depth;
};

/// `blocks` should fit on a multiprocessor together.
Config warpgroup_gemm_config(const JobShape& job, int blocks, int cluster, const Target& target);
Config multistage_gemm_config(const JobShape& job, Tier tier, const Target& target);

/// How many clusters surely run at once, with one block on each multiprocessor. A cluster lies
/// within one GPC, and GPCs differ in size from card to card.
int resident_clusters(int blocks, const Target& target);

class Tiling {
 public:
  /// How an operand lies, as in kernels::SmemOperandOf.
  struct Side {
    bool k_major;
    int piece;
  };

  /// The template of a job, and what it says of itself. See kernels::PlainJob.
  struct Job {
    std::string_view header;
    std::string_view name;
    Side left;
    Side right;
    bool batched = false;
    int series = 1;
    bool may_defer = false;  ///< It has an epilogue in two steps. See kernels::RoundedPart.
  };

  Tiling(DType dtype, int tile, const Job& job, const Config& config, const Target& target);

  [[nodiscard]] KernelInstance instantiate(KernelSource source, std::string_view name) const;

  /// `arguments` lacks only its tensor maps and its number of jobs.
  template <class Product>
  void launch(Launcher& launcher, std::size_t kernel, std::int64_t jobs,
              kernels::TiledArguments<Product>& arguments) const {
    describe(launcher, arguments.left, job_.left, cluster_, arguments.left_map);
    describe(launcher, arguments.right, job_.right, 1, arguments.right_map);
    arguments.jobs = static_cast<int>(jobs);
    launcher.launch(kernel, grid_for(jobs), &arguments);
  }

  [[nodiscard]] Grid grid_for(std::int64_t jobs) const;
  [[nodiscard]] int tile() const { return tile_; }
  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] int depth() const { return depth_; }
  [[nodiscard]] int cluster() const { return cluster_; }

  /// Roughly, for one block that has a multiprocessor to itself.
  [[nodiscard]] double seconds_per_depth() const;

  /// Split-K. Where there are too few jobs to fill the GPU, K is shared out, if that saves more
  /// than the reduction costs. A very long K is split in any case, which bounds the rounding error.
  [[nodiscard]] std::int64_t k_per_split(std::int64_t jobs, std::int64_t depth) const;

 private:
  void describe(Launcher& launcher, const kernels::Matrices& source, Side side, int sharers,
                kernels::TensorMap& map) const;

  DType dtype_;
  int tile_;
  Job job_;
  Config config_;
  bool uses_wgmma_;
  bool tensor_cores_;
  int columns_;
  int depth_;
  int cluster_;
  int processors_;
  std::int64_t resident_blocks_;  ///< 0 if there is a block for each job.
};

}  // namespace structjit
