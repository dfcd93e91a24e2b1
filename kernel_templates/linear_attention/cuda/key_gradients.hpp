#pragma once

#include "kit/cp_async_pipeline.hpp"
#include "linear_attention/cuda/chunk.hpp"

namespace structjit::kernels::linear_attention {

/// What the two kernels for the gradients of the queries and keys share. Given the state that
/// enters each chunk and the gradient of the one that leaves, the chunks are independent.
///
/// A block has one chunk of one key head. For each of its slices of the key channels, it goes
/// through the heads that share them, and so sums over those in a fixed order. Where that would
/// leave a GPU nearly idle, a block has one of those heads, and a later kernel sums.
template <class Config>
class KeyGradients {
 public:
  using Arguments = ChunkArguments;
  static constexpr Shape kShape = Config::kShape;
  static constexpr int kThreads = kShape.threads();
  static constexpr int kOccupancy = 2;

  using Data = typename Config::Data;
  using Mma = MmaOf<Config>;
  static constexpr int kChunk = kShape.chunk;
  static constexpr int kWidth = kShape.key_slice();
  static constexpr int kKeySlices = kShape.keys / kWidth;
  static constexpr bool kDelta = kShape.delta != 0;
  /// Where keys are alike, the terms of dP K cancel, so what rounding took from dP is added too.
  static constexpr bool kSplitsScores = kDelta && kIs16Bit<Data>;
  static constexpr GradientMemory kMemory{kShape};
  using ValueTile = SmemTile<Data, kChunk, kValueSlice>;
  using SliceTile = SmemTile<Data, kChunk, kWidth>;
  using Square = SmemTile<Data, kChunk, kChunk>;
  using Slice = AccFragment<kWidth>;
  using Pairs = AccFragment<kChunk>;

  /// One slice of a head's value channels. The states' columns are in the order of load_runs.
  struct Stage {
    u32 address;

    explicit Stage(int number) : address(dynamic_shared() + number * kMemory.stage_bytes) {}

    ValueTile grad_outputs() const { return {address + kMemory.grad_outputs}; }
    ValueTile errors() const { return {address + kMemory.errors}; }
    ValueTile grad_values() const { return {address + kMemory.grad_values}; }
    SmemTile<Data, kValueSlice, kWidth> state() const { return {address + kMemory.state}; }
    SmemTile<Data, kValueSlice, kWidth> grad_state() const {
      return {address + kMemory.grad_state};
    }
    Factors<Data, kChunk> factors() const {
      return {shared_pointer<float>(address + kMemory.factors)};
    }
    // Once its products are done, it has room for the gradients of P and A.
    Square grad_scores() const { return {address}; }
    Square grad_pairs() const { return {address + Square::kBytes}; }
    Square grad_scores_low() const { return {address + 2 * Square::kBytes}; }
  };

  /// A gradient, with what the norm's part of it needs: the sums of x dx and of x x.
  struct Gradient {
    Slice slice;
    RowValues products;
    RowValues squares;
  };

  static u32 other_memory(int offset) { return Stage(Config::kStages).address + offset; }

  /// `Kernel::add_slice(pipeline, slice)` finds one slice of both gradients, and calls `write`.
  template <class Kernel>
  static void run_as(const Arguments& arguments) {
    const u32 parts = kKeySlices / arguments.key_slices;
    const u32 pair = blockIdx.x / parts;
    const int heads = is_divided(arguments) ? arguments.heads : arguments.key_heads;
    const Piece chunk(arguments.sequences, arguments.chunks, pair / heads);
    if (!chunk.has_steps()) return;
    Kernel self{{arguments, chunk, static_cast<int>(pair % heads)}};
    const int first = blockIdx.x % parts * arguments.key_slices;
    const int group = self.block_heads();
    int next[] = {first, 0, 0};
    auto pipeline = start_pipeline<Config::kStages>(
        arguments.key_slices * group * arguments.value_slices(),
        [&](int stage) {
          auto& [key_slice, head, value_slice] = next;
          self.load(Stage(stage), key_slice, self.first_head + head, value_slice);
          if (++value_slice < arguments.value_slices()) return;
          value_slice = 0;
          if (++head < group) return;
          head = 0;
          ++key_slice;
        },
        [] { Mma::publish(); });
#pragma unroll 1
    for (int slice = first; slice < first + arguments.key_slices; ++slice) {
      self.queries.slice.clear();
      self.keys.slice.clear();
      self.add_slice(pipeline, slice);
    }
    if (arguments.normalize) self.project();
  }

  KeyGradients(const Arguments& given, const Piece& own_chunk, int head)
      : arguments(given),
        chunk(own_chunk),
        key_head(is_divided(given) ? head / given.group() : head),
        first_head(head * block_heads()) {}

  static bool is_divided(const Arguments& given) {
    return kShape.may_divide_groups() && given.divides_groups;
  }
  int block_heads() const { return is_divided(arguments) ? 1 : arguments.group(); }
  bool has_states() const { return !kShape.may_omit_states() || arguments.states != nullptr; }

  i64 record_of(int head) const { return i64{chunk.slot} * arguments.heads + head; }

  float* terms_of(int head, int slice, int array) const {
    return arguments.terms +
           ((record_of(head) * kKeySlices + slice) * term_arrays(kShape) + array) * kChunk;
  }

  /// It is empty for a gradient that is not wanted.
  GmemTile<Data> slice_of(const Operand& data, int head, int slice) const {
    return chunk.rows_of<Data>(data, head, data.data != nullptr ? arguments.key_width : 0,
                               slice * kWidth);
  }
  GmemTile<Data> keys_of(const Operand& data, int slice) const {
    return slice_of(data, key_head, slice);
  }
  GmemTile<Data> gradient_of(const Operand& data, int slice) const {
    return slice_of(data, is_divided(arguments) ? first_head : key_head, slice);
  }

  /// The queries and keys do not go by the pipeline, so this starts the next slice's on their way.
  void prefetch_after(int slice) const {
    if ((slice + 1) % arguments.key_slices == 0) return;
    const GmemTile<Data> rows =
        keys_of(threadIdx.x % 2 == 0 ? arguments.q : arguments.k, slice + 1);
    if (rows.length > 0 && threadIdx.x / 2 < rows.count)
      prefetch_to_l2(rows.first + threadIdx.x / 2 * rows.stride);
  }

  void write(const Operand& to, int slice, const Slice& raw, Gradient& gradient) const {
    store_runs(gradient_of(to, slice), gradient.slice);
    if (!arguments.normalize) return;
#pragma unroll
    for (int i = 0; i < Slice::kCount; ++i) {
      gradient.products[i] += raw.at[i] * gradient.slice.at[i];
      gradient.squares[i] += raw.at[i] * raw.at[i];
    }
  }

  /// The sums down the columns of the product of two tiles' elements. A lane gets its own part of
  /// those of 16 bytes, and the lanes of a warp with the same columns are that many packs apart.
  template <class Tile>
  static auto column_sums(Tile left, Tile right) {
    constexpr int kPack = 16 / sizeof(Data);
    Vector<float, kPack> sums(0.0F);
    for_each_pack<kThreads>(left, [&](int line, int index, const auto& own) {
      Pack<Data, kPack> other;
      other.load(shared_pointer<Data>(right.at(line, index)));
#pragma unroll
      for (int i = 0; i < kPack; ++i) sums[i] += widen(own.get(i)) * widen(other.get(i));
    });
    return sums;
  }

  /// Writes a warp's part of such sums, for the first `count` of `kColumns`.
  template <int kColumns, int kPack>
  static void store_column_sums(float* to, Vector<float, kPack> sums, int count = kColumns) {
#pragma unroll
    for (int distance = kColumns / kPack; distance < kWarpThreads; distance *= 2)
      sums = sums + shuffle_xor(sums, distance);
    if (lane_index() * kPack >= smallest(count, kColumns)) return;
#pragma unroll
    for (int i = 0; i < kPack; i += 4) {
      *reinterpret_cast<float4*>(to + lane_index() * kPack + i) = {sums[i], sums[i + 1],
                                                                   sums[i + 2], sums[i + 3]};
    }
  }

  const Arguments& arguments;
  const Piece& chunk;
  int key_head;
  int first_head;
  Gradient queries;
  Gradient keys;

 private:
  void load(const Stage& stage, int key_slice, int head, int value_slice) const {
    const auto values = [&](ValueTile tile, const Operand& data) {
      cp_async_tile<kThreads, kChunk, kValueSlice>(
          tile, 0, 0,
          chunk.rows_of<Data>(data, head, arguments.value_width, value_slice * kValueSlice),
          threadIdx.x);
    };
    const i64 offset =
        ((record_of(head) * arguments.value_slices() + value_slice) * kKeySlices + key_slice) *
        (kValueSlice * kWidth);
    const auto state = [&](auto tile, const void* all) {
#pragma unroll
      for (int first = 0; first < kWidth; first += kRunGroup) {
        const Data* own = static_cast<const Data*>(all) + offset + first * kValueSlice;
        cp_async_tile<kThreads, kValueSlice, kRunGroup>(
            tile, 0, first, GmemTile<Data>{own, kRunGroup, kValueSlice, kRunGroup}, threadIdx.x);
      }
    };
    values(stage.grad_outputs(), arguments.source);
    values(stage.errors(), arguments.errors);
    if constexpr (kDelta) values(stage.grad_values(), arguments.result);
    if (has_states()) {
      state(stage.state(), arguments.states);
      state(stage.grad_state(), arguments.grad_states);
    }
    cp_async_bytes<kThreads, kFactors * kChunk * 4>(
        stage.address + kMemory.factors, arguments.factors + record_of(head) * (kFactors * kChunk));
  }

  /// Takes from both gradients their parts along the rows, which the norms undo. Each thread reads
  /// what it wrote itself.
  void project() const {
    const auto ratios = [](const Gradient& gradient) {
      RowValues own = gradient.products.summed();
      const RowValues squares = gradient.squares.summed();
#pragma unroll
      for (int i = 0; i < 2; ++i) own.at[i] /= squares.at[i] + kNormEpsilon;
      return own;
    };
    const RowValues along[] = {ratios(queries), ratios(keys)};
#pragma unroll 1
    for (int slice = 0; slice < kKeySlices; ++slice) {
      const GmemTile<Data> to[] = {gradient_of(arguments.grad_q, slice),
                                   gradient_of(arguments.grad_k, slice)};
      using Rows = Runs<Data, kWidth>;
      const Rows raw[] = {Rows(keys_of(arguments.q, slice)), Rows(keys_of(arguments.k, slice))};
      const Rows written[] = {Rows(to[0]), Rows(to[1])};
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        Slice sums = written[which].widened();
        const Slice own = raw[which].widened();
#pragma unroll
        for (int i = 0; i < Slice::kCount; ++i) sums.at[i] -= along[which][i] * own.at[i];
        store_runs(to[which], sums);
      }
    }
  }
};

}  // namespace structjit::kernels::linear_attention
