#pragma once

#include <string_view>
#include <vector>

#include "fft/cuda/arguments.hpp"
#include "runtime/ops/fft/several_axes.hpp"

// The Config `fused`, of a SeveralAxesProblem that has its `height` and `width`. A block has
// `threads` with `radix` points each, and `occupancy` blocks must fit on a multiprocessor.
namespace structjit::ops::fft {

inline constexpr std::string_view kFused = "fused";

/// Whether the kernel takes such images, and they are few enough bytes to stay in an L2 cache.
bool can_fuse(const SeveralAxesProblem& bucket);

std::vector<Config> fused_candidates(const SeveralAxesProblem& bucket, const Target& target);

class TwoAxesKernel {
 public:
  TwoAxesKernel(const SeveralAxesProblem& bucket, const Config& config, const Target& target);

  [[nodiscard]] const KernelInstance& kernel() const { return kernel_; }

  /// Launches `kernel`, with a schedule and counters of its own.
  void issue(kernels::TwoAxesArguments call, Launcher& launcher, std::size_t kernel) const;

 private:
  KernelInstance kernel_;
  std::int64_t blocks_in_image_;
  std::int64_t lag_;
};

}  // namespace structjit::ops::fft
