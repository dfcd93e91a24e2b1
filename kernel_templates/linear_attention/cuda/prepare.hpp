#pragma once

#include "linear_attention/cuda/inverse.hpp"
#include "linear_attention/cuda/levels.hpp"

namespace structjit::kernels::linear_attention {

/// All that does not depend on the state, with a block for each chunk and head: the gates, the
/// norms and R. For a decay in each channel it also finds P and the decayed queries and keys.
template <class Config>
class Prepare {
 public:
  using Arguments = ChunkArguments;
  static constexpr Shape kShape = Config::kShape;
  static constexpr int kThreads = PrepareMemory(kShape).threads;
  static constexpr int kOccupancy = kShape.channel_decay != 0 ? 3 : kShape.delta != 0 ? 5 : 20;

  static void run(const Arguments& arguments) {
    const Piece chunk(arguments.sequences, arguments.chunks, blockIdx.x / arguments.heads);
    if (!chunk.has_steps()) return;
    Prepare self{arguments, chunk, static_cast<int>(blockIdx.x % arguments.heads)};
    if constexpr (kDelta && !kChannelDecay) {
      cp_async_tile<kThreads, kChunk, kKeys>(KeyTile{at(kMemory.tile)}, 0, 0,
                                             self.keys_of(arguments.k), threadIdx.x);
      cp_async_commit();
    }
    if constexpr (kChannelDecay) {
      prefetch_rows<kThreads>(self.keys_of(arguments.q));
      prefetch_rows<kThreads>(self.keys_of(arguments.k));
      prefetch_decays<Data, kThreads>(arguments, chunk, self.head_);
    }
    self.find_factors();
    if constexpr (kChannelDecay) {
      self.pair_by_levels();
    } else if constexpr (kDelta) {
      self.pair_keys();
    }
  }

 private:
  using Data = typename Config::Data;
  using Mma = MmaOf<Config>;
  static constexpr int kChunk = kShape.chunk;
  static constexpr int kKeys = kShape.keys;
  static constexpr bool kDelta = kShape.delta != 0;
  static constexpr bool kChannelDecay = kShape.channel_decay != 0;
  static constexpr PrepareMemory kMemory{kShape};
  using KeyTile = SmemTile<Data, kChunk, kKeys>;
  using Inverse = TriangularInverse<kChunk, kShape.tensor_cores != 0>;
  using Decays = Levels<Data, kChunk>;
  using Slice = AccFragment<kRunGroup>;
  /// A warp's 16 by 16 blocks of a matrix over pairs of steps, by the XOR of the two warps.
  using Blocks = AccFragment<kMmaM>[kChunk / kMmaM];

  Prepare(const Arguments& arguments, const Piece& chunk, int head)
      : arguments_(arguments), chunk_(chunk), head_(head) {}

  static u32 at(int offset) { return dynamic_shared() + offset; }
  static Factors<Data, kChunk> factors() { return {shared_pointer<float>(at(kMemory.factors))}; }

  GmemTile<Data> keys_of(const Operand& data, int first = 0) const {
    return chunk_.rows_of<Data>(data, head_ / arguments_.group(), arguments_.key_width, first);
  }

  static RowValues inverse_norms(const GmemTile<Data>& rows) {
    constexpr int kWidth = kKeys % 128 == 0 && kIs16Bit<Data> && kDelta ? 128 : smallest(kKeys, 64);
    RowValues squares;
#pragma unroll 1
    for (int first = 0; first < kKeys; first += kWidth) {
      const auto own = load_runs<kWidth>(
          GmemTile<Data>{rows.first + first, rows.stride, rows.count, rows.length - first});
#pragma unroll
      for (int i = 0; i < own.kCount; ++i) squares[i] += own.at[i] * own.at[i];
    }
    squares = squares.summed();
#pragma unroll
    for (float& own : squares.at) own = rsqrtf(own + kNormEpsilon);
    return squares;
  }

  static void store_inverse_norms(const GmemTile<Data>& rows, float* to) {
#pragma unroll 1
    for (int first = 0; first < kChunk; first += kThreads / 2) {
      inverse_norms(
          {rows.first + first * rows.stride, rows.stride, rows.count - first, rows.length})
          .store(to + first + warp_row());
    }
  }

  /// A thread for each step. G is summed in float64, since its differences are what count.
  void find_factors() const {
    const int step = threadIdx.x;
    Gate gate;
    if (step < chunk_.end - chunk_.begin)
      gate = Gate::of<Data, kChannelDecay>(arguments_, chunk_.row, chunk_.begin + step, head_);
    const Factors<Data, kChunk> own = factors();
    if (arguments_.normalize) {
      store_inverse_norms(keys_of(arguments_.q), own[kQuery]);
      store_inverse_norms(keys_of(arguments_.k), own[kRead]);
    }
    double sum = gate.log_decay * 1.4426950408889634;
    double* const totals = shared_pointer<double>(at(kMemory.totals));
    if (!kChannelDecay && step < largest(kChunk, kWarpThreads)) {
#pragma unroll
      for (int distance = 1; distance < kWarpThreads; distance *= 2) {
        const double earlier = shuffle_up(sum, distance);
        if (lane_index() >= distance) sum += earlier;
      }
      if (lane_index() == kWarpThreads - 1) totals[step / kWarpThreads] = sum;
    }
    __syncthreads();
    if (step >= kChunk) return;

    float* const record = arguments_.factors + i64{blockIdx.x} * (kFactors * kChunk);
    const auto set = [&](Factor factor, float value, bool is_kept = true) {
      own[factor][step] = value;
      if (is_kept) record[factor * kChunk + step] = value;
    };
    const float query = arguments_.scale * (arguments_.normalize ? own[kQuery][step] : 1.0F);
    const float read = arguments_.normalize ? own[kRead][step] : 1.0F;
    set(kQuery, query);
    set(kWrite, gate.beta * read);
    set(kRead, read, arguments_.finds_key_gradients);
    set(kBeta, gate.beta, arguments_.finds_key_gradients);
    if constexpr (!kChannelDecay) {
      if (step >= kWarpThreads) sum += totals[0];
      const double total = kChunk > kWarpThreads ? totals[0] + totals[1] : totals[0];
      const auto high = static_cast<float>(sum);
      set(kLogDecay, high);
      set(kLogDecayLow, static_cast<float>(sum - high), !kIs16Bit<Data>);
      set(kQueryEntry, query * exp2_approx(high));
      set(kReadEntry, read * exp2_approx(high), kDelta);
      set(kWriteExit, gate.beta * read * exp2_approx(static_cast<float>(total - sum)));
    }
  }

  void pair_keys() const {
    cp_async_wait<0>();
    Mma::publish();
    const auto keys = k_major(KeyTile{at(kMemory.tile)});
    AccFragment<kChunk> pairs;
    Mma::start(pairs, keys, keys, false);
    Mma::template wait<0>(pairs);
    factors().template decay<true>(pairs, kRead, kWrite);
    store_fragment(k_major(system()), warp_row(), rounded_to<Data>(pairs));
    write_inverse();
  }

  /// A, rounded to the data's type. For a repeated key R is then nearly exact in that type too,
  /// where otherwise its equal entries would all round one way.
  static typename Inverse::System system() { return {at(kMemory.system)}; }
  static SmemTile<Data, kChunk, kChunk> square() { return {at(kMemory.tile)}; }

  void write_inverse() const {
    store_fragment(k_major(square()), warp_row(), Inverse::of(system()));
    write_square(arguments_.inverses);
  }

  static void write_square(void* all) {
    __syncthreads();
    Data* const own = static_cast<Data*>(all) + i64{blockIdx.x} * (kChunk * kChunk);
    for_each_pack<kThreads>(square(), [&](int line, int index, const auto& pack) {
      pack.store(own + line * kChunk + index);
    });
  }

  void pair_by_levels() const {
    __syncthreads();
    Blocks scores = {};
    Blocks pairs = {};
    RowValues diagonal;
#pragma unroll 1
    for (int first = 0; first < kKeys; first += kRunGroup)
      pair_slice(first, scores, pairs, diagonal);
    diagonal = diagonal.summed();
#pragma unroll
    for (int i = 0; i < scores[0].kCount; ++i) {
      if (scores[0].row_of(i) == scores[0].column_of(i)) scores[0].at[i] = diagonal[i];
    }
    __syncthreads();
    store_blocks(square(), scores);
    write_square(arguments_.scores);
    if constexpr (kDelta) {
      store_blocks(system(), pairs);
      write_inverse();
    }
  }

  template <class Tile>
  static void store_blocks(Tile tile, const Blocks& blocks) {
#pragma unroll
    for (int i = 0; i < kChunk / kMmaM; ++i) {
      const int column = warp_row() ^ kMmaM * i;
      const ColumnValues<kMmaM> beta(factors()[kBeta] + column);
      store_fragment(k_major(tile), warp_row(), rounded_to<Data>(scaled(blocks[i], beta)), column);
    }
  }

  void pair_slice(int first, Blocks& scores, Blocks& pairs, RowValues& diagonal) const {
    const Runs<Data, kRunGroup> raw_queries(keys_of(arguments_.q, first));
    const Runs<Data, kRunGroup> raw_keys(keys_of(arguments_.k, first));
    Decays decays(arguments_, chunk_, head_, first, shared_pointer<float>(at(kMemory.totals)));
    const Slice queries = scaled(raw_queries.widened(), factors().rows(kQuery));
    const Slice keys = scaled(raw_keys.widened(), factors().rows(kRead));
#pragma unroll
    for (int i = 0; i < Slice::kCount; ++i) diagonal[i] += queries.at[i] * keys.at[i];

    const auto earlier = k_major(SmemTile<Data, kChunk, kRunGroup>{at(kMemory.tile)});
#pragma unroll
    for (int level = 0; level < Decays::kCount; ++level) {
      const Slice own = decays.factors(level);
      const Slice decayed_keys = scaled(keys, own.at);
      store_fragment(earlier, warp_row(), decayed_keys);
      Decays::sync(level);
      add_level(level, scores, scaled(queries, own.at), earlier);
      if constexpr (kDelta) add_level(level, pairs, decayed_keys, earlier);
      decays.join(level);
      Decays::sync(level);
    }
    write_decayed(first, decays, queries, keys, factors().rows(kBeta));
  }

  template <class Earlier>
  static void add_level(int level, Blocks& blocks, const Slice& later, const Earlier& earlier) {
    if (level < Decays::kAcrossWarps) {
      AccFragment<kMmaM> all{};
      Mma::multiply_in_warp(all, later, earlier, warp_row(), 0);
#pragma unroll
      for (int i = 0; i < all.kCount; ++i) {
        if (Decays::meets_in_warp(level, i) && Decays::is_later(level, i))
          blocks[0].at[i] += all.at[i];
      }
    } else if ((warp_row() >> level & 1) != 0) {
#pragma unroll
      for (int i = 1; i < kChunk / kMmaM; ++i) {
        if (Decays::meets(level, i))
          Mma::multiply_in_warp(blocks[i], later, earlier, warp_row() ^ kMmaM * i, 0);
      }
    }
  }

  void write_decayed(int first, const Decays& decays, Slice queries, Slice keys,
                     const RowValues& beta) const {
    Slice written;
#pragma unroll
    for (int i = 0; i < Slice::kCount; ++i) {
      written.at[i] = keys.at[i] * beta[i] * decays.exit(i);
      queries.at[i] *= decays.entry(i);
      keys.at[i] *= decays.entry(i);
    }
    const auto write = [&](int role, const Slice& slice) {
      const i64 tile = i64{blockIdx.x} * (2 + kDelta) + role;
      const Data* const to = static_cast<Data*>(arguments_.decayed) + tile * (kChunk * kKeys);
      store_runs(GmemTile<Data>{to + first, kKeys, kChunk, kRunGroup}, slice);
    };
    write(0, queries);
    write(1, written);
    if constexpr (kDelta) write(2, keys);
    if (threadIdx.x >= 4) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      arguments_.decays[i64{blockIdx.x} * kKeys + first + 8 * threadIdx.x + i] =
          exp2_approx(decays.total_of(i));
    }
  }

  const Arguments& arguments_;
  const Piece& chunk_;
  int head_;
};

}  // namespace structjit::kernels::linear_attention
