#pragma once

#include "kit/ptx/memory.hpp"
#include "monarch/arguments.hpp"
#include "monarch/cuda/addressing.hpp"

// Tiles that move between global and shared memory one element at a time, so that any strides and
// any alignment serve.
namespace structjit::kernels {

/// A thread's share of kLines lines of kLength elements. Adjacent threads have adjacent elements.
template <class T, int kLines, int kLength, int kThreads>
class TileShare {
  static constexpr int kRun = kLength % 32 == 0 ? 32 : 16;
  static constexpr int kLinesAtOnce = kThreads / kRun;
  static constexpr int kRuns = kLength / kRun;
  static_assert(kLength % kRun == 0 && kLines % kLinesAtOnce == 0);

 public:
  static constexpr int kCount = kLines / kLinesAtOnce * kRuns;

  /// Where the thread's element `i` lies in an array whose lines are `pitch` apart.
  static int place_of(int i, int pitch) {
    return line() * pitch + index() + (i / kRuns * kLinesAtOnce * pitch + i % kRuns * kRun);
  }

  /// The tile starts at (`row`, `column`) of one of the matrices.
  TileShare(const Matrices& all, i64 matrix, int row, int column)
      : first_(static_cast<T*>(all.data) + all.offset(matrix, row + line(), column + index())),
        line_stride_(all.row_stride),
        index_stride_(all.column_stride),
        lines_left_(static_cast<int>(all.rows) - row - line()),
        length_left_(static_cast<int>(all.columns) - column - index()) {}

  void move_by(int lines, int indices) {
    first_ += lines * line_stride_ + indices * index_stride_;
    lines_left_ -= lines;
    length_left_ -= indices;
  }

  /// Calls `visit` with each element's number, its address, and whether the matrix has it.
  template <class Visit>
  void for_each(const Visit& visit) const {
    Stepper<T> lines(first_, kLinesAtOnce * line_stride_);
#pragma unroll
    for (int round = 0; round < kCount / kRuns; ++round) {
      Stepper<T> runs(lines.next(), kRun * index_stride_);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        visit(round * kRuns + run, runs.next(),
              round * kLinesAtOnce < lines_left_ && run * kRun < length_left_);
      }
    }
  }

 private:
  static int line() { return threadIdx.x / kRun; }
  static int index() { return threadIdx.x % kRun; }

  T* first_;
  i64 line_stride_;
  i64 index_stride_;
  int lines_left_;
  int length_left_;
};

/// One step of operand A or B, in shared memory.
template <class Data, StridedSide kSide>
struct StagedSide {
  static constexpr bool kKMajor = kSide.k_major != 0;
  static constexpr int kPitch = kSide.pitch(sizeof(Data));

  const Data* corner;
  bool conjugates;

  StagedSide from(int extent, int depth) const {
    return {corner + (kKMajor ? extent * kPitch + depth : depth * kPitch + extent), conjugates};
  }

  u32 at(int extent, int depth) const { return shared_address(from(extent, depth).corner); }

  /// At the corner's depth.
  Wide<Data> operator[](int extent) const {
    const Wide<Data> element = widen(*from(extent, 0).corner);
    return conjugates ? conjugate(element) : element;
  }
};

/// Brings operand A or B to shared memory, step after step.
template <class Data, StridedSide kSide, int kThreads>
class SideLoader {
  using Share = TileShare<const Data, kSide.lines(), kSide.length(), kThreads>;
  static constexpr int kPitch = kSide.pitch(sizeof(Data));
  static constexpr bool kKMajor = kSide.k_major != 0;
  static constexpr int kDepth = kSide.depth;

 public:
  using Staged = StagedSide<Data, kSide>;
  /// An asynchronous copy has at least 4 bytes.
  static constexpr bool kThroughRegisters = kIs16Bit<Data> || __CUDA_ARCH__ < 800;
  static constexpr int kElements = kSide.elements(sizeof(Data));

  SideLoader(const Matrices& side, int matrix, int extent, int depth)
      : share_(kKMajor ? Share(side, matrix, extent, depth)
                       : Share(side.each_transposed(), matrix, depth, extent)) {}

  void start_step(Data* stage) {
    const u32 first = shared_address(stage);
    share_.for_each([&](int i, const Data* from, bool inside) {
      if constexpr (kThroughRegisters) {
        held_[i] = inside ? *from : Data{};
      } else {
        cp_async_element(first + Share::place_of(i, kPitch) * sizeof(Data), from, inside);
      }
    });
    share_.move_by(kKMajor ? 0 : kDepth, kKMajor ? kDepth : 0);
  }

  /// It waits for any loads to registers, so other work should come between the two calls.
  void finish_step(Data* stage) const {
    if constexpr (kThroughRegisters) {
#pragma unroll
      for (int i = 0; i < Share::kCount; ++i) stage[Share::place_of(i, kPitch)] = held_[i];
    }
  }

 private:
  Share share_;
  Data held_[Share::kCount] = {};
};

}  // namespace structjit::kernels
