#include "runtime/ops/monarch/cuda/square_kernel.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "runtime/ops/common/tiling.hpp"

namespace structjit::ops::monarch {
namespace {

kernels::SquareProgram program_of(const SquareShape& shape, int cluster, int stages) {
  return {static_cast<int>(shape.first_size),
          static_cast<int>(shape.second_size),
          shape.interleaves_first ? 1 : 0,
          shape.backward ? 1 : 0,
          cluster,
          stages};
}

}  // namespace

std::optional<Config> square_config(const SquareShape& shape, const Target& target) {
  constexpr int kThreads = 256;  // So that each has 255 registers.
  constexpr int kReservedBytes = 1024;
  const auto fits = [&](std::int64_t size) {
    return size == 16 || size == 32 || (size == 64 && !shape.backward);
  };
  if (!is_16_bit(shape.dtype) || tier_of(target) != Tier::wgmma || !fits(shape.first_size) ||
      !fits(shape.second_size))
    return {};
  const int threads = program_of(shape, 1, 0).factor_threads() * (shape.backward ? 2 : 1);
  const int cluster = std::max(threads / kThreads, 1);
  const int occupancy = std::max(kThreads / threads, 1);
  const int room = (target.shared_memory_limit + kReservedBytes) / occupancy - kReservedBytes;

  int stages = 6;
  while (stages > 2 && program_of(shape, cluster, stages).shared_bytes() > room) --stages;
  if (stages < 3) return {};
  return Config{"square",
                {{"cluster", cluster},
                 {"clusters", occupancy * resident_clusters(cluster, target)},
                 {"occupancy", occupancy},
                 {"stages", stages}}};
}

SquareKernel::SquareKernel(const SquareShape& shape, const Config& config)
    : dtype_(shape.dtype),
      program_(program_of(shape, config["cluster"], config["stages"])),
      clusters_(config["clusters"]),
      occupancy_(config["occupancy"]) {}

KernelInstance SquareKernel::instantiate(const UserCode* epilogue) const {
  KernelInstance kernel =
      common::with_epilogue({}, epilogue)
          .type("Data", dtype_)
          .numbers("kProgram", "SquareProgram", program_)
          .number("kOccupancy", occupancy_)
          .cluster(program_.cluster)
          .instantiate("monarch/cuda/square.hpp", "Square", "blockdiag_square", program_.threads());
  kernel.dynamic_shared_bytes = program_.shared_bytes();
  return kernel;
}

std::int64_t SquareKernel::workers(std::int64_t rows, std::int64_t stacks) const {
  constexpr std::int64_t kLongestSum = 1 << 17;  // It bounds the rounding error.
  const std::int64_t filling = clusters_ / std::max<std::int64_t>(stacks, 1);
  return std::max({std::min(ceil_div(rows, program_.rows()), filling),
                   program_.backward * ceil_div(rows, kLongestSum), std::int64_t{1}});
}

void SquareKernel::launch(Launcher& launcher, std::size_t kernel,
                          const kernels::SquareArguments& arguments,
                          const kernels::EpilogueArguments* epilogue) const {
  common::launch(launcher, kernel,
                 {std::int64_t{arguments.workers} * arguments.stacks * program_.cluster}, arguments,
                 epilogue);
}

}  // namespace structjit::ops::monarch
