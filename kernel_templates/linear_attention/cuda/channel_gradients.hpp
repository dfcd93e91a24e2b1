#pragma once

#include "linear_attention/cuda/key_gradients.hpp"
#include "linear_attention/cuda/levels.hpp"

namespace structjit::kernels::linear_attention {

/// The gradients of the queries, the keys and the log decays, and the terms of beta's, for a decay
/// in each channel.
///
/// At each of the Levels a step either reads from earlier ones or writes for later ones. So one
/// product, with dP made symmetric, gives the queries' part in some rows and the keys' in the rest.
template <class Config>
struct ChannelGradients : KeyGradients<Config> {
  using Base = KeyGradients<Config>;
  using Base::kChunk, Base::kDelta, Base::kMemory, Base::kWidth;
  using typename Base::Data, typename Base::Mma, typename Base::Pairs, typename Base::Slice,
      typename Base::SliceTile, typename Base::Square, typename Base::Stage;
  using Decays = Levels<Data, kChunk>;
  using Block = AccFragment<kMmaM>;
  using FloatTile = SmemTile<float, kChunk, kWidth>;
  static constexpr int kWarps = Base::kShape.warps();

  /// One head's products over all its value channels.
  struct Products {
    Slice by_queries{};
    Slice by_reads{};
    Slice by_writes{};
    Vector<float, 16 / sizeof(Data)> carried{0.0F};
  };

  struct Head {
    Slice queries;
    Slice keys;
    RowValues query;
    RowValues read;
    RowValues write;
    Slice grad_sums{};    ///< Of G.
    RowValues grad_beta;  ///< Times the key's norm.
  };

  static void run(const ChunkArguments& arguments) {
    Base::template run_as<ChannelGradients>(arguments);
  }

  /// [2, warps, kWidth]: the Levels' totals, and then the sums of S dS.
  static float* totals() { return shared_pointer<float>(Base::other_memory(kMemory.totals)); }

  template <class Pipeline>
  void add_slice(Pipeline& pipeline, int slice) {
    const ChunkArguments& arguments = this->arguments;
#pragma unroll 1
    for (int head = this->first_head; head < this->first_head + arguments.group(); ++head) {
      if (slice % arguments.key_slices == 0) {
        prefetch_rows<Base::kThreads>(this->keys_of(arguments.q, 0));
        prefetch_rows<Base::kThreads>(this->keys_of(arguments.k, 0));
        prefetch_decays<Data, Base::kThreads>(arguments, this->chunk, head);
      }
      Products products;
      const Stage stage = multiply(pipeline, products);
      const Runs<Data, kWidth> raw_queries(this->keys_of(arguments.q, slice));
      const Runs<Data, kWidth> raw_keys(this->keys_of(arguments.k, slice));
      Decays decays(arguments, this->chunk, head, slice * kWidth, totals());
      const auto factors = stage.factors();
      Head own{raw_queries.widened(), raw_keys.widened(), factors.rows(kQuery), factors.rows(kRead),
               factors.rows(kWrite)};
      add_diagonal(stage, own);
#pragma unroll 1
      for (int level = 0; level < Decays::kCount; ++level) add_level(stage, level, decays, own);
      const Slice exits = add_by_states(products, decays, own);
      if (arguments.terms != nullptr)
        write_grad_beta(this->terms_of(head, slice, kOwn) + warp_row(), own);
      if (arguments.grad_log_decay.data != nullptr)
        write_grad_decay(stage, head, slice, own.grad_sums, exits);
      if (head + 1 < this->first_head + arguments.group()) continue;
      this->write(arguments.grad_q, slice, own.queries, this->queries);
      this->write(arguments.grad_k, slice, own.keys, this->keys);
    }
  }

  /// Leaves dO E^T and dV E^T in the stage that it returns.
  template <class Pipeline>
  Stage multiply(Pipeline& pipeline, Products& products) const {
    Pairs grad_scores{};
    Pairs grad_pairs{};
    int last = 0;
#pragma unroll 1
    for (int first = 0; first < this->arguments.value_width; first += kValueSlice) {
      last = pipeline.acquire();
      const Stage stage(last);
      const auto errors = k_major(stage.errors());
      Mma::start(grad_scores, k_major(stage.grad_outputs()), errors, true);
      Mma::start(products.by_queries, k_major(stage.grad_outputs()), mn_major(stage.state()), true);
      Mma::start(products.by_writes, errors, mn_major(stage.grad_state()), true);
      if constexpr (kDelta) {
        Mma::start(grad_pairs, k_major(stage.grad_values()), errors, true);
        Mma::start(products.by_reads, k_major(stage.grad_values()), mn_major(stage.state()), true);
      }
      products.carried = products.carried + Base::column_sums(stage.state(), stage.grad_state());
      Mma::template wait<0>(grad_scores, products.by_queries, products.by_writes);
      if constexpr (kDelta) Mma::template wait<0>(grad_pairs, products.by_reads);
    }
    const Stage stage(last);
    __syncthreads();
    store_fragment(k_major(stage.grad_scores()), warp_row(), grad_scores);
    if constexpr (Base::kSplitsScores)
      store_fragment(k_major(stage.grad_scores_low()), warp_row(),
                     rounding_errors<Data>(grad_scores));
    if constexpr (kDelta) store_fragment(k_major(stage.grad_pairs()), warp_row(), grad_pairs);
    Base::template store_column_sums<kWidth>(totals() + kWarps * kWidth + 2 * warp_row(),
                                             products.carried);
    __syncwarp();
    return stage;
  }

  void add_diagonal(const Stage& stage, Head& own) {
    RowValues diagonal;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const int step = warp_row() + Slice::row_of(i);
      diagonal[i] = own.query[i] * widen(*shared_pointer<Data>(stage.grad_scores().at(step, step)));
    }
#pragma unroll
    for (int i = 0; i < Slice::kCount; ++i) {
      this->queries.slice.at[i] += diagonal[i] * own.write[i] * own.keys.at[i];
      add_written(own, i, diagonal[i] * own.queries.at[i]);
    }
  }

  /// `gradient` is by the key times beta, over its norm.
  void add_written(Head& own, int i, float gradient) {
    this->keys.slice.at[i] += own.write[i] * gradient;
    own.grad_beta[i] += own.keys.at[i] * gradient;
  }

  void add_level(const Stage& stage, int level, Decays& decays, Head& own) {
    const SliceTile with_queries{Base::other_memory(kMemory.left_tile)};
    const SliceTile with_keys{Base::other_memory(kMemory.right_tile)};
    const Slice factors = decays.factors(level);
    const auto stage_rows = [&](SliceTile tile, const Slice& reader, const RowValues& scale) {
      Slice rows;
#pragma unroll
      for (int i = 0; i < Slice::kCount; ++i) {
        const bool is_later = Decays::is_later(level, i);
        rows.at[i] = (is_later ? reader.at[i] : own.keys.at[i]) * factors.at[i] *
                     (is_later ? scale[i] : own.write[i]);
      }
      store_fragment(k_major(tile), warp_row(), rows);
    };
    // G's gradient takes the rows as they were rounded, so that a pair's two terms cancel.
    const auto add = [&](Square pairs, SliceTile tile, float sign, Slice& to,
                         const RowValues& scale) {
      Slice sums{};
      add_partners(sums, level, pairs, tile);
      if (Base::kSplitsScores && sign > 0) add_partners(sums, level, stage.grad_scores_low(), tile);
      const Slice rows = load_fragment<kWidth>(k_major(tile), warp_row());
#pragma unroll
      for (int i = 0; i < Slice::kCount; ++i) {
        const float sum = sign * sums.at[i];
        if (Decays::is_later(level, i)) {
          to.at[i] += scale[i] * (factors.at[i] * sum);
          own.grad_sums.at[i] += rows.at[i] * sum;
        } else {
          add_written(own, i, factors.at[i] * sum);
          own.grad_sums.at[i] -= rows.at[i] * sum;
        }
      }
    };
    stage_rows(with_queries, own.queries, own.query);
    if constexpr (kDelta) stage_rows(with_keys, own.keys, own.read);
    Decays::sync(level);
    add(stage.grad_scores(), with_queries, 1, this->queries.slice, own.query);
    if constexpr (kDelta) add(stage.grad_pairs(), with_keys, -1, this->keys.slice, own.read);
    decays.join(level);
    Decays::sync(level);
  }

  static void add_partners(Slice& sums, int level, Square pairs, SliceTile rows) {
    const int first = level < Decays::kAcrossWarps ? 0 : 1 << (level - Decays::kAcrossWarps);
#pragma unroll 1
    for (int distance = first; distance < largest(2 * first, 1); ++distance) {
      const int partner = warp_row() ^ kMmaM * distance;
      Block block = load_fragment<kMmaM>(k_major(pairs), warp_row(), partner);
      const Block mirrored = load_fragment<kMmaM>(mn_major(pairs), warp_row(), partner);
#pragma unroll
      for (int i = 0; i < Block::kCount; ++i) {
        if (!Decays::is_later(level, i)) block.at[i] = mirrored.at[i];
        if (distance == 0 && !Decays::meets_in_warp(level, i)) block.at[i] = 0;
      }
      Mma::multiply_in_warp(sums, block, mn_major(rows), 0, partner);
    }
  }

  /// Returns each step's term of the gradients of the log decays after it. It leaves the decay of
  /// the whole chunk in the place of the first warp's totals.
  Slice add_by_states(const Products& products, const Decays& decays, Head& own) {
    Slice exits;
#pragma unroll
    for (int i = 0; i < Slice::kCount; ++i) {
      const float by_query = own.query[i] * decays.entry(i) * products.by_queries.at[i];
      this->queries.slice.at[i] += by_query;
      own.grad_sums.at[i] += own.queries.at[i] * by_query;
      if constexpr (kDelta) {
        const float by_read = own.read[i] * decays.entry(i) * products.by_reads.at[i];
        this->keys.slice.at[i] -= by_read;
        own.grad_sums.at[i] -= own.keys.at[i] * by_read;
      }
      const float by_write = decays.exit(i) * products.by_writes.at[i];
      add_written(own, i, by_write);
      exits.at[i] = own.keys.at[i] * own.write[i] * by_write;
    }
    if (threadIdx.x < 4) {
#pragma unroll
      for (int i = 0; i < 8; ++i) totals()[8 * threadIdx.x + i] = exp2_approx(decays.total_of(i));
    }
    return exits;
  }

  static void write_grad_beta(float* to, const Head& own) {
    RowValues sums = own.grad_beta.summed();
#pragma unroll
    for (int i = 0; i < 2; ++i) sums.at[i] *= own.read.at[i];
    sums.store(to);
  }

  /// A step's gradient sums `later` from it on, and `earlier` before it. A lane takes one column of
  /// its warp's steps.
  void write_grad_decay(const Stage& stage, int head, int slice, const Slice& later,
                        const Slice& earlier) const {
    const FloatTile from{stage.address};
    const FloatTile before{stage.address + FloatTile::kBytes};
    __syncthreads();
    store_fragment(k_major(from), warp_row(), later);
    store_fragment(k_major(before), warp_row(), earlier);
    __syncthreads();
    const auto read = [](FloatTile tile, int step) {
      return *shared_pointer<float>(tile.at(step, lane_index()));
    };
    const int channel = run_order(lane_index());
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      sum += totals()[(kWarps + warp) * kWidth + lane_index()];
    sum *= totals()[channel];
#pragma unroll 1
    for (int first = 0; first < kChunk; first += kMmaM) {
      if (first == warp_row()) continue;
#pragma unroll
      for (int i = 0; i < kMmaM; ++i) sum += read(first < warp_row() ? before : from, first + i);
    }
    float sums[kMmaM];
#pragma unroll
    for (int i = 0; i < kMmaM; ++i) {
      sums[i] = sum;
      sum += read(before, warp_row() + i);
    }
    const Operand& to = this->arguments.grad_log_decay;
    const Piece& chunk = this->chunk;
    if (slice * kWidth + channel >= this->arguments.key_width) return;
    const i64 first =
        to.offset(chunk.row, chunk.begin + warp_row(), head) + slice * kWidth + channel;
    sum = 0;
#pragma unroll
    for (int i = kMmaM - 1; i >= 0; --i) {
      sum += read(from, warp_row() + i);
      if (warp_row() + i < chunk.end - chunk.begin)
        write_element<Data>(to.data, first + i * to.strides[1], to.wide, sums[i] + sum);
    }
  }
};

}  // namespace structjit::kernels::linear_attention
