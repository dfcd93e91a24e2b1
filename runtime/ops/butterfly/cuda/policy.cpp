#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/butterfly/plan.hpp"
#include "runtime/ops/common/tiling.hpp"

// The Configs of the GPU kernels.
//
//   stages      The most stages in one pass over memory.
//   tile        The bits of a tile, where there are several passes. See Tile.
//   radix       The stages in a round. A thread holds 2^radix positions.
//   rows        How many rows it holds at once.
//   teams       The teams in a block.
//   resident    The twiddles stay in registers.
//   prefetch    See RowReader.
//   occupancy   The blocks on each multiprocessor, which is also all that are launched.
//   groups      A team takes at least this many groups of rows.
//
// Those are of "passes". In "cluster" a team is `cluster` blocks, and `clusters` are launched. See
// DenseTwiddles for its `shared_rounds`. For
// "square", see runtime/ops/monarch/cuda/square_kernel.hpp.
namespace structjit::ops::butterfly {
namespace {

constexpr std::size_t kMostCandidates = 5;

struct Shape {
  int radix;
  int rows;
  bool resident;
  int prefetch;
  int groups = 1;
};

/// Offers a list of shapes, best first, in the fewest passes in which any of them fits. More passes
/// are tried too if that leaves little choice.
class Policy {
 public:
  Policy(const ButterflyProblem& bucket, const Target& target)
      : bucket_(bucket),
        target_(target),
        bits_(bucket.size_bits()),
        words_(size_of(bucket.wide_dtype()) / 4) {
    for (int passes = 1; configs_.size() < 2 && passes <= std::max(bits_, 1); ++passes) {
      for (const Shape& shape : shapes(passes)) offer(shape, passes);
    }
    configs_.resize(std::min(configs_.size(), kMostCandidates));
  }

  std::vector<Config> take() { return std::move(configs_); }

 private:
  [[nodiscard]] std::vector<Shape> shapes(int passes) const {
    // With few rows the time is latency, so each row gets a team. Going backward, each team adds
    // a copy of the twiddles to write and to sum, so it takes a few rows.
    const bool few =
        bucket_.rows <= std::min<std::int64_t>(256, (1 << 19) / bucket_.size) / bucket_.stacks;
    if (bucket_.has_grad_twiddle()) {
      if (few && passes > 1) return {{1, 2, true, 1, 2}, {1, 4, true, 0}, {1, 1, true, 1, 4}};
      if (few)
        return {{2, 2, true, 0},
                {2, 2, true, 1, 2},
                {2, 1, true, 1, 2},
                {1, 2, true, 1, 2},
                {1, 1, true, 1, 4}};
      if (words_ > 1)
        return {{1, 2, true, 2, 2}, {2, 1, true, 2, 4}, {1, 1, true, 2, 4}, {2, 2, true, 2, 2}};
      const int ahead = bucket_.unaligned ? 1 : 2;
      if (passes > 1) return {{2, 4, true, ahead}, {2, 4, true, 3 - ahead}};
      if (is_16_bit(bucket_.dtype) && bits_ > 8)
        return {{2, 4, false, 1}, {2, 4, false, 2}, {2, 1, true, 1, 4}};
      return {{2, 2, true, 1, 2}, {2, 2, true, 2, 2}, {2, 4, false, 2}};
    }

    // One pass can take all the blocks only if the twiddles are not resident.
    const bool fuses = passes == 1 && bucket_.blocks != Blocks::one && !bucket_.backward;
    if (few) return {{2, 1, !fuses, 0}, {2, 1, false, 0}, {3, 1, !fuses, 0}, {2, 2, !fuses, 0}};
    std::vector<Shape> resident{{2, 4, true, 1}, {2, 2, true, 2}, {3, 4, true, 1}, {2, 8, true, 1}};
    // Where memory is the limit, more blocks pay better than more rows.
    const bool is_light = size_of(bucket_.dtype) == 4 ? !bucket_.unaligned : bits_ <= 4;
    if (is_light && passes == 1) std::swap(resident[0], resident[1]);
    std::vector<Shape> streamed{
        {3, 4, false, 0}, {3, 8, false, 0}, {2, 4, false, 2}, {2, 2, false, 0}};
    if (bits_ < 12 && bits_ > 5) std::swap(streamed[0], streamed[1]);
    std::vector<Shape>& first = fuses ? streamed : resident;
    const std::vector<Shape>& second = fuses ? resident : streamed;
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  /// An estimate, from what a thread must hold at once.
  [[nodiscard]] int registers(const Shape& shape, int stages) const {
    const int held = words_ << shape.radix;
    const int matrices = 2 * held * stages;
    const int data = held * shape.rows;
    const int twiddles = shape.resident ? matrices : 2 * held * shape.radix;
    const int ahead = shape.prefetch == 1 ? data : 4;
    if (!bucket_.has_grad_twiddle()) return 16 + twiddles + data + ahead;
    return 16 + twiddles + matrices +
           data * (1 + static_cast<int>(ceil_div(stages, std::max(shape.radix, 1)))) + 2 * ahead;
  }

  /// Passes over a shape that does not fit on a multiprocessor.
  void offer(Shape shape, int passes) {
    const auto stages = static_cast<int>(
        std::min<std::int64_t>(round_up(ceil_div(bits_, passes), bucket_.base4 ? 2 : 1), bits_));
    if (bucket_.base4) shape.radix = 2;
    // A tile of several passes keeps some of its lowest bits for adjacent memory.
    const int partial_tile = shape.radix == 1 ? std::max(stages + 2, 8) : std::max(stages + 3, 10);
    const int tile = passes == 1 ? bits_ : std::min(partial_tile, bits_);
    shape.radix = std::min(shape.radix, tile);
    shape.rows = static_cast<int>(std::min<std::int64_t>(shape.rows, bucket_.rows));
    const int teams = std::max(128 >> (tile - shape.radix), 1);
    const int threads = teams << (tile - shape.radix);
    const std::int64_t shared_bytes = std::int64_t{4} * words_ * shape.rows * teams << tile;
    const int needed = registers(shape, stages);
    const auto by_shared_memory = static_cast<int>(target_.shared_memory_limit / shared_bytes);
    const int occupancy = std::min({65536 / (threads * needed), by_shared_memory, 1024 / threads});
    if (needed > 255 || occupancy == 0) return;

    Config config{"passes",
                  {{"stages", stages},
                   {"tile", tile},
                   {"radix", shape.radix},
                   {"rows", shape.rows},
                   {"teams", teams},
                   {"resident", shape.resident},
                   {"prefetch", shape.prefetch},
                   {"occupancy", occupancy},
                   {"groups", shape.groups}}};
    if (std::ranges::find(configs_, config) == configs_.end())
      configs_.push_back(std::move(config));
  }

  const ButterflyProblem& bucket_;
  const Target& target_;
  int bits_;
  int words_;
  std::vector<Config> configs_;
};

/// One pass, for twiddles or gradients that outgrow the registers of one multiprocessor.
std::vector<Config> cluster_candidates(const ButterflyProblem& bucket, const Target& target) {
  constexpr int kThreadBits = 8;  // So that each thread has 255 registers.
  const int bits = bucket.size_bits();
  const int words = size_of(bucket.wide_dtype()) / 4;
  const bool sums = bucket.has_grad_twiddle();
  const bool suits = sums ? words <= 2 && bits >= 10 && bits <= (words == 1 ? 12 : 10)
                          : words == 1 && bits == 12 && bucket.blocks == Blocks::one;
  if (!suits || bucket.base4 || tier_of(target) != Tier::wgmma) return {};
  const int radix = sums ? 2 : 3;
  const int cluster = 1 << (bits - radix - kThreadBits);
  const auto with = [&](int rows, int prefetch, int shared_rounds) {
    Config config{"cluster",
                  {{"stages", bits},
                   {"tile", bits},
                   {"radix", radix},
                   {"rows", rows},
                   {"teams", 1},
                   {"resident", 1},
                   {"prefetch", prefetch},
                   {"occupancy", 1},
                   {"groups", 1},
                   {"cluster", cluster},
                   {"clusters", resident_clusters(cluster, target)}}};
    if (sums) config.parameters["shared_rounds"] = shared_rounds;
    return config;
  };
  if (!sums) return {with(4, 2, 0)};
  // The rows need the registers that the shared rounds leave.
  if (words == 2) return {with(2, 2, 5)};
  return {with(4, bits == 10 ? 1 : 2, 4)};
}

}  // namespace

std::vector<Config> cuda_candidates(const ButterflyProblem& bucket, const Target& target) {
  std::vector<Config> configs = Policy(bucket, target).take();
  // Both of the others take some microseconds to get their weights on chip.
  const double elements = static_cast<double>(bucket.rows) * static_cast<double>(bucket.stacks) *
                          static_cast<double>(bucket.size);
  if (elements < 1 << 21) return configs;
  const auto place = [&](bool first) { return configs.begin() + (first ? 0 : 1); };
  const std::vector<Config> clusters = cluster_candidates(bucket, target);
  const bool gains_forward =
      !is_16_bit(bucket.dtype) && bucket.decreasing == bucket.backward && elements >= 1 << 23;
  // Where "passes" takes only one, it is nearly as fast and compiles sooner.
  const bool gains_backward =
      bucket.has_grad_twiddle() && configs.front()["stages"] < bucket.size_bits();
  configs.insert(place(gains_backward || gains_forward), clusters.begin(), clusters.end());
  if (const std::optional<Config> dense = dense_candidate(bucket, target)) {
    configs.insert(
        place(bucket.backward ? elements >= 1 << 23 : elements >= 1 << 24 && bucket.size >= 1024),
        *dense);
  }
  return configs;
}

}  // namespace structjit::ops::butterfly
