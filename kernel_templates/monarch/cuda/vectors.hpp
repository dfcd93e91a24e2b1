#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/stepper.hpp"
#include "kit/gemm/arguments.hpp"
#include "kit/ptx/warp.hpp"
#include "monarch/cuda/addressing.hpp"
#include "monarch/cuda/arguments.hpp"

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
  using Arguments = ArgumentsOf<Config, GemmArguments>;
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
    const Sum value = own + bias_of<Data>(arguments.bias, matrix, feature);
    *dealt_feature<Config>(arguments.result, matrix, row, feature) =
        narrow<Data>(finish_feature<Config>(arguments, value, matrix, row, feature));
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

/// Both gradients of one factor for a few rows, in one pass over its weights, which may have any
/// strides. A block has kColumns inputs of one matrix, and its threads share out the outputs.
template <class Config>
class VectorGradients {
  using Data = typename Config::Data;
  using Sum = Wide<Data>;
  static constexpr int kRows = Config::kRows;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kColumns = Config::kColumns;
  static constexpr int kInFlight = Config::kInFlight;
  static constexpr int kLinesAtOnce = kWarpThreads / kColumns;
  static constexpr int kWarpLines = kLinesAtOnce * kInFlight;
  struct alignas(smallest<int>(kRows * sizeof(Sum), 16)) Rows {
    Sum at[kRows];
  };
  /// A warp's gradients of its lines' outputs, and in the end its sums.
  using Shares = Rows[kWarps][largest(kWarpLines, kColumns)];

 public:
  using Arguments = FactorGradientArguments;
  static constexpr int kThreads = kWarps * kWarpThreads;
  /// Told no number, the compiler saves registers by holding loads back.
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    constexpr u32 kTiles = (Config::kInputs + kColumns - 1) / kColumns;
    const u32 matrix = blockIdx.x / kTiles;
    const u32 column = blockIdx.x % kTiles * kColumns + threadIdx.x % kColumns;
    const u32 warp = threadIdx.x / kWarpThreads;
    const bool has_column = column < Config::kInputs;
    const bool wants_weights = has_column && arguments.grad_weights.data != nullptr;
    const bool wants_inputs = has_column && arguments.grad_inputs.data != nullptr;

    Data inputs[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const bool present = wants_weights && row < arguments.inputs.rows;
      inputs[row] = present ? *find(arguments.inputs, matrix, row, column) : Data{};
    }

    __shared__ Shares shares;
    Rows sums{};
#pragma unroll 1
    for (u32 first = warp * kWarpLines; first < Config::kOutputs; first += kWarps * kWarpLines) {
      const u32 own_line = lane_index() / kColumns;
      const auto exists = [&](int i) {
        return first + own_line + i * kLinesAtOnce < Config::kOutputs;
      };
      const auto lines_of = [&](const Matrices& all) {
        return Stepper<Data>(find(all, matrix, first + own_line, column),
                             kLinesAtOnce * all.row_stride);
      };
      Data weights[kInFlight];
      Stepper<Data> sources = lines_of(arguments.weights);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Data* from = sources.next();
        weights[i] = wants_inputs && exists(i) ? *from : Data{};
      }
      share_gradients(shares[warp], arguments.gradient, matrix, first);

      Stepper<Data> targets = lines_of(arguments.grad_weights);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        Data* to = targets.next();
        const Rows gradients = shares[warp][own_line + i * kLinesAtOnce];
        Sum outer(0);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          sums.at[row] =
              multiply_add(conjugate(widen(weights[i])), gradients.at[row], sums.at[row]);
          outer = multiply_add(conjugate(widen(inputs[row])), gradients.at[row], outer);
        }
        if (wants_weights && exists(i)) *to = narrow<Data>(outer);
      }
      __syncwarp();
    }

    share_sums(shares[warp], sums);
    __syncthreads();
    if (!wants_inputs) return;
    for (u32 row = threadIdx.x / kColumns; row < arguments.gradient.rows;
         row += kThreads / kColumns) {
      Sum total(0);
#pragma unroll
      for (const auto& part : shares) total = total + part[threadIdx.x % kColumns].at[row];
      *find(arguments.grad_inputs, matrix, row, column) = narrow<Data>(total);
    }
  }

 private:
  static Data* find(const Matrices& all, u32 matrix, u32 row, u32 column) {
    return static_cast<Data*>(all.data) + all.offset(matrix, row, column);
  }

  static void share_gradients(Rows* to, const Matrices& gradient, u32 matrix, u32 first_output) {
    constexpr int kRounds = (kWarpLines * kRows + kWarpThreads - 1) / kWarpThreads;
    Data elements[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const u32 number = i * kWarpThreads + lane_index();
      const u32 output = first_output + number % kWarpLines;
      const bool present = number / kWarpLines < gradient.rows && output < Config::kOutputs;
      elements[i] = present ? *find(gradient, matrix, number / kWarpLines, output) : Data{};
    }
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const u32 number = i * kWarpThreads + lane_index();
      if (number < kWarpLines * kRows)
        to[number % kWarpLines].at[number / kWarpLines] = widen(elements[i]);
    }
    __syncwarp();
  }

  static void share_sums(Rows* to, Rows sums) {
#pragma unroll
    for (Sum& sum : sums.at) {
#pragma unroll
      for (int bit = kColumns; bit < kWarpThreads; bit *= 2) sum = sum + shuffle_xor(sum, bit);
    }
    if (lane_index() < kColumns) to[lane_index()] = sums;
  }
};

}  // namespace structjit::kernels
