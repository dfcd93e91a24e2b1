#pragma once

#include "linear_attention/cuda/key_gradients.hpp"

namespace structjit::kernels::linear_attention {

/// The gradients of the queries and keys, and the terms of the gates', for a decay in each head.
/// That decay is only a weight on each step, or on each pair of steps.
template <class Config>
struct HeadGradients : KeyGradients<Config> {
  using Base = KeyGradients<Config>;
  using Base::kChunk, Base::kDelta, Base::kWidth;
  using typename Base::Data, typename Base::Mma, typename Base::Pairs, typename Base::Slice,
      typename Base::Stage;

  /// A lane's parts of one head's Terms.
  struct Terms {
    RowValues exit;
    RowValues rows;
    float carried = 0;
  };

  static void run(const ChunkArguments& arguments) {
    Base::template run_as<HeadGradients>(arguments);
  }

  static typename Base::SliceTile query_tile() {
    return {Base::other_memory(Base::kMemory.left_tile)};
  }
  static typename Base::SliceTile key_tile() {
    return {Base::other_memory(Base::kMemory.right_tile)};
  }
  static Slice own_rows(typename Base::SliceTile tile) {
    return load_fragment<kWidth>(k_major(tile), warp_row());
  }

  template <class Pipeline>
  void add_slice(Pipeline& pipeline, int slice) {
    const ChunkArguments& arguments = this->arguments;
    const Runs<Data, kWidth> raw_queries(this->keys_of(arguments.q, slice));
    const Runs<Data, kWidth> raw_keys(this->keys_of(arguments.k, slice));
    this->prefetch_after(slice);
    __syncthreads();
    store_fragment(k_major(query_tile()), warp_row(), raw_queries.widened());
    store_fragment(k_major(key_tile()), warp_row(), raw_keys.widened());

#pragma unroll 1
    for (int head = this->first_head; head < this->first_head + this->block_heads(); ++head) {
      Terms terms;
      Pairs grad_scores{};
      Pairs grad_pairs{};
      int last = 0;
#pragma unroll 1
      for (int first = 0; first < arguments.value_width; first += kValueSlice) {
        last = pipeline.acquire();
        const Stage stage(last);
        if (this->has_states()) {
          add_values(stage, grad_scores, grad_pairs, terms);
        } else {
          start_pairs(stage, grad_scores, grad_pairs);
          Mma::template wait<0>(grad_scores, grad_pairs);
        }
        if (!kDelta && slice == 0 && arguments.skip_terms != nullptr) add_skip(stage, head, first);
      }
      add_pairs(Stage(last), grad_scores, grad_pairs, terms, head, slice);
    }
    this->write(arguments.grad_q, slice, own_rows(query_tile()), this->queries);
    this->write(arguments.grad_k, slice, own_rows(key_tile()), this->keys);
  }

  bool has_gates() const { return this->arguments.terms != nullptr; }

  static RowValues dots(const Slice& left, const Slice& right) {
    RowValues sums;
#pragma unroll
    for (int i = 0; i < Slice::kCount; ++i) sums[i] += left.at[i] * right.at[i];
    return sums;
  }

  /// Sums dO E^T and dV E^T.
  static void start_pairs(const Stage& stage, Pairs& grad_scores, Pairs& grad_pairs) {
    const auto errors = k_major(stage.errors());
    Mma::start(grad_scores, k_major(stage.grad_outputs()), errors, true);
    if constexpr (kDelta) Mma::start(grad_pairs, k_major(stage.grad_values()), errors, true);
  }

  /// The same, and adds what goes through the state that enters the chunk and the one that leaves.
  void add_values(const Stage& stage, Pairs& grad_scores, Pairs& grad_pairs, Terms& terms) {
    const auto errors = k_major(stage.errors());
    const auto factors = stage.factors();
    Slice product;
    // It returns the product's dots with the tile's rows.
    const auto add = [&](Slice& to, const RowValues& weights, auto tile) {
#pragma unroll
      for (int i = 0; i < Slice::kCount; ++i) to.at[i] += weights[i] * product.at[i];
      return has_gates() ? dots(product, own_rows(tile)) : RowValues();
    };
    const auto add_read = [&](Slice& to, const RowValues& weights, auto tile) {
      const RowValues sums = add(to, weights, tile);
#pragma unroll
      for (int i = 0; i < 2; ++i) terms.rows.at[i] += weights.at[i] * sums.at[i];
    };

    Mma::start(product, k_major(stage.grad_outputs()), mn_major(stage.state()), false);
    start_pairs(stage, grad_scores, grad_pairs);
    if (has_gates()) {
      const auto sums = Base::column_sums(stage.state(), stage.grad_state());
#pragma unroll
      for (const float sum : sums.lanes) terms.carried += sum;
    }
    Mma::template wait<0>(product, grad_scores);
    if constexpr (kDelta) Mma::template wait<0>(grad_pairs);
    add_read(this->queries.slice, factors.rows(kQueryEntry), query_tile());

    Mma::start(product, errors, mn_major(stage.grad_state()), false);
    Mma::template wait<0>(product);
    const RowValues sums = add(this->keys.slice, factors.rows(kWriteExit), key_tile());
#pragma unroll
    for (int i = 0; i < 2; ++i) terms.exit.at[i] += sums.at[i];

    if constexpr (kDelta) {
      Mma::start(product, k_major(stage.grad_values()), mn_major(stage.state()), false);
      RowValues weights = factors.rows(kReadEntry);
#pragma unroll
      for (float& weight : weights.at) weight = -weight;
      Mma::template wait<0>(product);
      add_read(this->keys.slice, weights, key_tile());
    }
  }

  void add_skip(const Stage& stage, int head, int first) const {
    const ChunkArguments& arguments = this->arguments;
    const i64 warp = this->record_of(head) * Base::kShape.warps() + warp_row() / kMmaM;
    float* const to = arguments.skip_terms + warp * arguments.skip_width;
    const auto sums = Base::column_sums(stage.grad_outputs(), stage.errors());
    if (arguments.skip_width == arguments.value_width) {
      Base::template store_column_sums<kValueSlice>(to + first, sums,
                                                    arguments.value_width - first);
      return;
    }
    float total = 0;
#pragma unroll
    for (const float sum : sums.lanes) total += sum;
    total = sum_over_lanes(total);
    if (lane_index() == 0) to[first / kValueSlice] = total;
  }

  /// Over those whose numbers differ in the bits from `kLowest` up.
  template <int kLowest = 1>
  static float sum_over_lanes(float sum) {
#pragma unroll
    for (int distance = kLowest; distance < kWarpThreads; distance *= 2)
      sum += shuffle_xor(sum, distance);
    return sum;
  }

  /// With dP = dO E^T and dA = -dV E^T:  dQ += dP K,  dK += dP^T Q + (dA + dA^T) K.
  void add_pairs(const Stage& stage, Pairs& grad_scores, Pairs& grad_pairs, Terms& terms, int head,
                 int slice) {
    RowValues own;
    float columns[kChunk / 4] = {};
    __syncthreads();
    Slice& of_queries = this->queries.slice;
    Slice& of_keys = this->keys.slice;
    weigh<false>(stage, grad_scores, terms.rows, columns, own);
    if constexpr (Base::kSplitsScores) {
      Mma::start(of_queries, Mma::operand(rounding_errors<Data>(grad_scores)), mn_major(key_tile()),
                 true);
      Mma::template wait<0>(of_queries);
    }
    if constexpr (kDelta) weigh<true>(stage, grad_pairs, terms.rows, columns, own);
    Mma::publish();
    Mma::start(of_queries, k_major(stage.grad_scores()), mn_major(key_tile()), true);
    Mma::start(of_keys, mn_major(stage.grad_scores()), mn_major(query_tile()), true);
    if constexpr (kDelta) {
      Mma::start(of_keys, k_major(stage.grad_pairs()), mn_major(key_tile()), true);
      Mma::start(of_keys, mn_major(stage.grad_pairs()), mn_major(key_tile()), true);
    }
    if (has_gates()) write_terms(this->terms_of(head, slice, 0), terms, columns, own);
    Mma::template wait<0>(of_queries, of_keys);
  }

  /// Leaves dP or, for `kOfKeys`, dA in the stage. The gates' terms for rows and for columns come
  /// from the same float32 products, since most of their sum cancels.
  template <bool kOfKeys>
  void weigh(const Stage& stage, Pairs& gradients, RowValues& rows, float (&columns)[kChunk / 4],
             RowValues& own) const {
    Pairs products;
    Mma::start(products, k_major(kOfKeys ? key_tile() : query_tile()), k_major(key_tile()), false);
    stage.factors().template decay<kOfKeys>(gradients, kOfKeys ? kRead : kQuery, kRead);
    const ColumnValues<kChunk> beta = stage.factors().columns(kBeta);
    Mma::template wait<0>(products);
#pragma unroll
    for (int i = 0; i < Pairs::kCount; ++i) {
      if constexpr (kOfKeys) gradients.at[i] = -gradients.at[i];
      const float term = gradients.at[i] * products.at[i];
      gradients.at[i] *= beta[i];
      // No decay lies between a step and itself, and its term would drown those that have decayed.
      if (!kOfKeys && may_be_diagonal(i) && Pairs::column_of(i) == warp_row() + Pairs::row_of(i)) {
        own[i] = term;
      } else {
        rows[i] += term * beta[i];
        columns[i / 4 * 2 + i % 2] += term;
      }
    }
    store_fragment(k_major(kOfKeys ? stage.grad_pairs() : stage.grad_scores()), warp_row(),
                   gradients);
  }

  static constexpr bool may_be_diagonal(int i) { return i / 2 % 2 == i / 4 % 2; }

  static void write_terms(float* first, const Terms& terms, float (&columns)[kChunk / 4],
                          const RowValues& own) {
    const auto array = [&](int term) { return first + term * kChunk; };
    const int warp = warp_row() / kMmaM;
    own.summed().store(array(kOwn) + warp_row());
    terms.exit.summed().store(array(kExit) + warp_row());
    terms.rows.summed().store(array(kRows) + warp_row());
    const float carried = sum_over_lanes(terms.carried);
#pragma unroll
    for (float& sum : columns) sum = sum_over_lanes<4>(sum);
    if (lane_index() == 0) array(kCarried)[warp] = carried;
    if (lane_index() >= 4) return;
#pragma unroll
    for (int i = 0; i < kChunk / 8; ++i) {
      reinterpret_cast<float2*>(array(kColumns + warp))[4 * i + lane_index()] = {
          columns[2 * i], columns[2 * i + 1]};
    }
  }
};

}  // namespace structjit::kernels::linear_attention
