#pragma once

#include "kit/channelwise/channels.hpp"
#include "kit/gemm/tiered_mma.hpp"
#include "linear_attention/cuda/arguments.hpp"

// What the chunked kernels share: where a chunk lies, its gates, and how its rows move.
namespace structjit::kernels::linear_attention {

inline constexpr float kLog2E = 1.4426950408889634F;
/// exp of it is 0 in float32. Sums of floored log decays stay finite, and keep their small terms.
inline constexpr float kLeastLogDecay = -104;

template <class Config>
using MmaOf =
    TieredMma<typename Config::Data, Config::kShape.tensor_cores != 0, Config::kShape.wgmma != 0>;

/// The first of the 16 rows of a product that this warp has.
inline int warp_row() { return threadIdx.x / kWarpThreads * kMmaM; }

struct Piece : channelwise::Piece {
  using channelwise::Piece::Piece;

  /// One head of [batch, time, heads, width], from the channel `first` on.
  template <class T>
  GmemTile<T> rows_of(const Operand& data, int head, int width, int first = 0) const {
    return {static_cast<const T*>(data.data) + data.offset(row, begin, head) + first,
            data.strides[1], static_cast<int>(end - begin), width - first};
  }
};

/// One step's beta and, unless there is one for each channel, its log decay.
struct Gate {
  float beta = 1;
  float log_decay = 0;
  float rate = 0;
  float beta_slope = 1;  ///< By what the call was given.

  template <class Data, bool kChannelDecay>
  static Gate of(const Arguments& arguments, i64 row, i64 step, int head) {
    const auto read = [](const Operand& from, i64 offset) {
      return read_element<Data>(from.data, offset, from.wide);
    };
    Gate gate;
    if (arguments.beta.data != nullptr)
      gate.beta = read(arguments.beta, arguments.beta.offset(row, step, head));
    if constexpr (kChannelDecay) return gate;
    if (arguments.log_decay.data != nullptr)
      gate.log_decay = read(arguments.log_decay, arguments.log_decay.offset(row, step, head));
    const StepSize& size = arguments.step_size;
    if (size.rates.data != nullptr) {
      if (size.bias.data != nullptr) gate.beta += read(size.bias, size.bias.offset(head));
      if (size.softplus) {
        gate.beta_slope = channelwise::sigmoid(Vector<float, 1>(gate.beta))[0];
        gate.beta = channelwise::softplus(gate.beta);
      }
      if (gate.beta < size.least || gate.beta > size.most) {
        gate.beta = clamp(gate.beta, size.least, size.most);
        gate.beta_slope = 0;
      }
      gate.rate = channelwise::finite_rate(read(size.rates, size.rates.offset(head)));
      gate.log_decay = gate.beta * gate.rate;
    }
    gate.log_decay = largest(gate.log_decay, kLeastLogDecay);
    return gate;
  }
};

/// A chunk's record in shared memory.
template <class Data, int kChunk>
struct Factors {
  float* first;

  float* operator[](Factor factor) const { return first + factor * kChunk; }
  RowValues rows(Factor factor) const { return RowValues((*this)[factor] + warp_row()); }
  ColumnValues<kChunk> columns(Factor factor) const {
    return ColumnValues<kChunk>((*this)[factor]);
  }

  /// Multiplies a product over pairs of steps by exp(G_i - G_j) and the two factors, and clears it
  /// above the diagonal; on the diagonal too, if `kStrict`.
  template <bool kStrict>
  void decay(AccFragment<kChunk>& pairs, Factor of_row, Factor of_column) const {
    const RowValues later = rows(kLogDecay);
    const ColumnValues<kChunk> earlier = columns(kLogDecay);
    const RowValues later_low = rows(kIs16Bit<Data> ? kLogDecay : kLogDecayLow);
    const ColumnValues<kChunk> earlier_low = columns(kIs16Bit<Data> ? kLogDecay : kLogDecayLow);
    const RowValues left = rows(of_row);
    const ColumnValues<kChunk> right = columns(of_column);
#pragma unroll
    for (int i = 0; i < pairs.kCount; ++i) {
      float exponent = later[i] - earlier[i];
      if constexpr (!kIs16Bit<Data>) exponent += later_low[i] - earlier_low[i];
      const bool is_seen = pairs.column_of(i) + kStrict <= warp_row() + pairs.row_of(i);
      const float weighted = pairs.at[i] * left[i] * right[i] * exp2_approx(exponent);
      pairs.at[i] = is_seen ? weighted : 0.0F;
    }
  }
};

template <int kThreads, int kBytes>
void cp_async_bytes(u32 to, const void* from) {
#pragma unroll
  for (int first = 0; first < kBytes; first += 16 * kThreads) {
    const int own = first + 16 * threadIdx.x;
    if (own < kBytes) cp_async_16(to + own, static_cast<const char*>(from) + own, true);
  }
}

/// Brings rows that will be read in parts, or only later, into the L2 cache all at once.
template <int kThreads, class T>
void prefetch_rows(const GmemTile<T>& tile) {
  constexpr int kLine = 128 / sizeof(T);
#pragma unroll 1
  for (int row = threadIdx.x / 2; row < tile.count; row += kThreads / 2) {
#pragma unroll 1
    for (int first = threadIdx.x % 2 * kLine; first < tile.length; first += 2 * kLine)
      prefetch_to_l2(tile.first + row * tile.stride + first);
  }
}

// Where the order of the key channels does not matter to a product, a lane's 8 columns of every 32
// stand for 8 adjacent channels. Fragments then move to and from global memory with no staging.

/// The fragment's element for the channel `index` of one of a lane's two runs in a group.
constexpr int run_element(int group, int half, int index) {
  return 16 * group + index / 2 * 4 + 2 * half + index % 2;
}

/// The channel that a column stands for, and the other way round.
constexpr int run_order(int column) { return column % 8 / 2 * 8 + column / 8 * 2 + column % 2; }

/// Calls `visit(group, half, address)` for each of a lane's runs that lies inside the tile.
template <int kColumns, class T, class Visit>
void for_each_run(const GmemTile<T>& tile, const Visit& visit) {
#pragma unroll
  for (int run = 0; run < kColumns / 16; ++run) {
    const int row = warp_row() + lane_index() / 4 + run % 2 * 8;
    const int column = run / 2 * kRunGroup + lane_index() % 4 * 8;
    if (row < tile.count && column < tile.length)
      visit(run / 2, run % 2, const_cast<T*>(tile.first) + row * tile.stride + column);
  }
}

/// A warp's rows as they are stored. What lies outside the tile is 0.
template <class T, int kColumns>
struct Runs {
  Pack<T, 8> at[kColumns / kRunGroup][2];

  explicit Runs(const GmemTile<T>& tile) {
    for_each_run<kColumns>(tile, [&](int group, int half, T* from) { at[group][half].load(from); });
  }

  AccFragment<kColumns> widened() const {
    AccFragment<kColumns> acc;
#pragma unroll
    for (int i = 0; i < acc.kCount; ++i)
      acc.at[run_element(i / 16, i / 8 % 2, i % 8)] = widen(at[i / 16][i / 8 % 2].get(i % 8));
    return acc;
  }
};

template <int kColumns, class T>
AccFragment<kColumns> load_runs(const GmemTile<T>& tile) {
  return Runs<T, kColumns>(tile).widened();
}

template <int kColumns, class T>
void store_runs(const GmemTile<T>& tile, const AccFragment<kColumns>& acc) {
  for_each_run<kColumns>(tile, [&](int group, int half, T* to) {
    const auto own = [&](int index) { return acc.at[run_element(group, half, index)]; };
    if constexpr (kIs16Bit<T>) {
      const auto pair = [&](int index) { return pack_pair<T>(own(index), own(index + 1)); };
      __stwb(reinterpret_cast<uint4*>(to), {pair(0), pair(2), pair(4), pair(6)});
    } else {
      __stwb(reinterpret_cast<float4*>(to), {own(0), own(1), own(2), own(3)});
      __stwb(reinterpret_cast<float4*>(to) + 1, {own(4), own(5), own(6), own(7)});
    }
  });
}

/// Calls `visit(line, index, pack)` for a block's share of each 16 bytes in a tile.
template <int kThreads, class Tile, class Visit>
void for_each_pack(Tile tile, const Visit& visit) {
  using T = typename Tile::Element;
  constexpr int kPack = 16 / sizeof(T);
  constexpr int kInLine = Tile::kLength / kPack;
  static_assert(kThreads % kInLine == 0 && Tile::kLines * kInLine % kThreads == 0);
#pragma unroll
  for (int first = 0; first < Tile::kLines; first += kThreads / kInLine) {
    const int line = first + threadIdx.x / kInLine;
    const int index = threadIdx.x % kInLine * kPack;
    Pack<T, kPack> pack;
    pack.load(shared_pointer<T>(tile.at(line, index)));
    visit(line, index, pack);
  }
}

}  // namespace structjit::kernels::linear_attention
