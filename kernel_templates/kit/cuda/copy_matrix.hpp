#pragma once

#include "kit/arguments.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/numbers.hpp"

namespace structjit::kernels {

/// A block moves one square through shared memory, so that it can read and write along whichever
/// axis has the shorter stride.
template <class Config>
struct CopyMatrix {
  using Arguments = CopyArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = Arguments::kThreads;
  static constexpr int kSide = Arguments::block_side(sizeof(Data));
  static constexpr int kLinesAtOnce = kThreads / kSide;
  static constexpr int kRounds = kSide / kLinesAtOnce;
  /// An odd number of words, or of larger elements.
  static constexpr int kPitch = kSide + (kIs16Bit<Data> ? 2 : 1);

  /// The elements of a square that this thread moves, one in each round.
  struct Share {
    Data* first;
    i64 step;
    int place;
    int place_step;
    int rounds_inside;

    Share(const Matrices& matrices, i64 matrix, i64 top, i64 left) {
      const bool along_rows = llabs(matrices.column_stride) <= llabs(matrices.row_stride);
      const int row = along_rows ? threadIdx.x / kSide : threadIdx.x % kSide;
      const int column = along_rows ? threadIdx.x % kSide : threadIdx.x / kSide;
      const i64 rows_left = matrices.rows - top - row;
      const i64 columns_left = matrices.columns - left - column;
      const i64 lines_left = smallest<i64>(along_rows ? rows_left : columns_left, kSide);
      first = static_cast<Data*>(matrices.data) + matrices.offset(matrix, top + row, left + column);
      step = kLinesAtOnce * (along_rows ? matrices.row_stride : matrices.column_stride);
      place = row * kPitch + column;
      place_step = kLinesAtOnce * (along_rows ? kPitch : 1);
      rounds_inside =
          rows_left > 0 && columns_left > 0 ? (lines_left + kLinesAtOnce - 1) / kLinesAtOnce : 0;
    }
  };

  static void run(const Arguments& arguments) {
    __shared__ Data square[kSide * kPitch];
    const auto across = static_cast<u32>((arguments.to.columns + kSide - 1) / kSide);
    const auto down = static_cast<u32>((arguments.to.rows + kSide - 1) / kSide);
    const i64 matrix = blockIdx.x / across / down;
    const i64 top = i64{blockIdx.x / across % down} * kSide;
    const i64 left = i64{blockIdx.x % across} * kSide;

    const Share from(arguments.from, matrix, top, left);
    Data elements[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i)
      elements[i] = i < from.rounds_inside ? from.first[i * from.step] : Data{};
#pragma unroll
    for (int i = 0; i < kRounds; ++i) square[from.place + i * from.place_step] = elements[i];
    __syncthreads();
    const Share to(arguments.to, matrix, top, left);
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      if (i < to.rounds_inside) to.first[i * to.step] = square[to.place + i * to.place_step];
    }
  }
};

}  // namespace structjit::kernels
