#pragma once

#include "butterfly/arguments.hpp"
#include "butterfly/cuda/tile.hpp"
#include "butterfly/stages.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/tile/cluster_exchange.hpp"

// A thread's share of a pass, and how it reads and writes its rows.
namespace structjit::kernels {

/// What one team does in a pass: one tile of one stack, for kRows rows at a time.
template <class Config>
struct Worker {
  using Value = Lanes<typename Config::Twiddle, Config::kRows>;
  using Element = Wide<typename Config::Twiddle>;
  using Arithmetic = Radix<Value, Config::kRadixBits, Config::kBase4>;
  static constexpr int kHeld = 1 << Config::kRadixBits;
  static constexpr int kCluster = Tile<Config>::kCluster;
  template <int kBuffers>
  using Mover =
      ClusterExchange<Value, Config::kRadixBits, Tile<Config>::kThreads, kCluster, kBuffers>;

  static constexpr Schedule schedule(bool reversed = false) {
    return {Config::kTileBits, Config::kRadixBits, Tile<Config>::kLowestBit, Config::kStages,
            Config::kDecreasing != reversed};
  }
  static constexpr int kRounds = schedule().rounds();
  static constexpr int kFirstLow = schedule()[0].low;
  static constexpr int kLastLow = schedule()[kRounds - 1].low;

  Tile<Config> tile;
  u32 stack;
  u32 first_part;  ///< That of the block's team 0.

  explicit Worker(const ButterflyArguments& arguments) : tile(blockIdx.x / kCluster) {
    const u32 rest = blockIdx.x / kCluster / Tile<Config>::kCount;
    const u32 stacks = arguments.stacks;
    stack = rest % stacks;
    first_part = rest / stacks * Config::kTeams;
  }

  /// Rows are counted for team 0, so that every thread of a block meets the same barriers.
  i64 first_row() const { return i64{first_part} * Config::kRows; }
  static i64 row_step(const ButterflyArguments& arguments) {
    return arguments.parts * Config::kRows;
  }
  static i64 own_row(i64 row) { return row + Tile<Config>::team() * Config::kRows; }
  i64 part() const { return first_part + Tile<Config>::team(); }

  /// Where the `pair`th matrix of a round's stage is, in this stack's first block. `first` is the
  /// thread's first position in the round.
  template <class T>
  T* matrix(const Twiddles& twiddles, Round round, int first, int stage, int pair) const {
    return static_cast<T*>(twiddles.data) + stack * twiddles.stack_stride +
           round.matrix_offset<Config::kBase4>(
               twiddles.step_stride, first, Tile<Config>::kGapBits,
               Tile<Config>::offset(round.low, round.lower(stage, pair)), stage, pair);
  }
};

/// A thread's positions of kRows rows of a tensor of T, in the layout kLow.
template <class Config, class T, int kLow>
class RowFragment {
  using Value = typename Worker<Config>::Value;
  static constexpr int kHeld = Worker<Config>::kHeld;

 public:
  /// `row` counts as in Worker. What lies outside the tensor reads as 0.
  void load(const Worker<Config>& worker, const Rows& tensor, i64 row, i64 rows) {
    for_each_pack(worker, tensor, row, rows, [](auto& pack, const T* address, bool inside) {
      pack = {};
      if (inside) pack.load(address);
    });
  }

  void store(const Worker<Config>& worker, const Rows& tensor, i64 row, i64 rows) {
    for_each_pack(worker, tensor, row, rows, [](auto& pack, T* address, bool inside) {
      if (inside) pack.store(address);
    });
  }

  void prefetch(const Worker<Config>& worker, const Rows& tensor, i64 row, i64 rows) {
    for_each_pack(worker, tensor, row, rows, [](auto&, const T* address, bool inside) {
      if (inside) prefetch_to_l2(address);
    });
  }

  void get(Value (&values)[kHeld]) const {
#pragma unroll
    for (int lane = 0; lane < Config::kRows; ++lane) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        set_lane(values[i], lane, widen(packs_[lane][i / kPack].get(i % kPack)));
    }
  }

  RowFragment& set(const Value (&values)[kHeld]) {
#pragma unroll
    for (int lane = 0; lane < Config::kRows; ++lane) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        packs_[lane][i / kPack].set(i % kPack, narrow<T>(get_lane(values[i], lane)));
    }
    return *this;
  }

 private:
  static constexpr bool kAdjacent = Config::kPacked && kLow == 0 && Tile<Config>::kGapBits == 0;
  static constexpr int kPack = kAdjacent ? smallest<int>(kHeld, 16 / sizeof(T)) : 1;

  template <class Visit>
  void for_each_pack(const Worker<Config>& worker, const Rows& tensor, i64 row, i64 rows,
                     const Visit& visit) {
    row = worker.own_row(row);
    const i64 stride = Config::kPacked ? 1 : tensor.stride;
    const int first = worker.tile.first_afresh(kLow);
    const int positions_left = static_cast<int>(tensor.size) - first;
    const int rows_left = clamp<i64>(rows - row, 0, Config::kRows);
    T* start = static_cast<T*>(tensor.data) + worker.stack * tensor.stack_stride + first * stride +
               row * tensor.row_stride;
#pragma unroll
    for (int lane = 0; lane < Config::kRows; ++lane, start += tensor.row_stride) {
#pragma unroll
      for (int i = 0; i < kHeld; i += kPack) {
        const int offset = Tile<Config>::offset(kLow, i);
        visit(packs_[lane][i / kPack], start + offset * stride,
              lane < rows_left && offset < positions_left);
      }
    }
  }

  Pack<T, kPack> packs_[Config::kRows][kHeld / kPack];
};

/// Reads a worker's groups of rows in turn, and asks for each while the one before is in use:
/// into registers if kPrefetch is 1, and into L2 if it is 2.
template <class Config, class T, int kLow>
class RowReader {
  using Fragment = RowFragment<Config, T, kLow>;

 public:
  RowReader(const ButterflyArguments& arguments, const Worker<Config>& worker, const Rows& tensor)
      : arguments_(arguments), worker_(worker), tensor_(tensor) {
    if (Config::kPrefetch == 1) next_.load(worker, tensor, worker.first_row(), arguments.rows);
  }

  void read(i64 row, typename Worker<Config>::Value (&values)[Worker<Config>::kHeld]) {
    if (Config::kPrefetch != 1) next_.load(worker_, tensor_, row, arguments_.rows);
    next_.get(values);
    row += worker_.row_step(arguments_);
    if (Config::kPrefetch == 1) next_.load(worker_, tensor_, row, arguments_.rows);
    if (Config::kPrefetch == 2) next_.prefetch(worker_, tensor_, row, arguments_.rows);
  }

 private:
  const ButterflyArguments& arguments_;
  const Worker<Config>& worker_;
  const Rows& tensor_;
  Fragment next_;
};

}  // namespace structjit::kernels
