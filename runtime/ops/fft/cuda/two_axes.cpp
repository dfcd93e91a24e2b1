#include "runtime/ops/fft/cuda/two_axes.hpp"

#include <algorithm>
#include <array>
#include <bit>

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

class FusedPlan final : public Plan {
 public:
  FusedPlan(const SeveralAxesProblem& bucket, const Config& config, const Target& target) {
    const Block block(bucket, config["radix"], config["threads"]);
    KernelInstance kernel =
        KernelSource()
            .type("Real", bucket.dtype)
            .enumerator("kKind", "TransformKind",
                        kKindNames.at(static_cast<std::size_t>(bucket.kind)))
            .number("kHeight", bucket.height)
            .number("kWidth", bucket.width)
            .number("kRadix", config["radix"])
            .number("kThreads", config["threads"])
            .number("kOccupancy", config["occupancy"])
            .instantiate("fft/cuda/two_axes.hpp", "TwoAxes", "fft2", config["threads"]);
    kernel.dynamic_shared_bytes = block.shared_bytes();
    add(std::move(kernel));

    const int columns = row_points(bucket) + (bucket.kind <= TransformKind::ifft ? 0 : 1);
    blocks_in_image_ = bucket.height / block.rows.lines + ceil_div(columns, block.columns.lines);
    // About as many blocks start between an image's axes as the device holds.
    const std::int64_t resident = std::int64_t{target.multiprocessors} * config["occupancy"];
    lag_ = std::max<std::int64_t>((resident + blocks_in_image_ / 2) / blocks_in_image_, 1);
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const SeveralAxesCall*>(operands);
    const std::int64_t images = call.input.shape()[0];
    const std::int64_t lag = std::min(lag_, images);
    const std::int64_t bytes = (images + 1) * std::int64_t{sizeof(kernels::u32)};
    const auto [first_scale, first_edge] = call.passes[0].scales(call.adjoint);
    const auto [second_scale, second_edge] = call.passes[1].scales(call.adjoint);
    const kernels::TwoAxesArguments arguments{
        .input = call.input.data(),
        .output = call.output.data(),
        .images = images,
        .scale = first_scale * second_scale,
        .edge_scale = first_edge * second_edge,
        .lag = static_cast<kernels::u32>(lag),
        .counters = static_cast<kernels::u32*>(launcher.scratch(bytes))};
    launcher.fill(arguments.counters, 0xff, bytes);
    launcher.launch(0, {(images + lag) * blocks_in_image_}, &arguments);
  }

 private:
  std::int64_t blocks_in_image_;
  std::int64_t lag_;
};

}  // namespace

bool can_fuse(const SeveralAxesProblem& bucket) {
  constexpr std::int64_t kShortestLine = 64;
  constexpr std::int64_t kMostImageBytes = 8 << 20;
  return bucket.kind <= TransformKind::irfft &&
         std::min<std::int64_t>(bucket.height, row_points(bucket)) >= kShortestLine &&
         bucket.height * row_points(bucket) * 2 * size_of(bucket.dtype) <= kMostImageBytes;
}

bool has_plain_images(const SeveralAxesCall& call, const SeveralAxesProblem& problem) {
  if (call.count != 2 || problem.channels != 1 || problem.kind > TransformKind::irfft) return false;
  const int last = std::max(call.passes[0].axis, call.passes[1].axis);
  const auto is_plain = [&](const TensorView<void>* tensor) {
    const bool is_half = problem.kind > TransformKind::ifft && is_complex(tensor->dtype());
    const std::int64_t columns = is_half ? problem.columns / 2 + 1 : problem.columns;
    const auto fits = [&](const Pass& pass) {
      const bool is_real = pass.transform.kind > TransformKind::ifft;
      return pass.axis == last ? tensor->shape()[last] == columns && tensor->strides()[last] == 1
                               : !is_real && tensor->shape()[pass.axis] == problem.rows &&
                                     tensor->strides()[pass.axis] == columns;
    };
    return std::ranges::all_of(std::span(call.passes).first(2), fits) &&
           tensor->strides()[0] == problem.rows * columns &&
           std::bit_cast<std::intptr_t>(tensor->data()) % size_of(complex_of(problem.dtype)) == 0;
  };
  return std::ranges::all_of(std::array{&call.input, &call.output}, is_plain);
}

std::vector<Config> fused_candidates(const SeveralAxesProblem& bucket, const Target& target) {
  constexpr int kRegisters = 65536;
  constexpr int kUsualThreads = 256;
  if (!can_fuse(bucket)) return {};
  const int point_bytes = 2 * size_of(bucket.dtype);
  const auto height = static_cast<int>(bucket.height);
  const int width = row_points(bucket);
  std::vector<Config> configs;
  // A block's columns are runs of at least `run_bytes`. Longer runs are faster, if blocks still
  // share a multiprocessor.
  const auto offer = [&](int radix, int run_bytes) {
    const int points = std::max({height * run_bytes / point_bytes, width, kUsualThreads * radix});
    const int threads = points / radix;
    const int by_registers = kRegisters / std::max(radix * point_bytes / 2, 64) / threads;
    // The kernel has a few bytes of static shared memory too.
    const int by_memory =
        (target.shared_memory_limit + 1024) / (Block(bucket, radix, threads).shared_bytes() + 1040);
    const int occupancy = std::min(by_registers, by_memory);
    const Config config{std::string(kFused),
                        {{"radix", radix}, {"threads", threads}, {"occupancy", occupancy}}};
    if (occupancy > 0 && points <= height * width && std::ranges::count(configs, config) == 0)
      configs.push_back(config);
  };
  const int narrow = 128 / point_bytes;
  const int wide = 2 * narrow;
  const bool prefers_wide = height * 64 / point_bytes > kUsualThreads * narrow && width >= 4 * wide;
  offer(prefers_wide ? wide : narrow, 64);
  offer(prefers_wide ? narrow : wide, 64);
  if (configs.empty()) offer(narrow, 32);
  return configs;
}

std::unique_ptr<const Plan> fused_plan(const SeveralAxesProblem& bucket, const Config& config,
                                       const Target& target) {
  return std::make_unique<FusedPlan>(bucket, config, target);
}

}  // namespace structjit::ops::fft
