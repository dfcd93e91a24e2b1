#pragma once

#include <cstdint>
#include <optional>

#include "monarch/cuda/square_arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/ops/common/epilogue.hpp"

// The host's side of kernels::Square, which also serves the butterfly. Its Config is:
//
//   square   `clusters` clusters of `cluster` blocks take tiles of rows through `stages` buffers.
//            `occupancy` blocks stay on each multiprocessor.
namespace structjit::ops::monarch {

struct SquareShape {
  DType dtype;
  std::int64_t first_size;
  std::int64_t second_size;
  bool interleaves_first;
  bool backward;
};

/// There is none unless the weights, and any gradients, fit on a cluster.
std::optional<Config> square_config(const SquareShape& shape, const Target& target);

class SquareKernel {
 public:
  SquareKernel(const SquareShape& shape, const Config& config);

  [[nodiscard]] KernelInstance instantiate(const UserCode* epilogue) const;

  /// For each stack.
  [[nodiscard]] std::int64_t workers(std::int64_t rows, std::int64_t stacks) const;

  void launch(Launcher& launcher, std::size_t kernel, const kernels::SquareArguments& arguments,
              const kernels::EpilogueArguments* epilogue) const;

 private:
  DType dtype_;
  kernels::SquareProgram program_;
  int clusters_;
  int occupancy_;
};

}  // namespace structjit::ops::monarch
