#pragma once

#include "attention/cuda/softmax.hpp"
#include "kit/epilogue/store_accumulator.hpp"

// The epilogue of every tier: from accumulator fragments to global memory.
namespace structjit::kernels {

/// Where a fragment starts among the rows of a tile, and along the head dimension.
struct FragmentPlace {
  int row;
  int column = 0;
};

/// Writes the columns below `kWidth`. `row_at(TileRow)` is a row's address, or null to skip it.
template <class T, int kWidth, int kColumns, class RowAt>
void store_rows(const AccFragment<kColumns>& fragment, const Tile& tile, FragmentPlace place,
                const RowAt& row_at) {
  constexpr int kBlocks = smallest(kWidth, kColumns) / 8;
  const int blocks = smallest((kWidth - place.column) / 8, kBlocks);
  const int own = lane_index() % 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    T* row = row_at(tile.row(place.row + fragment.row_of(2 * half)));
    const float* sums = fragment.at + 2 * half;
    if constexpr (kIs16Bit<T>) {
#pragma unroll
      for (int first = 0; first < kBlocks; first += 4) {
        u32 words[4] = {};
#pragma unroll
        for (int block = first; block < smallest(first + 4, kBlocks); ++block) {
          words[block - first] = pack_pair<T>(sums[4 * block], sums[4 * block + 1]);
        }
        const uint4 pack = transpose_in_quad(words);
        if (row != nullptr && first + own < blocks) {
          __stwb(reinterpret_cast<uint4*>(row + place.column) + first + own, pack);
        }
      }
    } else if (row != nullptr) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        if (block >= blocks) break;
        __stwb(reinterpret_cast<float2*>(row + place.column) + 4 * block + own,
               float2{sums[4 * block], sums[4 * block + 1]});
      }
    }
  }
}

/// The first of a query's partial results in `split_out` or `split_lse`.
template <class Config>
float* partials_of(const HeadTensor& partials, const SequenceTokens& queries, Split split,
                   TileRow row) {
  if constexpr (Config::kScheduled)
    return partials.row<float>(0, row.head, split.first_slot + row.token * split.parts);
  return queries.row<float>(partials, row.head, row.token);
}

/// The merge of each of a lane's two rows, before its first part.
template <class Config>
struct RowMerges {
  SoftmaxMerge at[2];

  RowMerges() = default;
  RowMerges(const AttentionArguments& arguments, const Tile& tile, FragmentPlace place) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = tile.row(place.row + AccFragment<8>::row_of(2 * half)).head;
      at[half] = SoftmaxMerge::of_head<Config>(arguments, head);
    }
  }

  SoftmaxMerge::Factors add(const SoftmaxResult& part, int half) {
    return at[half].add(part.lse.at[half],
                        Config::kHasRemainders ? part.lse_remainders.at[half] : 0);
  }

  SoftmaxResult finish() const {
    return {{at[0].normaliser(), at[1].normaliser()},
            {at[0].lse(), at[1].lse()},
            {at[0].lse_remainder(), at[1].lse_remainder()}};
  }
};

/// Normalises the accumulator of a Q tile, and writes O and the LSE: to the call's results or, with
/// split-KV, to those of this `split`. With batch invariance, the sinks have been merged already.
template <class Config, int kColumns>
void store_output(const AttentionArguments& arguments, const Tile& tile, Split split,
                  FragmentPlace place, AccFragment<kColumns>& sums, SoftmaxResult softmax) {
  using Data = typename Config::Data;
  constexpr int kValueDim = Config::kValueDim;
  const SequenceTokens& queries = tile.queries;
  const bool is_split = (Config::kScheduled ? split.parts : arguments.order.splits) > 1;
  if (Config::kSinks && !Config::kInvariant && !is_split) {
    RowMerges<Config> merges(arguments, tile, place);
    const RowPair shares{merges.add(softmax, 0).next * softmax.normalisers.at[0],
                         merges.add(softmax, 1).next * softmax.normalisers.at[1]};
    softmax = merges.finish();
#pragma unroll
    for (int half = 0; half < 2; ++half) softmax.normalisers.at[half] *= shares.at[half];
  }
  if (outgrows_mask<Config>(arguments, tile))
    softmax.normalisers = softmax.lse = {not_a_number(), not_a_number()};
  if ((Config::kDropout || Config::kPaged) && !is_split) {
#pragma unroll
    for (float& normaliser : softmax.normalisers.at) normaliser *= arguments.out_scale;
  }
  scale_rows(sums, softmax.normalisers);
  if (is_split) {
    store_rows<float, kValueDim>(sums, tile, place, [&](TileRow row) {
      float* parts = partials_of<Config>(arguments.split_out, queries, split, row);
      return row.token < tile.tokens.end ? parts + split.part * kValueDim : nullptr;
    });
  } else {
    store_rows<Data, kValueDim>(sums, tile, place, [&](TileRow row) {
      return row.token < tile.tokens.end ? queries.row<Data>(arguments.out, row.head, row.token)
                                         : nullptr;
    });
  }

  // The first two lanes of a quad take a row each.
  const HeadTensor& lse = is_split ? arguments.split_lse : arguments.lse;
  const int own = lane_index() % 4;
  const TileRow row = tile.row(place.row + lane_index() / 4 + 8 * own);
  if (own < 2 && place.column == 0 && row.token < tile.tokens.end && lse.data != nullptr) {
    float* to = Config::kScheduled && is_split ? partials_of<Config>(lse, queries, split, row)
                                               : queries.row<float>(lse, row.head, row.token);
    to[split.part] = pick(softmax.lse.at, own);
    if constexpr (Config::kHasRemainders)
      to[split.part + lse.stride] = pick(softmax.lse_remainders.at, own);
  }
}

/// Writes `scale` times the sums to a gradient, unless that is absent. `sequence` is of the tile's
/// kind. Keys of the tile that are past their sequence's length get zeros.
template <class Config, int kWidth, int kColumns>
void store_gradient(const AttentionArguments& arguments, const HeadTensor& gradient,
                    const Tile& tile, const SequenceTokens& sequence, FragmentPlace place,
                    AccFragment<kColumns>& sums, float scale) {
  using Data = typename Config::Data;
  if (gradient.data == nullptr) return;
#pragma unroll
  for (int i = 0; i < sums.kCount; ++i) {
    const bool exists = tile.row(place.row + sums.row_of(i)).token < tile.tokens.end;
    sums.at[i] = exists ? sums.at[i] * scale : 0;
  }
  const int end = smallest(tile.tokens.begin + arguments.order.tokens, sequence.room);
  store_rows<Data, kWidth>(sums, tile, place, [&](TileRow row) {
    return row.token < end ? sequence.row<Data>(gradient, row.head, row.token) : nullptr;
  });
}

}  // namespace structjit::kernels
