#include "runtime/ops/fft/cuda/policy.hpp"

#include <algorithm>

#include "runtime/core/text.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/operation.hpp"

namespace structjit::fourier {
namespace {

class LinePolicy {
 public:
  /// A thread keeps `spare_reals` registers for each of its points, beside the point's own two.
  LinePolicy(DType data, std::int64_t points, int spare_reals, const Target& target)
      : real_(accumulator_of(data)),
        points_(points),
        spare_reals_(spare_reals),
        target_(target),
        widest_radix_(real_ == DType::f32 ? 32 : 16) {}

  /// `is_busy` says that the arithmetic takes longer than the memory, so that a round saved pays.
  std::vector<Config> candidates(bool interleaved, bool is_busy) {
    const int usual = usual_radix(points_, is_busy);
    offer_whole(usual, interleaved);
    if (points_ >= 256) offer_whole(usual == widest_radix_ ? usual / 2 : 2 * usual, interleaved);
    if (configs_.empty()) {
      offer_staged(64);
      offer_staged(128);
    }
    if (configs_.empty()) {
      fail(ErrorCode::invalid_argument, "a transform of ", points_,
           " points does not fit the shared memory of ", target_.architecture);
    }
    return configs_;
  }

 private:
  static constexpr int kRegisters = 65536;

  /// The narrowest radix that takes the fewest rounds, but leaves a line 32 bytes of threads.
  [[nodiscard]] int usual_radix(std::int64_t length, bool is_busy) const {
    const int bits = kernels::log2_of(length);
    if (bits <= 3) return static_cast<int>(std::min<std::int64_t>(length, 2));
    const int widest_bits =
        kernels::log2_of(is_busy || length > 4096 ? widest_radix_ : widest_radix_ / 2);
    const int rounds = std::max((bits - 1) / widest_bits + 1, 2);
    return 1 << std::max((bits - 1) / rounds + 1, bits > 8 ? widest_bits - 1 : 1);
  }

  /// How many blocks can share a multiprocessor. It is 0 if not even one fits.
  [[nodiscard]] int occupancy_of(const LineShape& shape) const {
    const int words = size_of(real_) / 4;
    const int registers =
        std::clamp(shape.radix * words * (4 + spare_reals_), 64, words == 1 ? 128 : 255);
    const int by_memory = (target_.shared_memory_limit + 1024) / (shape.shared_bytes() + 1024);
    return std::min(kRegisters / registers / shape.threads(), by_memory);
  }

  /// Halves the lines of a block until it fits.
  [[nodiscard]] int fit(LineShape& shape) const {
    while (shape.lines > 1 && occupancy_of(shape) == 0) shape.lines /= 2;
    return occupancy_of(shape);
  }

  void offer(Config config, const LineShape& shape, int occupancy) {
    config.parameters.insert(
        {{"radix", shape.radix}, {"lines", shape.lines}, {"occupancy", occupancy}});
    if (occupancy > 0 && std::ranges::find(configs_, config) == configs_.end())
      configs_.push_back(config);
  }

  void offer_whole(int radix, bool interleaved) {
    constexpr int kLeastThreads = 128;
    if (points_ / radix > 1024) return;
    const auto length = static_cast<int>(points_);
    const int adjacent = interleaved ? 32 / size_of(real_) : 1;
    LineShape shape{real_,       length,
                    radix,       std::max(kLeastThreads * radix / length, adjacent),
                    interleaved, interleaved};
    const int occupancy = fit(shape);
    offer({"whole"}, shape, occupancy);
  }

  /// A block reads and writes runs of `run_bytes`.
  void offer_staged(int run_bytes) {
    constexpr std::int64_t kBatchBytes = 256 << 20;
    const std::int64_t point_bytes = 2 * size_of(real_);
    const std::int64_t length = points_ / column_length(points_);
    const int radix = usual_radix(length, true);
    LineShape shape{
        real_, static_cast<int>(length),
        radix, static_cast<int>(std::max(run_bytes / point_bytes, 128 * radix / length)),
        true,  true};
    const int occupancy = fit(shape);
    offer({"staged",
           {{"batch",
             static_cast<int>(std::max<std::int64_t>(kBatchBytes / point_bytes / points_, 1))}}},
          shape, occupancy);
  }

  DType real_;
  std::int64_t points_;
  int spare_reals_;
  const Target& target_;
  int widest_radix_;
  std::vector<Config> configs_;
};

}  // namespace

std::vector<Config> cuda_candidates(const TransformProblem& bucket, const Target& target) {
  return LinePolicy(bucket.dtype, complex_points(bucket), 0, target)
      .candidates(bucket.interleaved, false);
}

std::vector<Config> cuda_candidates(const ConvolutionProblem& bucket, const Target& target) {
  return LinePolicy(bucket.dtype, bucket.points, 0, target).candidates(false, true);
}

std::vector<Config> cuda_candidates(const WelchProblem& bucket, const Target& target) {
  return LinePolicy(bucket.dtype, bucket.points, 1, target).candidates(false, true);
}

}  // namespace structjit::fourier
