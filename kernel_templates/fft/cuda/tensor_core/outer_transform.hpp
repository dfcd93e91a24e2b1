#pragma once

#include "fft/cuda/tensor_core/complex_tile.hpp"
#include "fft/cuda/tensor_core/exchange.hpp"
#include "fft/cuda/tensor_core/signals.hpp"

// The first and the last factor of a convolution: a transform down the columns of a real signal,
// from global memory to a TileExchange, and its inverse.
namespace structjit::kernels {

/// A warp has whole columns. Each B fragment takes every fourth column of a group, so that a lane
/// reads and writes runs of adjacent samples.
template <class Config>
class OuterTransform {
  using Exchange = TileExchange<Config>;
  using Data = typename Config::Data;
  using Arguments = ArgumentsOf<Config, TensorCoreArguments>;
  static constexpr int kRows = Exchange::kRows;
  static constexpr int kBlocks = kRows / 16;
  static constexpr int kRowLength = Config::kPoints / kRows;
  static constexpr int kRowGroups = Exchange::kRowGroups;
  static constexpr int kGroups = kRowGroups / Exchange::kWarps;
  static constexpr int kLaneRows = kRows / 4;

 public:
  /// What the two directions multiply by, over the DFTs with no normalisation.
  static constexpr float kGain = 0.25F * 0.25F;
  /// What either direction multiplies an energy by.
  static constexpr float kEnergyGain = kGain * Exchange::kShape.tiles();

  /// Four samples in each of a lane's rows.
  struct Samples {
    uint2 at[kGroups][kLaneRows];
  };

  /// With fewer than 16 tiles, each is several rows, which stay apart. The quarter turn of the
  /// twist is on both indices. That only gives each tile a phase, and makes the matrix symmetric,
  /// so that the inverse takes the same registers.
  OuterTransform() {
    constexpr int kRadix = Exchange::kShape.tiles();
    constexpr int kTileRows = kRows / kRadix;
#pragma unroll
    for (int i = 0; i < kBlocks * kBlocks; ++i) {
      matrix_[i / kBlocks][i % kBlocks] = ComplexTile::of([&](u32 row, u32 column) {
        const float k = (row + i / kBlocks * 16) / kTileRows - 0.25F;
        const float t = (column + i % kBlocks * 16) / kTileRows - 0.25F;
        return rough_root(k * t * (1.0F / kRadix)) *
               Complex<float>((row ^ column) % kTileRows == 0 ? 0.25F : 0);
      });
    }
  }

  static void prefetch(const Arguments& arguments, const Data* signal) {
    const int position = (Exchange::rank() * blockDim.x + threadIdx.x) * kGroups * kRows;
    if (arguments.vector_input && position < arguments.input.length)
      prefetch_to_l2(signal + position);
  }

  static void load(const Arguments& arguments, const Data* signal, Samples& samples) {
    const int first = first_column() + 2 * member() * kRowLength + quad() % 2 * 16 + quad() / 2 * 4;
    const int left = arguments.input.length - first;
    const auto for_each_run = [&](const auto& read) {
#pragma unroll
      for (int i = 0; i < kGroups * kLaneRows; ++i) {
        const int group = i % kGroups;
        samples.at[group][i / kGroups] = read(row_step(i / kGroups) * kRowLength + 32 * group);
      }
    };
    if (arguments.vector_input) {
      for_each_run([&](int at) {
        return at < left ? *reinterpret_cast<const uint2*>(signal + first + at) : uint2{};
      });
      return;
    }
    const i64 stride = arguments.input.stride;
    const Data* own = signal + first * stride;
    for_each_run([&](int at) {
      const auto bits = [&](int j) -> u32 {
        return at + j < left ? own[(at + j) * stride].bits : 0;
      };
      return uint2{bits(0) | bits(1) << 16, bits(2) | bits(3) << 16};
    });
  }

  static float peak(const Samples& samples) {
    u32 pair = 0;
#pragma unroll
    for (int i = 0; i < kGroups * kLaneRows; ++i) {
      const uint2& run = samples.at[i % kGroups][i / kGroups];
      pair = largest_magnitudes<Data>(pair, run.x, run.y);
    }
    return fmaxf(sample({pair, 0}, 0), sample({pair, 0}, 1));
  }

  /// A word that it writes has one column from each half of a group. It returns the lane's part of
  /// the scaled signal's energy.
  float forward(const Samples& samples, float scale, Exchange& exchange, u32 buffer) const {
    constexpr int kBlockRows = Exchange::kBlockRows;
    const u32 own = Exchange::offset(
        (Exchange::rank() * kBlockRows + quad()) * kRowGroups + first_group(), 2 * member());
    SquareSum squares;
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int group = i / 2;
      const int odd = i % 2;
      OperandFragment columns[kBlocks];
#pragma unroll
      for (int word = 0; word < 4 * kBlocks; ++word) {
        const uint2* rows = samples.at[group] + word / 2 * 2;
        const int j = word % 2 * 2 + odd;
        columns[word / 4].words[word % 4] =
            pack_pair<Half>(scaled(rows[0], j, scale), scaled(rows[1], j, scale));
        squares.add(columns[word / 4].words[word % 4]);
      }
#pragma unroll
      for (int m = 0; m < kBlocks; ++m) {
        ComplexSums sums;
#pragma unroll
        for (int k = 0; k < kBlocks; ++k) {
          add_product(sums.re, matrix_[m][k].re, columns[k]);
          add_product(sums.im, matrix_[m][k].im, columns[k]);
        }
        const ComplexTile tile = sums.rounded();
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          const int row = 16 * m + 8 * h;
          exchange.send(
              buffer + Exchange::moved(own, row % kBlockRows * kRowGroups + group, odd),
              row / kBlockRows,
              {tile.re.words[h], tile.re.words[h + 2], tile.im.words[h], tile.im.words[h + 2]});
        }
      }
    }
    return squares.total();
  }

  /// A unit that it reads has the real parts of four adjacent columns, and then the imaginary ones.
  ///
  /// It returns the lane's part of the energy before the scale. The limit for bf16 leaves so much
  /// room that a quarter of the samples may stand for all.
  float inverse(const Arguments& arguments, SignalPlace place, float scale, u32 buffer) const {
    const Signals& output = arguments.output;
    constexpr int kMeasured = kSame<Data, Half> ? 8 : 2;
    Data* signal = place.start_in<Data>(output);
    const bool is_direct =
        Config::kPass == ConvolutionPass::plain && !kHasEpilogue<Config> && arguments.vector_output;
    const int first = first_column() + quad() * kRowLength + 8 * member();
    const u32 own = Exchange::offset(quad() * kRowGroups + first_group(), 2 * member());
    float runs[kGroups][2 * kBlocks][8];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) sum_columns(group, buffer, runs[group]);
    const auto for_each_run = [&](const auto& write) {
#pragma unroll
      for (int i = 0; i < kGroups * 2 * kBlocks; ++i)
        write(i / kGroups * 8, i % kGroups, runs[i % kGroups][i / kGroups]);
    };
    float energy = 0;
    for_each_run([&](int row, int group, const float* run) {
      float with_run = energy;
#pragma unroll
      for (int j = 0; j < kMeasured; ++j) with_run = fmaf(run[j], run[j], with_run);
      if (row * kRowLength + 32 * group + kMeasured <= output.length - first) energy = with_run;
    });
    energy *= 8 / kMeasured;
    __syncwarp();
    if (is_direct) {
      for_each_run([&](int row, int group, const float* run) {
        const int at = row * kRowLength + 32 * group;
        store_if(at < output.length - first, signal + first + at,
                 {scaled_pair(run, scale), scaled_pair(run + 2, scale), scaled_pair(run + 4, scale),
                  scaled_pair(run + 6, scale)});
      });
      return energy;
    }
    for_each_run([&](int row, int group, const float* run) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        *shared_pointer<float4>(buffer + Exchange::moved(own, row * kRowGroups + group, h)) = {
            run[4 * h], run[4 * h + 1], run[4 * h + 2], run[4 * h + 3]};
      }
    });
    __syncwarp();
    finish(arguments, place, scale, buffer);
    __syncwarp();
    return energy;
  }

 private:
  static u32 quad() { return lane_index() / 4; }
  static u32 member() { return lane_index() % 4; }
  static u32 first_group() { return Exchange::warp() * kGroups; }
  static int first_column() { return 32 * (Exchange::rank() * kRowGroups + first_group()); }
  /// From a lane's first row of a B fragment to its others.
  static constexpr int row_step(int i) { return i / 2 * 8 + i % 2; }

  static float sample(const uint2& run, int j) {
    const u32 word = j < 2 ? run.x : run.y;
    if constexpr (kSame<Data, BFloat>)
      return __uint_as_float(j % 2 == 0 ? word << 16 : word & 0xffff0000);
    return float_from_half(word >> j % 2 * 16);
  }

  // bf16 has the range of a float, so it can be scaled two elements at a time.

  static float scaled(const uint2& run, int j, float scale) {
    if constexpr (kSame<Data, BFloat>)
      return sample({scale_bfloats(run.x, scale), scale_bfloats(run.y, scale)}, j);
    return sample(run, j) * scale;
  }

  static u32 scaled_pair(const float* sums, float scale) {
    if constexpr (kSame<Data, BFloat>)
      return scale_bfloats(pack_pair<Data>(sums[0], sums[1]), scale);
    return pack_pair<Data>(sums[0] * scale, sums[1] * scale);
  }

  /// A lane gets eight adjacent samples in every eighth row.
  void sum_columns(int group, u32 buffer, float (&runs)[2 * kBlocks][8]) const {
    const u32 own = Exchange::offset(2 * member() * kRowGroups + first_group(), quad());
    uint4 units[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      units[i] = Exchange::load(buffer + Exchange::moved(own, row_step(i) * kRowGroups + group));
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      ComplexTile columns[kBlocks];
#pragma unroll
      for (int word = 0; word < 4 * kBlocks; ++word) {
        const uint4& a = units[word / 2 * 2];
        const uint4& b = units[word / 2 * 2 + 1];
        const u32 halves = word % 2 == 0 ? 0x5410 : 0x7632;
        columns[word / 4].set(
            word % 4,
            {{pair == 0 ? __byte_perm(a.x, b.x, halves) : __byte_perm(a.y, b.y, halves)},
             {pair == 0 ? __byte_perm(a.z, b.z, halves) : __byte_perm(a.w, b.w, halves)}});
      }
#pragma unroll
      for (int m = 0; m < kBlocks; ++m) {
        AccFragment<16> sum{};
#pragma unroll
        for (int k = 0; k < kBlocks; ++k) {
          add_product(sum, matrix_[m][k].re, columns[k].re);
          add_product(sum, matrix_[m][k].im, columns[k].im);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i)
          runs[2 * m + i / 2 % 2][i % 2 * 4 + 2 * pair + i / 4] = sum.at[i];
      }
    }
  }

  /// For activations, epilogues and any strides. The sums lie in the warp's groups, as floats. A
  /// lane takes a column, so that accesses are coalesced and the loop stays short.
  static void finish(const Arguments& arguments, SignalPlace place, float scale, u32 buffer) {
    constexpr int kAtOnce = 8;
    const u32 own = Exchange::offset(first_group(), lane_index() / 4) + lane_index() % 4 * 4;
#pragma unroll 1
    for (int row = 0; row < kRows; row += kAtOnce / kGroups) {
      store_results<Config, kAtOnce>(
          arguments, place, first_column() + row * kRowLength + lane_index(),
          [](int i) { return i / kGroups * kRowLength + i % kGroups * 32; },
          [&](int i) {
            const u32 groups = (row + i / kGroups) * kRowGroups + i % kGroups;
            return scale * *shared_pointer<float>(buffer + Exchange::moved(own, groups));
          });
    }
  }

  ComplexTile matrix_[kBlocks][kBlocks];
};

}  // namespace structjit::kernels
