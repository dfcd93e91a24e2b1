#include <algorithm>
#include <numbers>

#include "core/float_mode.hpp"
#include "core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/cpu/workers.hpp"
#include "runtime/ops/fft/stft/schema.hpp"

// The Configs of the fused kernels.
//
//   frames   On a GPU, a block of `threads` transforms `frames` successive frames.
//   abreast  On the CPU, each of a vector's `lanes` has a frame.
namespace structjit::ops::fft {
namespace {

using kernels::Radices;
using kernels::StftArguments;

KernelSource source_of(const StftProblem& bucket) {
  return KernelSource()
      .type("Real", bucket.dtype)
      .enumerator("kOutput", "StftOutput",
                  kOutputNames.at(static_cast<std::size_t>(bucket.output)));
}

/// Writes `points` as a product of `rounds` radices up to `widest`, the narrowest first.
bool factor(int points, int rounds, int widest, Radices& radices) {
  if (rounds == 0) return points == 1;
  for (int radix = 1; radix <= widest; ++radix) {
    radices.at[rounds - 1] = radix;
    if (points % radix == 0 && factor(points / radix, rounds - 1, radix, radices)) return true;
  }
  return false;
}

/// A block's frames in shared memory.
struct Lines {
  int point_bytes;
  int points;
  Radices radices{{1, 1, 1, 1}};

  /// It takes the fewest rounds that a thread's registers allow, with the most even radices.
  explicit Lines(const StftProblem& bucket)
      : point_bytes(2 * size_of(bucket.dtype)), points(static_cast<int>(bucket.size / 2)) {
    const int widest = bucket.dtype == DType::f32 ? 20 : 16;
    for (int rounds = 1; rounds <= Radices::kMost; ++rounds) {
      Radices found = radices;
      if (!factor(points, rounds, widest, found)) continue;
      radices = found;
      return;
    }
    fail(ErrorCode::invalid_argument, "frames of ", bucket.size, " take too many rounds");
  }

  [[nodiscard]] int widest_radix() const { return std::ranges::max(radices.at); }

  /// In points. The lines then start evenly spread over the 128 bytes of the banks.
  [[nodiscard]] int pitch(int frames) const {
    const int banks = 128 / point_bytes;
    const int spaced = points / radices.at[0] * (radices.at[0] | 1);
    const int shift = std::max(banks / frames, 1);
    return static_cast<int>(round_up(std::max(spaced - shift, 0), banks)) + shift;
  }

  [[nodiscard]] int shared_bytes(int frames) const {
    return (frames * pitch(frames) + points) * point_bytes;
  }
};

class CudaPlan final : public Plan {
 public:
  CudaPlan(const StftProblem& bucket, const Config& config) : frames_(config["frames"]) {
    const Lines lines(bucket);
    KernelInstance kernel =
        source_of(bucket)
            .number("kSize", bucket.size)
            .numbers("kRadices", "Radices", lines.radices)
            .number("kFrames", frames_)
            .number("kPitch", lines.pitch(frames_))
            .number("kThreads", config["threads"])
            .number("kOccupancy", config["occupancy"])
            .instantiate("fft/stft/cuda.hpp", "Stft", "stft", config["threads"]);
    kernel.dynamic_shared_bytes = lines.shared_bytes(frames_);
    add(std::move(kernel));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const StftArguments*>(operands);
    launcher.launch(0, {call.signals * ceil_div(call.framing.frames, frames_)}, &call);
  }

 private:
  int frames_;
};

class CpuPlan final : public Plan {
 public:
  CpuPlan(const StftProblem& bucket, const Config& config)
      : lanes_(config["lanes"]), point_bytes_(2 * size_of(bucket.dtype)) {
    add(source_of(bucket).number("kLanes", lanes_).instantiate("fft/stft/cpu.hpp", "Stft", "stft"));
    const FloatModeScope default_mode;  // Later callers, in any mode, get this table too.
    const std::int64_t points = bucket.size / 2;
    roots_.resize(static_cast<std::size_t>(points + points / 2 + 1));
    for (std::int64_t i = 0; i < std::ssize(roots_); ++i) {
      const auto j = static_cast<double>(i < points ? 2 * i : i - points);
      write_element(complex_of(bucket.dtype), roots_.data(), i,
                    std::polar(1.0, -std::numbers::pi * j / static_cast<double>(points)));
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kUsualGroups = 8;  // A worker's memory is as large as several.
    const auto& call = *static_cast<const StftArguments*>(operands);
    const int size = call.framing.size;
    const std::int64_t groups = ceil_div(call.signals * call.framing.frames, lanes_);
    const std::int64_t bytes =
        kernels::kStftArrays * kernels::stft_array_size(size) * lanes_ * point_bytes_;
    auto workers = hire_workers(launcher, call, groups, lanes_ * size / 2, bytes, kUsualGroups);
    workers.tables = roots_.data();
    launcher.launch(0, {workers.count}, &workers);
  }

 private:
  int lanes_;
  int point_bytes_;
  std::vector<Exact> roots_;  ///< Room for complex numbers of either precision.
};

}  // namespace

std::vector<Config> cuda_candidates(const StftProblem& bucket, const Target& target) {
  constexpr int kRegisters = 65536;
  constexpr int kMostLineBytes = 32 << 10;
  constexpr int kMostFrames = 64;
  constexpr int kMostThreads = 512;
  constexpr std::int64_t kLeastBlocks = 3;  // For each multiprocessor.
  constexpr int kPointsForFew = 4;
  const Lines lines(bucket);
  int frames = kMostFrames;
  while (frames > 1 && (frames * lines.points * lines.point_bytes > kMostLineBytes ||
                        lines.shared_bytes(frames) > target.shared_memory_limit))
    frames /= 2;

  std::vector<Config> configs;
  // Each thread has `radix` points.
  const auto offer = [&](int own_frames, int radix) {
    const auto threads = static_cast<int>(std::min<std::int64_t>(
        round_up(own_frames * lines.points / radix, std::max(own_frames, 32)), kMostThreads));
    int held = 0;
    for (const int own : lines.radices.at) {
      const auto each = static_cast<int>(ceil_div(own_frames * lines.points / own, threads));
      held = std::max(held, each * own);
    }
    const int registers = std::clamp(held * lines.point_bytes / 2, 64, 255);
    const Config config{"frames",
                        {{"frames", own_frames},
                         {"threads", threads},
                         {"occupancy", std::max(kRegisters / registers / threads, 1)}}};
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  };
  // Few frames are spread over the device, with threads to spare for the loads and stores.
  int spread = frames;
  while (spread > 1 && bucket.frames / spread < kLeastBlocks * target.multiprocessors) spread /= 2;
  if (spread < frames) offer(spread, std::min(lines.radices.at[0], kPointsForFew));
  offer(frames, lines.widest_radix());
  offer(std::max(frames / 2, 1), lines.widest_radix());
  offer(frames, lines.radices.at[0]);
  return configs;
}

std::vector<Config> cpu_candidates(const StftProblem& bucket, const Target& target) {
  const int lanes = std::min(target.vector_bytes / size_of(bucket.dtype), 16);
  std::vector<Config> configs{{"abreast", {{"lanes", lanes}}}};
  // Narrower vectors keep longer frames in the cache.
  if (lanes > 4) configs.push_back({"abreast", {{"lanes", lanes / 2}}});
  return configs;
}

std::unique_ptr<const Plan> cuda_plan(const StftProblem& bucket, const Config& config,
                                      const Target& /*target*/) {
  return std::make_unique<CudaPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const StftProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<CpuPlan>(bucket, config);
}

}  // namespace structjit::ops::fft
