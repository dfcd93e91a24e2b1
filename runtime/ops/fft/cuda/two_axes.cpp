#include "runtime/ops/fft/cuda/two_axes.hpp"

#include <algorithm>

#include "runtime/ops/fft/cuda/passes.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::TransformKind;

/// Of a complex transform along the last axis.
int row_points(const SeveralAxesProblem& bucket) {
  return static_cast<int>(bucket.kind <= TransformKind::ifft ? bucket.width : bucket.width / 2);
}

struct Block {
  LineShape rows;
  LineShape columns;

  Block(const SeveralAxesProblem& bucket, int radix, int threads)
      : rows{bucket.dtype, row_points(bucket), radix, threads * radix / row_points(bucket)},
        columns{bucket.dtype, static_cast<int>(bucket.height),
                radix,        threads * radix / static_cast<int>(bucket.height),
                true,         true} {}

  [[nodiscard]] int shared_bytes() const {
    return std::max(rows.shared_bytes(), columns.shared_bytes());
  }
};

}  // namespace

bool can_fuse(const SeveralAxesProblem& bucket) {
  constexpr std::int64_t kShortestLine = 64;
  constexpr std::int64_t kMostImageBytes = 8 << 20;
  return bucket.kind <= TransformKind::irfft &&
         std::min<std::int64_t>(bucket.height, row_points(bucket)) >= kShortestLine &&
         bucket.height * row_points(bucket) * 2 * size_of(bucket.dtype) <= kMostImageBytes;
}

std::vector<Config> fused_candidates(const SeveralAxesProblem& bucket, const Target& target) {
  constexpr int kRegisters = 65536;
  constexpr int kLeastThreads = 128;
  const int point_bytes = 2 * size_of(bucket.dtype);
  const auto height = static_cast<int>(bucket.height);
  const int width = row_points(bucket);
  std::vector<Config> configs;
  // A block's columns are runs of at least `run_bytes`.
  const auto offer = [&](int radix, int run_bytes) {
    const int points = std::max({height * run_bytes / point_bytes, width, kLeastThreads * radix});
    const int threads = points / radix;
    const int by_registers = kRegisters / std::max(radix * point_bytes / 2, 64) / threads;
    // The kernel has a few bytes of static shared memory too.
    const int by_memory =
        (target.shared_memory_limit + 1024) / (Block(bucket, radix, threads).shared_bytes() + 1040);
    const int occupancy = std::min(by_registers, by_memory);
    const Config config{std::string(kFused),
                        {{"radix", radix},
                         {"threads", threads},
                         {"occupancy", occupancy},
                         {"flags", 6},
                         {"lag", 0}}};
    if (occupancy > 0 && points <= height * width && std::ranges::count(configs, config) == 0)
      configs.push_back(config);
  };
  if (!can_fuse(bucket)) return configs;
  const int widest = 256 / point_bytes;
  const int usual = std::max(height, width) > 256 && width >= 4 * widest ? widest : widest / 2;
  offer(usual, 64);
  offer(usual == widest ? widest / 2 : usual, usual == widest ? 64 : 128);
  if (configs.empty()) offer(usual, 32);
  return configs;
}

TwoAxesKernel::TwoAxesKernel(const SeveralAxesProblem& bucket, const Config& config,
                             const Target& target)
    : kernel_(KernelSource()
                  .type("Real", bucket.dtype)
                  .enumerator("kKind", "TransformKind",
                              kKindNames.at(static_cast<std::size_t>(bucket.kind)))
                  .number("kHeight", bucket.height)
                  .number("kWidth", bucket.width)
                  .number("kRadix", config["radix"])
                  .number("kFlags", config["flags"])
                  .number("kThreads", config["threads"])
                  .number("kOccupancy", config["occupancy"])
                  .instantiate("fft/cuda/two_axes.hpp", "TwoAxes", "fft2", config["threads"])) {
  const Block block(bucket, config["radix"], config["threads"]);
  kernel_.dynamic_shared_bytes = block.shared_bytes();
  const int columns = row_points(bucket) + (bucket.kind <= TransformKind::ifft ? 0 : 1);
  blocks_in_image_ = bucket.height / block.rows.lines + ceil_div(columns, block.columns.lines);
  // About as many blocks start between an image's axes as the device holds.
  const std::int64_t resident = std::int64_t{target.multiprocessors} * config["occupancy"];
  lag_ = std::max<std::int64_t>((resident + blocks_in_image_ / 2) / blocks_in_image_, 1);
  if (config["lag"] != 0) lag_ = config["lag"];
}

void TwoAxesKernel::issue(kernels::TwoAxesArguments call, Launcher& launcher,
                          std::size_t kernel) const {
  const std::int64_t bytes = (call.images + 1) * std::int64_t{sizeof(kernels::u32)};
  call.lag = static_cast<kernels::u32>(std::min<std::int64_t>(lag_, call.images));
  call.counters = static_cast<kernels::u32*>(launcher.scratch(bytes));
  launcher.fill(call.counters, 0xff, bytes);
  launcher.launch(kernel, {(call.images + call.lag) * blocks_in_image_}, &call);
}

}  // namespace structjit::ops::fft
