#include <algorithm>
#include <bit>

#include "runtime/ops/scan/schema.hpp"

// The Configs of the GPU kernel. `units`, `width`, `threads`, `chunks` and `span` shape a tile, as
// kernel_templates/scan/cuda/fragment.hpp describes.
//
//   walk    A block takes all the tiles of its sequences. `prefetch` is a distance in tiles.
//   split   A block takes one tile, and looks `reach` tiles back. `prefetch` is a distance in
//   blocks.
namespace structjit::ops::scan {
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
      : bucket_(bucket),
        multiprocessors_(std::bit_floor(static_cast<unsigned>(target.multiprocessors))) {
    if (bucket.time_last()) {
      offer_for_rows();
    } else {
      offer_for_channels();
    }
  }

  std::vector<Config> take() { return std::move(configs_); }

 private:
  void offer(const char* kernel, const Tile& tile,
             std::initializer_list<std::pair<const std::string, int>> more) {
    Config config{kernel,
                  {{"units", tile.units},
                   {"width", tile.width},
                   {"threads", tile.threads},
                   {"chunks", tile.chunks},
                   {"span", tile.span}}};
    config.parameters.insert(more);
    if (std::ranges::find(configs_, config) == configs_.end())
      configs_.push_back(std::move(config));
  }

  void offer_walk(const Tile& tile, bool prefetch) {
    offer("walk", tile, {{"prefetch", prefetch && tile.steps() < bucket_.length}});
  }

  void offer_split(const Tile& tile, int reach, int prefetch) {
    // Its grid needs each sequence's length, which with offsets only the device knows.
    if (bucket_.varlen) return;
    offer("split", tile, {{"reach", reach}, {"prefetch", prefetch}});
  }

  [[nodiscard]] bool is_heavy() const { return size_of(bucket_.dtype) >= 8; }

  /// At most `threads` for each row: fewer if the rows are short, and then several rows to a block.
  [[nodiscard]] Tile row_tile(int threads, int chunks, int span) const {
    threads = clamp(bucket_.length / (std::int64_t{chunks} * span), 1, threads);
    if (threads < 32 && chunks > 1) return row_tile(32, chunks / 2, span);
    return {std::max(128 / threads, 1), 1, threads, chunks, span};
  }

  // Memory is fastest when each block moves 16 KiB or more of a tensor at once, and so tiles are
  // large.
  void offer_for_rows() {
    const int span = bucket_.unaligned || bucket_.pack() == 1 ? 2 : std::max(bucket_.pack(), 4);
    const int chunks = (is_heavy() ? 1 : 2) * (bucket_.unaligned ? 2 : 1);
    const bool is_long = bucket_.length > 2 * row_tile(512, chunks, span).steps();
    if (is_long && !bucket_.varlen && bucket_.sequences <= 2 * multiprocessors_) {
      offer_for_few_long_rows(chunks, span);
    } else if (is_long && bucket_.sequences <= 8 * multiprocessors_) {
      offer_for_long_rows(chunks, span);
    } else {
      offer_for_many_rows(chunks, span);
    }
  }

  void offer_for_few_long_rows(int chunks, int span) {
    const std::int64_t rows = bucket_.sequences;
    // Most multiprocessors have a row, and one of a few tiles is walked sooner than split.
    if (rows >= multiprocessors_ && bucket_.length <= 8 * row_tile(512, chunks, span).steps())
      offer_walk(row_tile(512, chunks, span), true);
    offer_split(row_tile(256, 2 * chunks, span), 256, 128);
    offer_split(row_tile(128, 2 * chunks, span), 256, 256);
    if (!bucket_.has_grad_c()) offer_split(row_tile(256, 4 * chunks, span), 256, 64);
    if (bucket_.has_grad_c() && bucket_.dtype == DType::f32 && !bucket_.unaligned)
      offer_split(row_tile(128, 4 * chunks, span), 128, 128);
    if (rows >= multiprocessors_ / 8) offer_walk(row_tile(512, chunks, span), true);
  }

  void offer_for_long_rows(int chunks, int span) {
    if (is_heavy()) offer_split(row_tile(256, 2 * chunks, span), 128, 0);
    // Few blocks are in flight, so each must keep more loads going. 1024 threads get 64
    // registers.
    const int most = is_heavy() || bucket_.log_coefficients || bucket_.unaligned ? 512 : 1024;
    offer_walk(row_tile(most, bucket_.has_grad_c() ? std::max(chunks / 2, 1) : chunks, span), true);
    offer_walk(row_tile(512, chunks, span), bucket_.has_grad_c());
    offer_walk(row_tile(256, 2 * chunks, span), true);
    offer_walk(row_tile(512, 2 * chunks, span), false);
    offer_split(row_tile(256, 2 * chunks, span), 128, 0);
  }

  void offer_for_many_rows(int chunks, int span) {
    // A warp that has a row to itself joins half as many runs if they are twice as long.
    if (bucket_.unaligned && bucket_.length <= 32 * chunks * span)
      offer_walk(row_tile(256, std::max(chunks / 2, 1), 2 * span), false);
    if (is_heavy()) offer_walk(row_tile(128, chunks, span), true);
    offer_walk(row_tile(256, chunks, span), true);
    offer_walk(row_tile(256, 2 * chunks, span), false);
    offer_walk(row_tile(256, std::max(chunks / 2, 1), 2 * span), false);
    offer_walk(row_tile(128, chunks, span), true);
  }

  /// Threads go along time only as far as the channels alone would leave the GPU idle.
  [[nodiscard]] Tile channel_tile(int width, int steps, int most_units) const {
    width = bucket_.unaligned ? 1 : clamp(width, 1, bucket_.pack());
    steps = clamp(bucket_.length, 1, steps);
    const std::int64_t units = std::max<std::int64_t>(bucket_.sequences / width, 1);
    const int side_by_side = clamp(bucket_.channels / width, 1, most_units);
    const int threads = clamp(std::min(512 * multiprocessors_ / units, bucket_.length / steps), 1,
                              256 / side_by_side);
    // Where one step is less than a sector of memory, neighbouring lanes must take nearby steps.
    const int span = bucket_.channels * size_of(bucket_.dtype) < 32 ? std::min(steps, 4) : steps;
    return {std::max(side_by_side, 128 / threads), width, threads, steps / span, span};
  }

  void offer_for_channels() {
    const int pack = bucket_.pack();
    const int steps = bucket_.has_grad_c() ? 4 : 8;
    const bool is_cramped = bucket_.has_grad_c() && size_of(bucket_.dtype) >= 8;
    const Tile narrow = channel_tile(pack / 4, is_cramped ? steps : 2 * steps, 32);
    const Tile medium = channel_tile(bucket_.length < 4 ? pack : pack / 2, steps, 16);
    const Tile usual = medium.width == 1 ? narrow : medium;
    const std::int64_t blocks = bucket_.sequences / (std::int64_t{usual.units} * usual.width);
    const bool is_long = bucket_.length >= 16 * usual.steps();
    const auto offer_split_of = [&](const Tile& tile) {
      offer_split(tile, tile.threads * (blocks < 16 ? 2 : 1), blocks < 16 ? 0 : 256);
    };

    if (is_long && !bucket_.varlen && blocks < multiprocessors_) {
      if (is_cramped) offer_split_of(channel_tile(pack / 2, 8, 16));
      // A small call waits for its chain of tiles, and narrow ones take more steps each.
      const bool is_small = bucket_.sequences <= (1 << 22) / bucket_.length;
      offer_split_of(channel_tile(pack / 4, 16, blocks < 16 || is_small ? 16 : 32));
      offer_split_of(channel_tile(pack / 2, 8, 16));
      if (blocks >= multiprocessors_ / 8) offer_walk(channel_tile(pack / 2, steps, 8), true);
      offer_split_of(channel_tile(pack / 4, 16, blocks < 16 ? 8 : 16));
      return;
    }
    // Too few blocks: narrow ones are more, and have more threads along time.
    if (blocks < multiprocessors_)
      offer_walk(channel_tile(pack / 4, 8, blocks < multiprocessors_ / 4 ? 4 : 8), true);
    offer_walk(usual, usual.width > 1);
    offer_walk(channel_tile(pack, 4, 16), false);
    offer_walk(narrow, usual.width == 1);
    offer_walk(channel_tile(pack / 2, 8, 32), false);
    offer_walk(channel_tile(pack / 2, steps, 8), true);
  }

  const RecurrenceProblem& bucket_;
  std::int64_t multiprocessors_;
  std::vector<Config> configs_;
};

}  // namespace

std::vector<Config> cuda_candidates(const RecurrenceProblem& bucket, const Target& target) {
  return Policy(bucket, target).take();
}

}  // namespace structjit::ops::scan
