#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"
#include "monarch/cuda/dealt.hpp"
#include "monarch/cuda/stepper.hpp"

namespace structjit::kernels {

/// A few rows times weights of any strides and alignment. A warp makes kLines features, and its
/// lanes share out the depth. `left` is the batch.
template <class Config>
class VectorProduct {
  using Data = typename Config::Data;
  using Sum = Wide<Data>;
  static constexpr int kRows = Config::kRows;
  static constexpr int kLines = Config::kLines;
  static constexpr int kInFlight = Config::kInFlight;
  static constexpr u32 kStep = kInFlight * kWarpThreads;
  static_assert(kRows * kLines <= kWarpThreads);

 public:
  using Arguments = ProductArguments;
  static constexpr int kThreads = Config::kWarps * kWarpThreads;
  /// Told no number, the compiler saves registers by holding loads back.
  static constexpr int kOccupancy = 512 / kThreads;

  static void run(const Arguments& arguments) {
    constexpr u32 kGroups = (Config::kFeatures + kLines - 1) / kLines;
    const u32 warp = blockIdx.x * Config::kWarps + threadIdx.x / kWarpThreads;
    const u32 matrix = warp / kGroups;
    const u32 first_feature = warp % kGroups * kLines;
    if (matrix >= Config::kMatrices) return;

    Sum sums[kRows * kLines] = {};
#pragma unroll 1
    for (u32 first = 0; first < Config::kDepth; first += kStep) {
      Data weights[kLines][kInFlight];
      Data data[kRows][kInFlight];
      load(weights, arguments.right, matrix, first_feature, first + lane_index());
      load(data, arguments.left, matrix, 0, first + lane_index());
#pragma unroll
      for (int term = 0; term < kInFlight; ++term) {
#pragma unroll
        for (int i = 0; i < kRows * kLines; ++i) {
          sums[i] = multiply_add(widen(weights[i % kLines][term]), widen(data[i / kLines][term]),
                                 sums[i]);
        }
      }
    }

    // Lane i writes sum i.
    Sum own(0);
#pragma unroll
    for (int i = 0; i < kRows * kLines; ++i) {
#pragma unroll
      for (int bit = 1; bit < kWarpThreads; bit *= 2) sums[i] = sums[i] + shuffle_xor(sums[i], bit);
      if (i == lane_index()) own = sums[i];
    }
    const u32 feature = first_feature + lane_index() % kLines;
    const u32 row = lane_index() / kLines;
    if (feature >= Config::kFeatures || row >= arguments.left.rows) return;
    *dealt_feature<Config>(arguments.result, matrix, row, feature) =
        narrow<Data>(own + bias_of<Data>(arguments.bias, matrix, feature));
  }

 private:
  /// Lines past the end repeat the last one, and their sums are dropped.
  template <int kCount>
  static void load(Data (&elements)[kCount][kInFlight], const Matrices& side, u32 matrix,
                   u32 first_line, u32 depth) {
#pragma unroll
    for (int line = 0; line < kCount; ++line) {
      const u32 number = smallest<u32>(first_line + line, side.rows - 1);
      Stepper<const Data> terms(
          static_cast<const Data*>(side.data) + side.offset(matrix, number, depth),
          kWarpThreads * side.column_stride);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Data* from = terms.next();
        elements[line][i] = depth + i * kWarpThreads < Config::kDepth ? *from : Data{};
      }
    }
  }
};

}  // namespace structjit::kernels
