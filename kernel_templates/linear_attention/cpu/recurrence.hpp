#pragma once

#include "linear_attention/cpu/operands.hpp"

// The recurrence step by step, which takes 3 multiplications for each element of the state, or 4
// with the delta rule. The chunked form saves one of them, and spends it on its triangles.
//
// Keys are the lanes. Then the gradients of q, k and the decay, which are sums over the columns,
// need no sum across lanes, and the sums over the keys need one for a whole column.
namespace structjit::kernels::linear_attention::cpu {

/// A tile of this many columns stays in the first cache through a chunk.
inline constexpr int kTileColumns = 4;
using Columns = Vector<float, kTileColumns>;

/// e^g. Rounding a slow, steady decay would err the same way at every step, so what it takes from
/// one step goes to the next in `carry`.
template <int N>
Vector<float, N> compensated_decay(Vector<float, N> g, Vector<float, N>& carry) {
  const auto series = 0.5F + g * (1.0F / 6 + g * (1.0F / 24 + g * (1.0F / 120)));
  const auto less_one = g + (g * g * series + carry);
  const auto decay = 1.0F + less_one;
  const auto is_slow = magnitude(g) < 0.0625F;
  carry = is_slow ? less_one - (decay - 1.0F) : Vector<float, N>(0.0F);
  return is_slow ? decay : exponential(g);
}

/// Some columns of one head's state, through one sequence.
struct Panel {
  const Arguments& arguments;
  i64 index;  ///< Of its sequence.
  channelwise::Sequence own;
  int head;
  int first;
  int columns;

  Panel(const Arguments& given, i64 sequence, int value_head, int first_column)
      : arguments(given),
        index(sequence),
        own(given.sequences.at(sequence)),
        head(value_head),
        first(first_column),
        columns(smallest(given.value_width - first_column, kPanel)) {}

  int tiles() const { return columns / kTileColumns; }
  i64 chunks() const { return (own.end - own.begin + kChunk - 1) / kChunk; }
  i64 token(i64 step) const { return own.row * arguments.sequences.length + step; }
  i64 offset(const Operand& data, i64 step) const {
    return data.offset(own.row, step, head) + first * data.strides[3];
  }

  /// The steps before the first sequence of a varlen batch, and those after the last.
  template <class Data>
  void clear_unused_steps(const Operand& to) const {
    const auto clear = [&](i64 begin, i64 end) {
      for (i64 step = begin; step < end; ++step)
        clear_output<Data>(to, own.row, step, head, first, columns);
    };
    if (index == 0) clear(0, own.begin);
    if (index == arguments.sequences.count - 1) clear(own.end, arguments.sequences.length);
  }
};

/// Its columns take turns, a vector each, so that a pass over it stores to adjacent addresses.
template <class Config>
struct alignas(kCacheLineBytes) Tile {
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kLanes = Config::kLanes;

  float elements[kKeys * kTileColumns];

  /// `key` is a multiple of kLanes.
  float* at(int key, int column) { return elements + key * kTileColumns + column * kLanes; }
  const float* at(int key, int column) const {
    return elements + key * kTileColumns + column * kLanes;
  }

  [[gnu::noinline]] void read(const Operand& from, const Panel& panel, int tile) {
    for (int c = 0; c < kTileColumns; ++c) {
      float line[kKeys];
      read_line<float>(from, 2, offset(from, panel, tile, c), kKeys, line);
      for (int i = 0; i < kKeys; i += kLanes)
        store_lanes<kLanes>(at(i, c), load_lanes<kLanes>(line + i));
    }
  }
  [[gnu::noinline]] void write(const Operand& to, const Panel& panel, int tile) const {
    for (int c = 0; c < kTileColumns; ++c) {
      float line[kKeys];
      for (int i = 0; i < kKeys; i += kLanes)
        store_lanes<kLanes>(line + i, load_lanes<kLanes>(at(i, c)));
      write_line<float>(to, 2, offset(to, panel, tile, c), kKeys, line);
    }
  }

 private:
  static i64 offset(const Operand& of, const Panel& panel, int tile, int column) {
    return of.offset(panel.index, panel.head) +
           (panel.first + tile * kTileColumns + column) * of.strides[3];
  }
};

/// A panel's inputs for some steps, as floats.
template <class Config>
struct alignas(kCacheLineBytes) Chunk {
  using Data = typename Config::Data;
  using Tile = cpu::Tile<Config>;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kLanes = Config::kLanes;
  using Value = Vector<float, kLanes>;
  static_assert(kChunk == kWidthStep);

  float q[kChunk][kKeys];
  float k[kChunk][kKeys];
  float decays[kChunk][Config::kByChannel ? kKeys : 1];
  float v[kChunk][kPanel];
  Gates<Data> gates;
  float q_factor[kChunk];
  float k_factor[kChunk];
  i64 start;
  int steps;

  void read(const Panel& panel, i64 number, bool with_queries) {
    const Arguments& arguments = panel.arguments;
    const i64 row = panel.own.row;
    const int key_head = panel.head / arguments.group();
    start = panel.own.begin + number * kChunk;
    steps = static_cast<int>(smallest<i64>(panel.own.end - start, kChunk));
    gates.read(arguments, row, start, start + steps, panel.head);
    for (int t = 0; t < steps; ++t) {
      const auto key = [&](const Operand& from, float* to) {
        return read_key<Data, kKeys>(from, from.offset(row, start + t, key_head),
                                     arguments.normalize, to);
      };
      if (with_queries) q_factor[t] = key(arguments.q, q[t]);
      k_factor[t] = key(arguments.k, k[t]);
      read_line<Data>(arguments.v, 3, panel.offset(arguments.v, start + t), panel.columns, v[t]);
      if constexpr (Config::kByChannel) {
        const Operand& from = arguments.log_decay;
        read_line<Data>(from, 3, from.offset(row, start + t, panel.head), kKeys, decays[t]);
      } else {
        decays[t][0] = gates.log_decay[t];
      }
    }
    constexpr int kWidth = Config::kByChannel ? kLanes : 1;
    for (int i = 0; i < (Config::kByChannel ? kKeys : 1); i += kWidth) {
      Vector<float, kWidth> carry(0.0F);
      for (int t = 0; t < steps; ++t) {
        float* own = decays[t] + i;
        store_lanes<kWidth>(own, compensated_decay(load_lanes<kWidth>(own), carry));
      }
    }
  }

  /// A head's rows lie far apart, where the hardware does not look ahead. Each of a chunk's tiles
  /// asks for its share of those of the chunk `number`.
  static void prefetch(const Panel& panel, i64 number, int tile) {
    const Arguments& arguments = panel.arguments;
    const auto row = [&](const Operand& from, i64 offset, int width) {
      if (from.data == nullptr || from.strides[3] != 1) return;
      const int size = from.wide ? sizeof(float) : sizeof(Data);
      const char* first = static_cast<const char*>(from.data) + offset * size;
      for (int at = 0; at < width * size; at += kCacheLineBytes)
        __builtin_prefetch(first + at, 0, 2);
    };
    const int key_head = panel.head / arguments.group();
    for (int t = tile; t < kChunk; t += panel.tiles()) {
      const i64 step = panel.own.begin + number * kChunk + t;
      if (step < panel.own.begin || step >= panel.own.end) return;
      row(arguments.q, arguments.q.offset(panel.own.row, step, key_head), kKeys);
      row(arguments.k, arguments.k.offset(panel.own.row, step, key_head), kKeys);
      row(arguments.log_decay, arguments.log_decay.offset(panel.own.row, step, panel.head), kKeys);
      row(arguments.v, panel.offset(arguments.v, step), panel.columns);
      row(arguments.z, panel.offset(arguments.z, step), panel.columns);
      const Operand& result = arguments.y.data != nullptr ? arguments.y : arguments.grad_y;
      row(result, panel.offset(result, step), panel.columns);
    }
  }

  static Value load(const float* from) { return load_lanes<kLanes>(from); }
  static void store(float* to, Value value) { store_lanes<kLanes>(to, value); }
  static void add(float* to, Value term) { store(to, load(to) + term); }
  static Columns sums_of(const Value (&terms)[kTileColumns]) {
    return sum_each(terms[0], terms[1], terms[2], terms[3]);
  }

  /// Returns a function of the first key, so that a head's decay is fetched once.
  auto decay_at(int t) const {
    if constexpr (Config::kByChannel) {
      return [row = decays[t]](int i) { return load(row + i); };
    } else {
      return [all = Value(decays[t][0])](int /*i*/) { return all; };
    }
  }

  /// v, less what the delta rule predicts from the state before step `t`.
  [[gnu::always_inline]] Columns error(int t, int tile, const Tile& state) const {
    const Columns values = load_lanes<kTileColumns>(v[t] + tile * kTileColumns);
    if constexpr (!Config::kDelta) return values;
    // Four sums alone would each wait for their own last term.
    constexpr int kSets = kKeys % (2 * kLanes) == 0 ? 2 : 1;
    Value sums[kSets][kTileColumns]{};
#pragma unroll 2
    for (int i = 0; i < kKeys; i += kSets * kLanes) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const int at = i + set * kLanes;
        Value key = load(k[t] + at);
        if constexpr (Config::kByChannel) key *= load(decays[t] + at);
#pragma unroll
        for (int c = 0; c < kTileColumns; ++c) sums[set][c] += key * load(state.at(at, c));
      }
    }
#pragma unroll
    for (int c = 0; c < kTileColumns * (kSets - 1); ++c) sums[0][c] += sums[kSets - 1][c];
    return values - (Config::kByChannel ? 1 : decays[t][0]) * sums_of(sums[0]);
  }

  /// Takes a tile through step `t`. With `kReadOut` it returns S^T q.
  template <bool kReadOut>
  [[gnu::always_inline]] Columns advance(int t, Columns error, const Tile& from, Tile& to) const {
    const Columns update = gates.beta[t] * error;
    const auto decay_from = decay_at(t);
    Value sums[kTileColumns]{};
#pragma unroll 2
    for (int i = 0; i < kKeys; i += kLanes) {
      const Value decay = decay_from(i);
      const Value key = load(k[t] + i);
      const Value query = kReadOut ? load(q[t] + i) : Value(0.0F);
#pragma unroll
      for (int c = 0; c < kTileColumns; ++c) {
        const Value decayed = decay * load(from.at(i, c));
        const Value state = key * update[c] + decayed;
        store(to.at(i, c), state);
        if constexpr (kReadOut) sums[c] += query * state;
      }
    }
    return sums_of(sums);
  }
};

}  // namespace structjit::kernels::linear_attention::cpu
