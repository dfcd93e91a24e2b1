#pragma once

#include "fft/cuda/tensor_core/complex_tile.hpp"
#include "fft/cuda/tensor_core/exchange.hpp"
#include "fft/cuda/tensor_core/signals.hpp"

// The middle of a convolution. A tile has the frequencies that leave one residue modulo the number
// of tiles. Two products transform it, and two more take it back, all in one warp's registers.
namespace structjit::kernels {

/// A warp keeps the same residues, so their matrices, twiddles and spectrum stay in registers.
template <class Config>
class TileFilter {
  using Exchange = TileExchange<Config>;
  using Pair = ComplexTile::Pair;
  static constexpr TensorCoreShape kShape = Exchange::kShape;
  static constexpr int kCluster = Exchange::kCluster;
  static constexpr int kTiles = kShape.warp_tiles();
  static constexpr int kResidues = Config::kPoints / kShape.kTilePoints;
  /// In a cluster a warp has whole rows of the outer transform, each a tile from every block.
  static constexpr int kWarpRows = kTiles / kCluster;
  static constexpr int kBlockRows = kShape.tiles() / kCluster;
  /// Tiles go two at a time, or a row at a time. More would spill registers.
  static constexpr int kAtOnce = largest(kCluster, 2);
  static constexpr int kBatches = kTiles / kAtOnce;

 public:
  /// What `apply` multiplies by, over the DFTs with no normalisation.
  static constexpr float kGain = (kCluster == 1 ? 2.0F : 1.0F) / (4 * 4 * 8 * 4);

  /// What a lane sees of a signal.
  struct Levels {
    float strongest;  ///< The largest part of any frequency, if the outer transform had no gain.
    /// Of the filtered points, judged by every fourth. It matters only where the filter picks out a
    /// narrow band, and so they change slowly.
    float energy;
  };

  /// The residue is a shift of the frequencies, which leaves no twiddles after the outer transform.
  /// Shifting the other index too makes each matrix symmetric, by phases that the inverse undoes.
  TileFilter() {
    const auto roots = [](float shift, float period, float size) {
      return ComplexTile::of([&](u32 row, u32 column) {
        const float turns = (digit(row) + shift) * (digit(column) + shift) * (1 / period);
        const Complex<float> root = rough_root(turns);
        return Complex<float>(root.re * size, root.im * size);
      });
    };
    const u32 quad = lane_index() / 4;
    const u32 member = lane_index() % 4;
    from_ = kept(Exchange::address(own_tile(0) * Exchange::kTileGroups + 2 * member, quad));
    to_ = kept(
        Exchange::address(row_of(0) * Exchange::kTileGroups + quad / 2 * 2, quad % 2 * 4 + member));
    second_ = roots(0, 16, 0.25F);
    second_back_ = roots(0, 16, 0.125F);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const float shift = (residue(own_tile(i)) - 0.25F) * (1.0F / kResidues);
      first_[i] = roots(shift, 16, 0.25F);
      twiddles_[i] = roots(shift, 256, 1);
      if (i >= kWarpRows) {
        const Complex<float> root =
            rough_root((row_of(i) - 0.25F) * (1.0F / kResidues * (i / kWarpRows)));
        block_twiddles_[i] = ComplexTile::round(root, root);
      }
    }
  }

  /// Starts to copy the block's part of a channel's spectrum to shared memory.
  static void fetch_spectrum(const TensorCoreArguments& arguments, i64 channel) {
    const float* spectrum = static_cast<const float*>(arguments.spectrum.data) +
                            2 * channel * arguments.spectrum.inner_stride;
    const auto source = [&](u32 point) {
      return spectrum + 2 * (residue(point % kShape.tiles()) + point / kShape.tiles() * kResidues);
    };
    if (reinterpret_cast<u64>(spectrum) % 16 == 0) {
      const float* from = source(2 * threadIdx.x);
#pragma unroll
      for (int point = 0; point < kShape.block_points(); point += 2 * kShape.threads())
        cp_async_16(staged(2 * threadIdx.x, point), from + 2 * kCluster * point, true);
    } else {
#pragma unroll 1
      for (int part = threadIdx.x; part < 2 * kShape.block_points(); part += kShape.threads())
        cp_async_element(staged(part / 2, 0) + part % 2 * 4, source(part / 2) + part % 2, true);
    }
  }

  /// Takes the fetched spectrum into registers, with parts below 2, and returns what it was divided
  /// by. Each thread must have waited for its copies. All synchronise in it, after which the next
  /// one may be fetched.
  float take_spectrum(const TensorCoreArguments& arguments, i64 channel, Exchange& exchange) {
    const float offset = skip_of<typename Config::Data>(arguments.skip, channel);
    __syncthreads();
    const auto point = [](u32 tile, u32 row, u32 column) {
      return tile + kShape.tiles() * (digit(row) + 16 * digit(column));
    };
    const u32 own = point(own_tile(0), lane_index() / 4, lane_index() % 4 * 2);
    float2 values[kTiles][8];
    float peak = 0;
#pragma unroll
    for (int i = 0; i < 8 * kTiles; ++i) {
      const int j = i % 8;
      float2& value = values[i / 8][j];
      value = *shared_pointer<float2>(
          staged(own, point(i / 8 * Exchange::kWarps, j / 2 % 2 * 8, j / 4 * 8 + j % 2)));
      value.x += offset;
      peak = fmaxf(peak, fmaxf(fabsf(value.x), fabsf(value.y)));
    }
    const int exponent = clamp(exchange.finish_round(peak), -126, 126);
    const float scale = power_of_two(-exponent);
    const float imaginary_scale = arguments.adjoint ? -scale : scale;
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const float2* pair = values[i / 4] + i % 4 * 2;
      spectrum_[i / 4].set(i % 4,
                           ComplexTile::round({pair[0].x * scale, pair[0].y * imaginary_scale},
                                              {pair[1].x * scale, pair[1].y * imaginary_scale}));
    }
    return power_of_two(exponent);
  }

  /// The lane's part of it.
  float spectrum_energy() const {
    SquareSum<Half> squares;
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      squares.add(spectrum_[i / 4].re.words[i % 4]);
      squares.add(spectrum_[i / 4].im.words[i % 4]);
    }
    return squares.total();
  }

  /// Filters the warp's tiles, from the order of OuterTransform::forward to that of its inverse.
  Levels apply(Exchange& exchange, int signal) const {
    constexpr int kTileStep = Exchange::kWarps * Exchange::kTileGroups;
    float energy = 0;
    u32 strongest = 0;
#pragma unroll
    for (int first = 0; first < kBatches; ++first) {
      ComplexTile tiles[kAtOnce];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j)
        tiles[j] = load(Exchange::unfiltered(signal), (first + j * kBatches) * kTileStep);
      __syncwarp();
      across_blocks<false>(first, tiles);
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        const int i = first + j * kBatches;
        ComplexTile& tile = tiles[j];
        tile = pointwise(product<Factor::left>(first_[i], tile).rounded(), twiddles_[i]);
        tile = product<Factor::right>(tile, second_).rounded();
#pragma unroll
        for (int k = 0; k < 4; ++k)
          strongest = largest_magnitudes(strongest, tile.re.words[k], tile.im.words[k]);
        tile =
            product<Factor::conjugate_left>(second_back_, pointwise(tile, spectrum_[i])).rounded();
        const ComplexSums sums =
            product<Factor::conjugate_left>(first_[i], pointwise<true>(tile, twiddles_[i]));
#pragma unroll
        for (int k = 0; k < 4; k += 2)
          energy = fmaf(sums.re.at[k], sums.re.at[k], fmaf(sums.im.at[k], sums.im.at[k], energy));
        tile = sums.rounded();
      }
      across_blocks<true>(first, tiles);
#pragma unroll
      for (int j = 0; j < 2 * kAtOnce; ++j) {
        const int i = first + j / 2 * kBatches;
        const int h = j % 2;
        const auto& [re, im] = tiles[j / 2];
        exchange.send(
            Exchange::filtered(signal) + Exchange::moved(to_, i % kWarpRows * kTileStep + h),
            i / kWarpRows, {re.words[h], re.words[h + 2], im.words[h], im.words[h + 2]});
      }
    }
    const float part = fmaxf(float_from_half(strongest), float_from_half(strongest >> 16));
    return {part * (kCluster == 1 ? 8 : 16), energy * (4 * kCluster)};
  }

 private:
  /// The index that a row or a column of a tile stands for. A lane's four columns are adjacent.
  static u32 digit(u32 place) { return place % 8 / 2 * 4 + place / 8 * 2 + place % 2; }

  static u32 own_tile(int i) { return Exchange::warp() + i * Exchange::kWarps; }
  static u32 row_of(int i) { return Exchange::rank() * kBlockRows + own_tile(i % kWarpRows); }
  static u32 residue(u32 tile) {
    return Exchange::rank() * kBlockRows + tile % kBlockRows + tile / kBlockRows * kShape.tiles();
  }

  /// The address of one of the block's frequencies, which has a thread's bits and constant ones.
  /// They keep their order, as cp.async needs, but for a swizzle by the bits in which lanes differ.
  static u32 staged(u32 own, u32 step) {
    const auto offset = [](u32 point) {
      const u32 in_tile = point / kShape.tiles();
      return 8 * point ^ (in_tile / 4 % 2 | in_tile / 64 * 2) * 16;
    };
    return dynamic_shared() + kShape.spectrum_offset() + (offset(own) ^ offset(step) % 128) +
           offset(step) / 128 * 128;
  }

  ComplexTile load(u32 buffer, int group) const {
    const uint4 low = Exchange::load(buffer + Exchange::moved(from_, group));
    const uint4 high = Exchange::load(buffer + Exchange::moved(from_, group + 1));
    ComplexTile tile{{low.x, low.y, high.x, high.y}, {low.z, low.w, high.z, high.w}};
    if constexpr (kCluster == 1) {
      // Any arithmetic puts the words in fragment order once, where ptxas would at each use.
#pragma unroll
      for (int i = 0; i < 4; ++i) tile.set(i, tile.get(i) + tile.get(i));
    }
    return tile;
  }

  /// The transform of 2 or 4 points over the tiles of a row, which is too short for a product.
  template <bool kInverse>
  void across_blocks(int row, ComplexTile (&tiles)[kAtOnce]) const {
    if constexpr (kCluster > 1) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Pair x[kCluster];
#pragma unroll
        for (int j = 0; j < kCluster; ++j) {
          x[j] = tiles[j].get(i);
          if (!kInverse && j > 0) x[j] = x[j] * block_twiddles_[row + j * kWarpRows];
        }
        butterfly<kInverse>(x);
#pragma unroll
        for (int j = 0; j < kCluster; ++j) {
          if (kInverse && j > 0) x[j] = x[j] * conjugate(block_twiddles_[row + j * kWarpRows]);
          tiles[j].set(i, x[j]);
        }
      }
    }
  }

  template <bool kInverse>
  static void butterfly(Pair (&x)[2]) {
    const Pair sum = x[0] + x[1];
    x[1] = x[0] - x[1];
    x[0] = sum;
  }

  template <bool kInverse>
  static void butterfly(Pair (&x)[4]) {
    const Pair even = x[0] + x[2];
    const Pair odd = x[1] + x[3];
    const Pair straight = x[0] - x[2];
    const Pair turned{x[1].im - x[3].im, x[3].re - x[1].re};
    x[0] = even + odd;
    x[2] = even - odd;
    x[kInverse ? 3 : 1] = straight + turned;
    x[kInverse ? 1 : 3] = straight - turned;
  }

  u32 from_;
  u32 to_;
  ComplexTile first_[kTiles];
  ComplexTile twiddles_[kTiles];
  /// An A and a B fragment group their registers differently. Were these two equal, ptxas would
  /// keep one and copy it for each use.
  ComplexTile second_;
  ComplexTile second_back_;
  ComplexTile spectrum_[kTiles];
  Pair block_twiddles_[kTiles];
};

}  // namespace structjit::kernels
