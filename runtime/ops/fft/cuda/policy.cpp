#include <algorithm>

#include "core/text.hpp"
#include "runtime/ops/fft/cuda/factored_passes.hpp"
#include "runtime/ops/fft/cuda/fixed_policy.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/cuda/tensor_core_plan.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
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
  /// `is_few` says that the signals leave the device part idle, so that more threads pay.
  std::vector<Config> candidates(bool interleaved, bool is_busy, bool is_few) {
    const int usual = usual_radix(points_, is_busy);
    if (is_few) {
      const auto narrow = std::max<std::int64_t>(kNarrowRadix, points_ / kMostThreadsForFew);
      offer_whole(static_cast<int>(std::min<std::int64_t>(usual, narrow)), interleaved, false);
    }
    offer_two_radices(usual, interleaved, false);
    if (configs_.empty()) {
      if (is_few) offer_staged(32, kNarrowRadix);
      offer_staged(64, widest_radix_);
      if (configs_.size() < 2) offer_staged(128, widest_radix_);
    }
    return offered();
  }

  /// For a kernel that cannot be staged. Bank conflicts are the price of a line that barely fits.
  std::vector<Config> whole_candidates() {
    for (const bool dense : {false, true}) {
      if (configs_.empty()) offer_two_radices(usual_radix(points_, true), false, dense);
    }
    return offered();
  }

 private:
  static constexpr int kRegisters = 65536;
  static constexpr int kNarrowRadix = 8;
  static constexpr int kMostThreadsForFew = 256;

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
    if (shape.dense) config.parameters["dense"] = 1;
    if (occupancy > 0 && std::ranges::find(configs_, config) == configs_.end())
      configs_.push_back(config);
  }

  [[nodiscard]] std::vector<Config> offered() const {
    if (configs_.empty()) {
      fail(ErrorCode::invalid_argument, "a transform of ", points_,
           " points does not fit the shared memory of ", target_.architecture);
    }
    return configs_;
  }

  void offer_two_radices(int usual, bool interleaved, bool dense) {
    offer_whole(usual, interleaved, dense);
    if (points_ >= 256 && configs_.size() < 2)
      offer_whole(usual == widest_radix_ ? usual / 2 : 2 * usual, interleaved, dense);
  }

  void offer_whole(int radix, bool interleaved, bool dense) {
    constexpr int kLeastThreads = 128;
    if (points_ / radix > 1024) return;
    const auto length = static_cast<int>(points_);
    const int adjacent = interleaved ? 32 / size_of(real_) : 1;
    LineShape shape{
        real_,       length,      radix, std::max(kLeastThreads * radix / length, adjacent),
        interleaved, interleaved, dense};
    const int occupancy = fit(shape);
    offer({"whole"}, shape, occupancy);
  }

  /// A block reads and writes runs of `run_bytes`.
  void offer_staged(int run_bytes, int widest_radix) {
    constexpr std::int64_t kBatchBytes = 256 << 20;
    const std::int64_t point_bytes = 2 * size_of(real_);
    const std::int64_t length = points_ / column_length(points_);
    const int radix = std::min(usual_radix(length, true), widest_radix);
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

/// Whether transforms of so many points in all leave the device part idle.
bool are_few(std::int64_t signals, std::int64_t points, const Target& target) {
  constexpr std::int64_t kPointsForMultiprocessor = 4096;
  return signals <= kPointsForMultiprocessor * target.multiprocessors / points;
}

/// The shared memory of FactoredPasses, in points, best first.
std::vector<int> factored_rooms(const TransformProblem& bucket, const Target& target) {
  constexpr std::int64_t kLeastPoints = 1024;
  constexpr std::int64_t kLinesInStage = 8;
  const auto fits = [&](std::int64_t points) {
    return FactoredPasses::room_for(points) * 2 * size_of(bucket.dtype) <=
           target.shared_memory_limit;
  };
  const std::int64_t longest = bucket.points / 2;
  const bool pairs_fit = bucket.kind > kernels::TransformKind::ifft && fits(longest / 2);
  std::int64_t points = fits(longest) || pairs_fit ? longest * (bucket.interleaved ? 4 : 1)
                                                   : kLinesInStage * column_length(longest);
  points = std::max(points, kLeastPoints);
  while (!fits(points)) points /= 2;
  std::vector<int> rooms{static_cast<int>(FactoredPasses::room_for(points))};
  if (fits(2 * points)) rooms.push_back(2 * rooms.front());
  return rooms;
}

/// A Trial has a length with small factors, and cannot rank the chirp's Configs. So they all take
/// the first of those.
std::vector<Config> any_length_candidates(const TransformProblem& bucket, const Target& target) {
  constexpr int kRoomForThread = 20;
  const std::int64_t points = complex_points(bucket);
  const bool is_few = are_few(bucket.signals, points, target);
  // A thread's own filter takes as many registers as its points.
  const bool own_filter = is_few && points != 8192 && points != 16384 && points <= 1 << 19;
  Config chirp = LinePolicy(bucket.dtype, points, own_filter ? 2 : 0, target)
                     .candidates(bucket.interleaved, false, is_few)
                     .front();
  chirp.parameters["own_filter"] = own_filter ? 1 : 0;
  std::vector<Config> configs;
  for (const int room : factored_rooms(bucket, target)) {
    Config& config = configs.emplace_back(chirp);
    config.parameters["factored_points"] = room;
    config.parameters["factored_threads"] =
        std::min(room / kRoomForThread, bucket.dtype == DType::f32 ? 1024 : 512);
  }
  if (bucket.chirp) configs.resize(1);
  return configs;
}

}  // namespace

std::vector<Config> cuda_candidates(const TransformProblem& bucket, const Target& target) {
  if (bucket.n != 0) {
    if (auto fixed = fixed_candidates(bucket, target); !fixed.empty()) return fixed;
  }
  if (bucket.padded || bucket.points == 1) return any_length_candidates(bucket, target);
  return LinePolicy(bucket.dtype, complex_points(bucket), 0, target)
      .candidates(bucket.interleaved, false, false);
}

std::vector<Config> cuda_candidates(const ConvolutionProblem& bucket, const Target& target) {
  const bool is_spectrum = bucket.pass == kernels::ConvolutionPass::spectrum;
  const bool is_few =
      are_few(bucket.channels, bucket.points, target) &&
      (is_spectrum || are_few(bucket.batch, bucket.channels * bucket.points, target));
  std::vector<Config> configs =
      LinePolicy(bucket.dtype, bucket.points, 0, target).candidates(false, !is_spectrum, is_few);
  if (const auto config = tensor_core_config(bucket, target))
    configs.insert(tensor_cores_pay(bucket, target) ? configs.begin() : configs.end(), *config);
  return configs;
}

std::vector<Config> cuda_candidates(const WelchProblem& bucket, const Target& target) {
  return LinePolicy(bucket.dtype, bucket.points, 1, target).whole_candidates();
}

}  // namespace structjit::ops::fft
