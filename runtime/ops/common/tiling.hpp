#pragma once

#include <string_view>

#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"

// The host's side of the GPU kernels in kit/gemm/job.hpp, and their Configs.
//
//   fma, mma, wgmma  A job makes `tile` rows by `columns`, in steps of `depth`, through `stages`
//                    buffers. A warp or a group takes the part that its parameters say. `resident`
//                    blocks stay on each multiprocessor and take job after job; `occupancy` blocks
//                    must fit on one.
namespace structjit {

struct JobShape {
  DType dtype;
  int tile;
  int columns;
  int depth;
};

/// `blocks` should fit on a multiprocessor together.
Config config_by_groups(const JobShape& job, int blocks, int cluster, const Target& target);
Config config_by_warps(const JobShape& job, Tier tier, const Target& target);

class Tiling {
 public:
  /// How an operand lies, as in kernels::OperandOf.
  struct Side {
    bool depth_in_line;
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
  };

  Tiling(DType dtype, int tile, const Job& job, const Config& config, const Target& target);

  [[nodiscard]] Kernel instantiate(KernelSource source, std::string_view name) const;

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

  /// The depth of each part of a sum. Where there are too few jobs to fill the GPU, the depth is
  /// shared out, if that saves more than adding the parts costs. A very long sum is cut in any
  /// case, which bounds its rounding error.
  [[nodiscard]] std::int64_t part_depth(std::int64_t jobs, std::int64_t depth) const;

 private:
  void describe(Launcher& launcher, const kernels::Matrices& source, Side side, int sharers,
                kernels::TensorMap& map) const;

  DType dtype_;
  int tile_;
  Job job_;
  Config config_;
  bool by_groups_;
  bool tensor_cores_;
  int columns_;
  int depth_;
  int cluster_;
  int processors_;
  std::int64_t resident_blocks_;  ///< 0 if there is a block for each job.
};

}  // namespace structjit
