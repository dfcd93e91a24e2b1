#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/butterfly/hadamard.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::ops::butterfly {
namespace {

using kernels::HadamardArguments;
using kernels::log2_of;

// The Configs of the Hadamard kernels. A position is `width` adjacent elements, and a round takes
// `radix` stages. On a GPU the rest are as for the butterfly, but `prefetch` is a distance in rows.

void offer(std::vector<Config>& configs, const Config& config) {
  if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
}

constexpr std::string_view kName = "hadamard_transform";

/// The first pass takes whole tiles of adjacent positions. Later ones keep the lowest bits of a
/// tile free of stages, so that they still move whole cache lines.
class CudaPlan final : public Plan {
 public:
  CudaPlan(const HadamardProblem& bucket, const Config& config)
      : bucket_(bucket), teams_(config["teams"]) {
    constexpr int kAdjacentBits = 3;
    const int bits = log2_of(bucket.size / config["width"]);
    const int tile = config["tile"];
    tiles_ = std::int64_t{1} << (bits - tile);
    for (int shift = 0; kernels().empty() || shift < bits;) {
      const int stages = shift == 0 ? tile : std::min(bits - shift, tile - kAdjacentBits);
      const DType wide = accumulator_of(bucket.dtype);
      KernelInstance kernel = KernelSource()
                                  .type("Input", shift == 0 ? bucket.dtype : wide)
                                  .type("Output", shift + stages == bits ? bucket.dtype : wide)
                                  .flag("kPacked", !bucket.unaligned)
                                  .number("kWidth", config["width"])
                                  .number("kSizeBits", bits)
                                  .number("kShift", shift)
                                  .number("kStages", stages)
                                  .number("kTileBits", tile)
                                  .number("kRadixBits", config["radix"])
                                  .number("kTeams", teams_)
                                  .number("kPrefetch", config["prefetch"])
                                  .number("kOccupancy", config["occupancy"])
                                  .instantiate("butterfly/cuda/hadamard.hpp", "Hadamard", kName,
                                               teams_ << (tile - config["radix"]));
      kernel.dynamic_shared_bytes = (teams_ * config["width"] * size_of(wide)) << tile;
      add(std::move(kernel));
      shift += stages;
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& given = *static_cast<const HadamardArguments*>(operands);
    const std::size_t passes = kernels().size();
    kernels::Rows between = given.output;
    if (passes > 1 && is_16_bit(bucket_.dtype)) {
      between = dense_rows(launcher.scratch(given.rows * bucket_.size * size_of(DType::f32)), 1,
                           bucket_.size);
    }
    for (std::size_t pass = 0; pass < passes; ++pass) {
      HadamardArguments arguments = given;
      if (pass > 0) arguments.input = between;
      if (pass + 1 < passes) {
        arguments.output = between;
        arguments.scale = 1;
      }
      launcher.launch(pass, {ceil_div(given.rows, teams_) * tiles_}, &arguments);
    }
  }

 private:
  HadamardProblem bucket_;
  int teams_;
  std::int64_t tiles_ = 0;
};

class CpuPlan final : public Plan {
 public:
  CpuPlan(const HadamardProblem& bucket, const Config& config) : bucket_(bucket) {
    add(KernelSource()
            .type("Data", bucket.dtype)
            .flag("kUnitStride", !bucket.unaligned)
            .number("kWidth", config["width"])
            .number("kSizeBits", log2_of(bucket.size / config["width"]))
            .number("kRadixBits", config["radix"])
            .instantiate("butterfly/cpu/hadamard.hpp", "Hadamard", kName));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    HadamardArguments arguments = *static_cast<const HadamardArguments*>(operands);
    share_rows(launcher, arguments, bucket_.size, bucket_.dtype);
    launcher.launch(0, {arguments.parts}, &arguments);
  }

 private:
  HadamardProblem bucket_;
};

}  // namespace

void share_rows(Launcher& launcher, HadamardArguments& arguments, std::int64_t size, DType dtype) {
  constexpr std::int64_t kMostParts = 64;
  constexpr std::int64_t kLeastElementsForPart = 1 << 15;
  arguments.parts =
      std::min(kMostParts, ceil_div(arguments.rows, ceil_div(kLeastElementsForPart, size)));
  arguments.work = launcher.scratch(arguments.parts * size * real_size_of(dtype));
}

std::vector<Config> cuda_candidates(const HadamardProblem& bucket, const Target& target) {
  const int real_bytes = real_size_of(bucket.dtype);
  const auto width = static_cast<int>(std::min<std::int64_t>(bucket.size, 16 / real_bytes));
  const int bits = log2_of(bucket.size / width);
  const int most_bits = log2_of(target.shared_memory_limit / 16);

  std::vector<Config> configs;
  const auto offer_tile = [&](int tile, int radix) {
    radix = std::clamp(radix, std::min(std::max(tile - 10, 1), tile), tile);
    // Where one block fills a multiprocessor, no other's loads overlap its arithmetic.
    const bool prefetch = tile == most_bits && tile == bits && is_16_bit(bucket.dtype);
    offer(configs, {"passes",
                    {{"width", width},
                     {"tile", tile},
                     {"radix", radix},
                     {"teams", std::max(128 >> (tile - radix), 1)},
                     {"prefetch", prefetch ? target.multiprocessors : 0},
                     {"occupancy", 0}}});
  };
  if (bits <= most_bits) {
    // Elements that move singly need a whole warp along a row.
    const int radix = bits <= 10 ? std::clamp(bits - (bucket.unaligned ? 5 : 3), 1, 3) : 4;
    if (bits > 12) offer_tile(bits, radix + 1);
    offer_tile(bits, radix);
    offer_tile(bits, radix + 1);
    offer_tile(bits, radix - 1);
  }
  if (bits > 11) {
    offer_tile(11, 4);
    offer_tile(11, 3);
  }
  // A few long rows keep only as many multiprocessors busy, which costs more than a second launch
  // if their elements move singly or are wide.
  const bool is_slow = bucket.unaligned || !is_16_bit(bucket.dtype);
  if (bits > 12 && is_slow && bucket.rows <= target.multiprocessors / 8)
    std::ranges::rotate(configs, configs.end() - 2);
  return configs;
}

std::vector<Config> cpu_candidates(const HadamardProblem& bucket, const Target& target) {
  const auto width = static_cast<int>(
      std::min<std::int64_t>(bucket.size, target.vector_bytes / real_size_of(bucket.dtype)));
  const int bits = log2_of(bucket.size / width);
  std::vector<Config> configs;
  for (const int radix : {3, target.vector_bytes == 64 ? 4 : 2}) {
    offer(configs, {"rounds", {{"width", width}, {"radix", std::min(radix, bits)}}});
  }
  return configs;
}

std::unique_ptr<const Plan> cuda_plan(const HadamardProblem& bucket, const Config& config,
                                      const Target& /*target*/) {
  return std::make_unique<CudaPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const HadamardProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<CpuPlan>(bucket, config);
}

}  // namespace structjit::ops::butterfly
