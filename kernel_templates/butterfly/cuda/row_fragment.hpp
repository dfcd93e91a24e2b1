#pragma once

#include "butterfly/cuda/worker.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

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
