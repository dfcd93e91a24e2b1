#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/stepper.hpp"
#include "kit/gemm/arguments.hpp"
#include "kit/gemm/warp_mma.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

// Tiles that move between global and shared memory one element at a time, so that any strides and
// any alignment serve.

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

// Warp-level GEMMs that round no operand. One warp adds kK terms to each of its sums, which lie as
// in an AccFragment. A and B are StagedSides that start at the warp's own tile.

/// With multiply-adds, on any GPU.
template <class Data>
struct ExactFma {
  using Sum = Wide<Data>;
  static constexpr int kK = 1;

  static Wide<Data> rounded(Sum sum) { return sum; }

  template <int kFragments, int kCount, class Left, class Right>
  static void add(Sum (&sums)[kFragments][kCount], const Left& left, const Right& right) {
    const Left rows = left.from(lane_index() / 4, 0);
    const Right columns = right.from(lane_index() % 4 * 2, 0);
#pragma unroll
    for (int i = 0; i < kFragments * kCount; ++i) {
      Sum& sum = sums[i / kCount][i % kCount];
      sum = multiply_add(rows[i / kCount * kMmaM + i / 2 % 2 * 8],
                         columns[i % kCount / 4 * 8 + i % 2], sum);
    }
  }
};

/// With tensor cores, for 16-bit types, from sm_80.
template <class Data>
struct NarrowMma {
  using Sum = float;
  static constexpr int kK = 16;

  static float rounded(Sum sum) { return sum; }

  template <int kFragments, int kCount, class Left, class Right>
  static void add(Sum (&sums)[kFragments][kCount], const Left& left, const Right& right) {
    static_assert(kCount % 8 == 0);
    OperandFragment rows[kFragments];
#pragma unroll
    for (int m = 0; m < kFragments; ++m) rows[m] = WarpMma::load<false>(left, m * kMmaM, 0);
#pragma unroll
    for (int first = 0; first < kCount; first += 8) {
      const OperandFragment columns = WarpMma::load<true>(right, 2 * first, 0);
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        mma_m16n8k16<Data>(sums[m] + first, rows[m], columns.words);
        mma_m16n8k16<Data>(sums[m] + first + 4, rows[m], columns.words + 2);
      }
    }
  }
};

/// With tensor cores, for the wider types. They are multiplied and summed in float64, which sm_80
/// and sm_90 do as fast as they do multiply-adds in float32.
template <class Data>
struct DoubleMma {
  using Sum = Conditional<kIsComplex<Data>, Complex<double>, double>;
  static constexpr int kK = 4;

  static Data rounded(Sum sum) { return convert<Data>(sum); }

  template <int kFragments, int kCount, class Left, class Right>
  static void add(Sum (&sums)[kFragments][kCount], const Left& left, const Right& right) {
    const Left own_left = left.from(lane_index() / 4, lane_index() % 4);
    const Right own_right = right.from(lane_index() / 4, lane_index() % 4);
    Sum rows[2 * kFragments];
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) rows[i] = convert<Sum>(own_left[8 * i]);
#pragma unroll
    for (int block = 0; block < kCount / 4; ++block) {
      const Sum column = convert<Sum>(own_right[8 * block]);
#pragma unroll
      for (int m = 0; m < kFragments; ++m)
        add_block(sums[m] + 4 * block, rows[2 * m], rows[2 * m + 1], column);
    }
  }

 private:
  template <class To, class From>
  static To convert(From value) {
    if constexpr (kIsComplex<To>) {
      return To(value.re, value.im);
    } else {
      return value;
    }
  }

  static void add_block(double* sums, double upper, double lower, double column) {
    mma_m16n8k4(sums, upper, lower, column);
  }

  static void add_block(Complex<double>* sums, Complex<double> upper, Complex<double> lower,
                        Complex<double> column) {
    double re[4] = {sums[0].re, sums[1].re, sums[2].re, sums[3].re};
    double im[4] = {sums[0].im, sums[1].im, sums[2].im, sums[3].im};
    mma_m16n8k4(re, upper.re, lower.re, column.re);
    mma_m16n8k4(im, upper.re, lower.re, column.im);
    mma_m16n8k4(re, upper.im, lower.im, -column.im);
    mma_m16n8k4(im, upper.im, lower.im, column.re);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = {re[i], im[i]};
  }
};

template <class Data, bool kTensorCores>
using ExactProduct =
    Conditional<kTensorCores, Conditional<kIs16Bit<Data>, NarrowMma<Data>, DoubleMma<Data>>,
                ExactFma<Data>>;

/// A batched multistage GEMM of any type, which reads and writes its operands at any strides. A
/// block does one job: all its threads copy, a few steps ahead, and each warp sums its own warp
/// tile.
template <class Config, StridedTile kTile>
class StridedGemm {
  using Data = typename Config::Data;
  using Multiplier = ExactProduct<Data, Config::kTensorCores>;
  static constexpr int kThreads = StridedTile::kThreads;
  static constexpr int kRows = kTile.left.extent;
  static constexpr int kColumns = kTile.right.extent;
  static constexpr int kDepth = kTile.left.depth;
  static constexpr int kStages = kTile.stages;
  static constexpr int kWarpsAcross = kTile.warps_across();
  static constexpr int kWarpRows = kRows / kTile.warps_down;
  static constexpr int kWarpColumns = kColumns / kWarpsAcross;
  static constexpr int kResultPitch = kTile.result_pitch();
  using Layout = AccFragment<kWarpColumns>;
  using Sums = typename Multiplier::Sum[kWarpRows / kMmaM][Layout::kCount];

 public:
  static void run(const GemmJobs& jobs, u32 job) {
    const GemmJobs::Place place = jobs.place_of(job);
    Sums sums = {};
    add_steps(sums, jobs, place);

    // The sums go through shared memory, so that adjacent threads write adjacent elements.
    cp_async_wait<0>();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWarpRows / kMmaM * Layout::kCount; ++i) {
      const int m = i / Layout::kCount;
      const int own = i % Layout::kCount;
      const int row = warp_row() + m * kMmaM + Layout::row_of(own);
      memory<Wide<Data>>()[row * kResultPitch + warp_column() + Layout::column_of(own)] =
          Multiplier::rounded(sums[m][own]);
    }
    __syncthreads();
    write(jobs, place);
  }

 private:
  using Left = SideLoader<Data, kTile.left, kThreads>;
  using Right = SideLoader<Data, kTile.right, kThreads>;
  template <class T>
  using ResultShare = TileShare<T, kRows, kColumns, kThreads>;

  template <class T>
  static T* memory() {
    extern __shared__ uint4 strided_memory[];
    return reinterpret_cast<T*>(strided_memory);
  }
  static Data* left_in(int stage) {
    return memory<Data>() + stage * (Left::kElements + Right::kElements);
  }
  static Data* right_in(int stage) { return left_in(stage) + Left::kElements; }

  static int warp_row() { return threadIdx.x / kWarpThreads / kWarpsAcross * kWarpRows; }
  static int warp_column() { return threadIdx.x / kWarpThreads % kWarpsAcross * kWarpColumns; }

  static void add_steps(Sums& sums, const GemmJobs& jobs, GemmJobs::Place place) {
    const GemmArguments& product = jobs.product;
    const int first = place.part * static_cast<int>(jobs.k_per_split);
    const int end = smallest(product.depth(), first + jobs.k_per_split);
    const auto own_part = [&](Matrices side) {
      side.columns = end;
      return side;
    };
    Left left(own_part(product.left), place.matrix, place.row_tile * kRows, first);
    Right right(own_part(product.right), place.matrix, place.column_tile * kColumns, first);
    const auto finish_step = [&](int stage) {
      cp_async_commit();
      left.finish_step(left_in(stage));
      right.finish_step(right_in(stage));
    };

    // The copies run kStages - 1 steps ahead, into the stage that was multiplied last. Past the end
    // they read nothing, and with no branch they can go between the products.
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      if (first + stage * kDepth < end) {
        left.start_step(left_in(stage));
        right.start_step(right_in(stage));
      }
      finish_step(stage);
    }
    constexpr int kLeftAt = Left::kThroughRegisters ? 0 : kDepth / 4;
    constexpr int kRightAt = 2 * kLeftAt;
    int spare = kStages - 1;
#pragma unroll 1
    for (int depth = first; depth < end; depth += kDepth) {
      const int stage = spare + 1 == kStages ? 0 : spare + 1;
      cp_async_wait<kStages - 2>();
      __syncthreads();
      multiply<0, kLeftAt>(sums, product, stage);
      left.start_step(left_in(spare));
      multiply<kLeftAt, kRightAt>(sums, product, stage);
      right.start_step(right_in(spare));
      multiply<kRightAt, kDepth>(sums, product, stage);
      finish_step(spare);
      spare = stage;
    }
  }

  template <int kFirst, int kEnd>
  static void multiply(Sums& sums, const GemmArguments& product, int stage) {
    const typename Left::Staged left{left_in(stage), product.conjugates_left};
    const typename Right::Staged right{right_in(stage), product.conjugates_right};
#pragma unroll Config::kTensorCores ? 8 : 4
    for (int depth = kFirst; depth < kEnd; depth += Multiplier::kK)
      Multiplier::add(sums, left.from(warp_row(), depth), right.from(warp_column(), depth));
  }

  static void write(const GemmJobs& jobs, GemmJobs::Place place) {
    const GemmArguments& product = jobs.product;
    const int top = place.row_tile * kRows;
    const int leftmost = place.column_tile * kColumns;
    const auto sum_at = [](int i) -> Wide<Data>& {
      return memory<Wide<Data>>()[ResultShare<Data>::place_of(i, kResultPitch)];
    };
    if (product.bias.data != nullptr && place.part == 0) {
      Matrices bias = product.bias;
      bias.rows = product.result.rows;
      bias.columns = product.result.columns;
      ResultShare<const Data>(bias, place.matrix, top, leftmost)
          .for_each([&](int i, const Data* from, bool inside) {
            if (inside) sum_at(i) = sum_at(i) + widen(*from);
          });
    }
    if (jobs.partials.data != nullptr) {
      ResultShare<Wide<Data>>(jobs.partials, place.part * product.result.count + place.matrix, top,
                              leftmost)
          .for_each([&](int i, Wide<Data>* to, bool inside) {
            if (inside) *to = sum_at(i);
          });
    } else {
      ResultShare<Data>(product.result, place.matrix, top, leftmost)
          .for_each([&](int i, Data* to, bool inside) {
            const Data element = narrow<Data>(sum_at(i));
            if (inside) *to = element;
          });
    }
  }
};

/// A few independent batched GEMMs in one launch. The blocks take the jobs of one after another.
template <class Config>
struct GroupedGemm {
  using Arguments = StridedArguments;
  static constexpr int kThreads = StridedTile::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  template <int kProduct = Config::kTiles.count - 1>
  static void run(const Arguments& arguments) {
    if constexpr (kProduct > 0) {
      if (blockIdx.x < arguments.first_blocks[kProduct]) return run<kProduct - 1>(arguments);
    }
    StridedGemm<Config, Config::kTiles.at[kProduct]>::run(
        arguments.jobs[kProduct], blockIdx.x - arguments.first_blocks[kProduct]);
  }
};

}  // namespace structjit::kernels
