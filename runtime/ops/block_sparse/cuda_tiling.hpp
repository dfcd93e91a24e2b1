#pragma once

#include <string_view>

#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/block_sparse/problem.hpp"

namespace structjit::block_sparse {

/// The shared memory for one step of a job, as kernels::Stages lays it out.
int stage_bytes(DType dtype, int tile, int columns, int depth);

/// The host's side of the GPU kernels that multiply whole tiles: the Configs "fma", "mma" and
/// "wgmma", for either product.
class Tiling {
 public:
  /// How an operand lies, as in kernels::OperandOf.
  struct Side {
    bool depth_in_line;
    int piece;
  };

  Tiling(DType dtype, int tile, Side left, Side right, const Config& config, const Target& target);

  /// `job` is "Spmm" or "Sampled".
  [[nodiscard]] Kernel instantiate(KernelSource source, std::string_view job,
                                   std::string_view name) const;

  /// `arguments` lacks only its tensor maps and its number of jobs.
  template <class Product>
  void launch(Launcher& launcher, std::size_t kernel, std::int64_t jobs,
              kernels::TiledArguments<Product>& arguments) const {
    describe(launcher, arguments.left, left_, cluster_, arguments.left_map);
    describe(launcher, arguments.right, right_, 1, arguments.right_map);
    arguments.jobs = static_cast<int>(jobs);
    launcher.launch(kernel, grid_for(jobs), &arguments);
  }

  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] int depth() const { return depth_; }
  [[nodiscard]] int cluster() const { return cluster_; }

  /// Roughly, for one block that has a multiprocessor to itself.
  [[nodiscard]] double seconds_per_depth() const;

 private:
  void describe(Launcher& launcher, const kernels::Matrix& source, Side side, int sharers,
                kernels::TensorMap& map) const;
  [[nodiscard]] Grid grid_for(std::int64_t jobs) const;

  DType dtype_;
  int tile_;
  Side left_;
  Side right_;
  Config config_;
  bool by_groups_;
  bool tensor_cores_;
  int columns_;
  int depth_;
  int cluster_;
  std::int64_t resident_blocks_;  ///< 0 if there is a block for each job.
};

}  // namespace structjit::block_sparse
