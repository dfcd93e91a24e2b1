#pragma once

#include "fft/cuda/tensor_core/complex_tile.hpp"
#include "fft/cuda/tensor_core/sample_loader.hpp"
#include "fft/cuda/tensor_core/signals.hpp"

// The first and the last factor of a convolution: a transform down the columns of a real signal,
// from global memory to a TileExchange, and its inverse.
namespace structjit::kernels {

/// A warp has whole columns. Each B fragment takes every fourth column of a group, so that a lane
/// reads and writes runs of adjacent samples.
template <class Config>
class OuterTransform {
  using Exchange = TileExchange<Config>;
  using Loader = SampleLoader<Config>;
  using Data = typename Config::Data;
  using Arguments = ArgumentsOf<Config, TensorCoreArguments>;
  static constexpr int kRows = Exchange::kRows;
  static constexpr int kBlocks = kRows / 16;
  static constexpr int kRowLength = Exchange::kRowLength;
  static constexpr int kRowGroups = Exchange::kRowGroups;
  static constexpr int kGroups = Exchange::kWarpGroups;
  static constexpr int kBlockRows = Exchange::kBlockRows;
  static constexpr int kLaneRows = kRows / 4;

 public:
  /// What the two directions multiply by, over the DFTs with no normalisation.
  static constexpr float kGain = 0.25F * 0.25F;
  /// What either direction multiplies an energy by.
  static constexpr float kEnergyGain = kGain * Exchange::kShape.tiles();

  /// With fewer than 16 tiles, each is several rows, which stay apart. The quarter turn of the
  /// twist is on both indices. That only gives each tile a phase, and makes the matrix symmetric,
  /// so that the inverse takes the same registers.
  OuterTransform()
      : to_(kept(Exchange::address(
            (Exchange::rank() * kBlockRows + quad()) * kRowGroups + Exchange::first_group(),
            2 * member()))),
        from_(
            kept(Exchange::address(2 * member() * kRowGroups + Exchange::first_group(), quad()))) {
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

  /// A word that it writes has one column from each half of a group. It returns the lane's part of
  /// the scaled signal's energy.
  float forward(typename Loader::Samples samples, float scale, Exchange& exchange,
                u32 buffer) const {
    SquareSum<Data> squares;
    if constexpr (kSame<Data, BFloat>) {
#pragma unroll
      for (int i = 0; i < kGroups * kLaneRows; ++i) {
        uint2& run = samples.at[i % kGroups][i / kGroups];
        run = {scale_bfloats(run.x, scale), scale_bfloats(run.y, scale)};
        squares.add(run.x);
        squares.add(run.y);
      }
      scale = 1;
    }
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
            pack_pair<Half>(sample(rows[0], j) * scale, sample(rows[1], j) * scale);
        if constexpr (kSame<Data, Half>) squares.add(columns[word / 4].words[word % 4]);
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
              buffer + Exchange::moved(to_, row % kBlockRows * kRowGroups + group, odd),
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
  ///
  /// `first` is Exchange::first_sample.
  float inverse(const Arguments& arguments, const SignalCursor<Data>& signal, int first,
                float scale, u32 buffer) const {
    constexpr int kMeasured = kSame<Data, Half> ? 8 : 2;
    constexpr bool kIsPlain = Config::kPass == ConvolutionPass::plain && !kHasEpilogue<Config>;
    float runs[kGroups][2 * kBlocks][8];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) sum_columns(group, buffer, runs[group]);
    const auto for_each_run = [&](const auto& write) {
#pragma unroll
      for (int i = 0; i < kGroups * 2 * kBlocks; ++i)
        write(i / kGroups * 8, i % kGroups, runs[i % kGroups][i / kGroups]);
    };
    // `has(at)` says whether the output reaches so far beyond the lane's first sample.
    const auto measure = [&](const auto& has) {
      float energy = 0;
      for_each_run([&](int row, int group, const float* run) {
        float with_run = energy;
#pragma unroll
        for (int j = 0; j < kMeasured; ++j) with_run = fmaf(run[j], run[j], with_run);
        if (has(row * kRowLength + 32 * group + kMeasured - 1)) energy = with_run;
      });
      return energy * (8 / kMeasured);
    };
    const auto store = [&](const auto& has) {
      for_each_run([&](int row, int group, const float* run) {
        const int at = row * kRowLength + 32 * group;
        store_if(has(at), signal.data + first + at,
                 {scaled_pair(run, scale), scaled_pair(run + 2, scale), scaled_pair(run + 4, scale),
                  scaled_pair(run + 6, scale)});
      });
      return measure(has);
    };
    const auto has = [&](int at) { return at < arguments.output.length - first; };
    __syncwarp();
    if (kIsPlain && arguments.vector_output) {
      return arguments.output.length == Config::kPoints ? store([](int /*at*/) { return true; })
                                                        : store(has);
    }
    const float energy = measure(has);
    const u32 own = Exchange::address(quad() * kRowGroups + Exchange::first_group(), 2 * member());
    for_each_run([&](int row, int group, const float* run) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        *shared_pointer<float4>(buffer + Exchange::moved(own, row * kRowGroups + group, h)) = {
            run[4 * h], run[4 * h + 1], run[4 * h + 2], run[4 * h + 3]};
      }
    });
    __syncwarp();
    finish(arguments, signal.place, scale, buffer);
    __syncwarp();
    return energy;
  }

 private:
  static u32 quad() { return lane_index() / 4; }
  static u32 member() { return lane_index() % 4; }

  static float sample(const uint2& run, int j) {
    return widen_half_of<Data>(j < 2 ? run.x : run.y, j % 2);
  }

  /// bf16 has the range of a float, so it can be scaled two elements at a time.
  static u32 scaled_pair(const float* sums, float scale) {
    if constexpr (kSame<Data, BFloat>)
      return scale_bfloats(pack_pair<Data>(sums[0], sums[1]), scale);
    return pack_pair<Data>(sums[0] * scale, sums[1] * scale);
  }

  /// A lane gets eight adjacent samples in every eighth row.
  void sum_columns(int group, u32 buffer, float (&runs)[2 * kBlocks][8]) const {
    uint4 units[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      units[i] =
          Exchange::load(buffer + Exchange::moved(from_, Loader::row_step(i) * kRowGroups + group));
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
    // The GELU is long, and hides its own latencies.
    constexpr int kAtOnce = Config::kPass == ConvolutionPass::plain ? 16 : 8;
    const u32 own =
        Exchange::address(Exchange::first_group(), lane_index() / 4) + lane_index() % 4 * 4;
#pragma unroll 1
    for (int row = 0; row < kRows; row += kAtOnce / kGroups) {
      store_results<Config, kAtOnce>(
          arguments, place, Exchange::first_column() + row * kRowLength + lane_index(),
          [](int i) { return i / kGroups * kRowLength + i % kGroups * 32; },
          [&](int i) {
            const u32 groups = (row + i / kGroups) * kRowGroups + i % kGroups;
            return scale * *shared_pointer<float>(buffer + Exchange::moved(own, groups));
          });
    }
  }

  u32 to_;
  u32 from_;
  ComplexTile matrix_[kBlocks][kBlocks];
};

}  // namespace structjit::kernels
