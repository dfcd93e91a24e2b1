#pragma once

#include "attention/cuda/warp_tile.hpp"

namespace structjit::kernels {

/// Writes a warp's slice of fragment `m` of a bf16 Q tile in f16, and returns what each row then
/// counts in. A power of two brings a row's largest element to the top of f16's range, so only
/// those below 2^-31 of it are rounded. A quad takes a row.
template <class Config>
RowPair load_q_as_half(typename WarpTile<Config>::Keys::Resident smem,
                       const AttentionArguments& arguments, const Tile& tile, int m) {
  using Warp = WarpTile<Config>;
  constexpr int kPack = 8;
  constexpr int kSliceDepth = Warp::Keys::kSliceDepth;
  constexpr u32 kExponent = 0x7f800000;
  RowPair units;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = Warp::first_row(m) + AccFragment<8>::row_of(2 * half);
    const TileRow row = tile.row(line);
    const BFloat* q = tile.queries.row<const BFloat>(arguments.q, row.head, row.token);
    const auto pack_at = [&](int index) {
      Pack<BFloat, kPack> pack;
      if (row.token < tile.tokens.end && index < Config::kHeadDim) pack.load(q + index);
      return pack;
    };
    const int own = lane_index() % 4 * kPack;

    float peak = 0x1p-100F;
#pragma unroll
    for (int first = 0; first < Config::kHeadDim; first += 4 * kPack) {
      const Pack<BFloat, kPack> pack = pack_at(first + own);
#pragma unroll
      for (int i = 0; i < kPack; ++i) peak = fmaxf(peak, fabsf(widen(pack.get(i))));
    }
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) peak = fmaxf(peak, shuffle_xor(peak, bit));
    const u32 unit = (__float_as_uint(peak) & kExponent) - (14 << 23);
    units.at[half] = __uint_as_float(unit);
    const float factor = __uint_as_float((254 << 23) - unit);

#pragma unroll
    for (int first = 0; first < kSliceDepth; first += 4 * kPack) {
      const int index = Warp::slice() * kSliceDepth + first + own;
      const Pack<BFloat, kPack> pack = pack_at(index);
      const auto pair = [&](int i) {
        return pack_pair<Half>(widen(pack.get(i)) * factor, widen(pack.get(i + 1)) * factor);
      };
      if (first + own < kSliceDepth)
        *shared_pointer<uint4>(smem.at(line, index)) = {pair(0), pair(2), pair(4), pair(6)};
    }
  }
  return units;
}

}  // namespace structjit::kernels
