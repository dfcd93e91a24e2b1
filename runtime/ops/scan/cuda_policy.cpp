#include <algorithm>
#include <bit>

#include "runtime/ops/scan/operation.hpp"

// The Configs of the GPU kernel. `units`, `width`, `threads`, `chunks` and `span` shape a tile, as
// kernel_templates/scan/cuda/tiling.hpp describes.
//
//   walk    A block takes all the tiles of its sequences. `prefetch` is a distance in tiles.
//   split   A block takes one tile, and looks `reach` tiles back. `prefetch` is a distance in blocks.
namespace structjit::scan {
namespace {

struct Tile {
  int units;
  int width;
  int threads;
  int chunks;
  int span;

  [[nodiscard]] std::int64_t steps() const { return std::int64_t{threads} * chunks * span; }
};

int clamp(std::int64_t value, int low, int high) {
  return static_cast<int>(std::clamp<std::int64_t>(value, low, high));
}

class Policy {
 public:
  Policy(const RecurrenceProblem& bucket, const Target& target)
      : bucket_(bucket), multiprocessors_(std::bit_floor(static_cast<unsigned>(target.multiprocessors))) {
    if (bucket.time_last()) {
      offer_for_rows();
    } else {
      offer_for_channels();
    }
  }

  std::vector<Config> take() { return std::move(configs_); }

 private:
  void offer(const char* kernel, const Tile& tile, std::initializer_list<std::pair<const std::string, int>> more) {
    Config config{kernel,
                  {{"units", tile.units}, {"width", tile.width}, {"threads", tile.threads},
                   {"chunks", tile.chunks}, {"span", tile.span}}};
    config.parameters.insert(more);
    if (std::ranges::find(configs_, config) == configs_.end()) configs_.push_back(std::move(config));
  }

  void offer_walk(const Tile& tile, bool prefetch) {
    offer("walk", tile, {{"prefetch", prefetch && tile.steps() < bucket_.length}});
  }

  void offer_split(const Tile& tile, int reach, int prefetch) {
    offer("split", tile, {{"reach", reach}, {"prefetch", prefetch}});
  }

  /// At most `threads` for each row: fewer if the rows are short, and then several rows to a block.
  [[nodiscard]] Tile row_tile(int threads, int chunks, int span) const {
    threads = clamp(bucket_.length / (std::int64_t{chunks} * span), 1, threads);
    if (threads < 32 && chunks > 1) return row_tile(32, chunks / 2, span);
    return {std::max(128 / threads, 1), 1, threads, chunks, span};
  }

  void offer_for_rows() {
    const int span = bucket_.unaligned ? 2 : std::max(bucket_.pack(), 4);
    const int chunks = bucket_.unaligned ? 4 : (size_of(bucket_.dtype) == 8 ? 1 : 2);
    const int threads = clamp(1024 * multiprocessors_ / bucket_.sequences, 128, 512);
    const auto offer_splits = [&] {
      offer_split(row_tile(128, 2 * chunks, span), 256, 256);
      offer_split(row_tile(256, 2 * chunks, span), 256, 128);
      offer_split(row_tile(128, chunks, 2 * span), 256, 256);
    };
    const bool is_long = bucket_.length > 2 * row_tile(512, chunks, span).steps();
    const bool few = bucket_.sequences < multiprocessors_;
    if (is_long && few) offer_splits();
    offer_walk(row_tile(threads, chunks, span), true);
    offer_walk(row_tile(std::min(2 * threads, 512), chunks, span), true);
    offer_walk(row_tile(threads, std::max(chunks / 2, 1), 2 * span), false);
    offer_walk(row_tile(std::min(2 * threads, 256), 2 * chunks, span), false);
    offer_walk(row_tile(threads / 2, 2 * chunks, span), true);
    if (is_long && !few && bucket_.sequences <= 8 * multiprocessors_) offer_splits();
  }

  /// Threads go along time only as far as the channels alone would leave the GPU idle.
  [[nodiscard]] Tile channel_tile(int width, int span, int most_units) const {
    width = bucket_.unaligned ? 1 : clamp(width, 1, bucket_.pack());
    span = clamp(bucket_.length, 1, span);
    const std::int64_t units = std::max<std::int64_t>(bucket_.sequences / width, 1);
    const int side_by_side = clamp(bucket_.channels / width, 1, most_units);
    const int threads = clamp(std::min(512 * multiprocessors_ / units, bucket_.length / span), 1, 256 / side_by_side);
    return {std::max(side_by_side, 128 / threads), width, threads, 1, span};
  }

  void offer_for_channels() {
    const int half_pack = bucket_.pack() / 2;
    const int span = bucket_.has_grad_c() ? 4 : 8;
    const Tile usual = channel_tile(half_pack, span, 32);
    const std::int64_t blocks = bucket_.sequences / (std::int64_t{usual.units} * usual.width);
    const auto offer_splits = [&] {
      for (const Tile& tile : {channel_tile(half_pack, 8, 32), channel_tile(half_pack / 2, 16, 32),
                               channel_tile(half_pack, 8, 16)}) {
        offer_split(tile, tile.threads * (blocks < 16 ? 2 : 1), 256);
      }
    };
    const bool is_long = bucket_.length > 16 * usual.steps();
    if (is_long && blocks < multiprocessors_ / 2) offer_splits();
    if (blocks <= multiprocessors_) offer_walk(channel_tile(half_pack, span, 8), true);
    offer_walk(usual, true);
    offer_walk(channel_tile(half_pack / 2, 2 * span, 32), false);
    offer_walk(channel_tile(bucket_.pack(), 4, 16), false);
    offer_walk(channel_tile(half_pack, span, 16), true);
    if (is_long && blocks <= multiprocessors_) offer_splits();
  }

  const RecurrenceProblem& bucket_;
  std::int64_t multiprocessors_;
  std::vector<Config> configs_;
};

}  // namespace

std::vector<Config> cuda_candidates(const RecurrenceProblem& bucket, const Target& target) {
  return Policy(bucket, target).take();
}

}  // namespace structjit::scan
