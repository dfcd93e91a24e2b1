#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/gemm/arguments.hpp"

namespace structjit::kernels {

/// A batched GEMM by multiply-adds, in f32 or f64. One kernel takes every layout, and it can read
/// its K and N from device memory. A block makes one tile of one split-K slice, and a thread a
/// patch of that. While it multiplies a panel of each factor in shared memory, the next two are on
/// their way to registers.
template <class Config>
class SimtGemm {
 public:
  using Arguments = SimtGemmArguments;
  static constexpr int kThreads = Arguments::kThreads;
  static constexpr int kOccupancy = 2;

  static void run(const Arguments& step) {
    u32 block = blockIdx.x;
    const auto take = [&](i64 count) {
      const u32 index = block % static_cast<u32>(count);
      block /= static_cast<u32>(count);
      return i64{index};
    };
    const i64 left = take(step.tiles_across()) * kSide;
    const i64 top = take(step.tiles_down()) * kSide;
    const i64 slice = take(step.slices);
    const i64 product = block;
    const int rows = within(step.rows - top, kSide);
    const int live_columns =
        within((step.live_columns ? *step.live_columns : step.columns) - left, kSide);
    const i64 first = slice * step.slice_depth();
    const i64 depth = live_columns == 0
                          ? 0
                          : smallest((step.live_depth ? *step.live_depth : step.depth) - first,
                                     step.slice_depth());

    Reader a(at(step.a, top, product, first), step.a.strides[3], step.a.strides[0], rows);
    Reader b(at(step.b, first, product, left), step.b.strides[0], step.b.strides[3], live_columns);
    __shared__ __align__(16) Line memory[2 * kDepth];
    Patch sums = {};
    a.fetch(depth);
    b.fetch(depth);
#pragma unroll 1
    for (i64 rest = depth; rest > 0; rest -= kDepth) {
      a.put(memory);
      b.put(memory + kDepth);
      __syncthreads();
      a.fetch(rest - kDepth);
      b.fetch(rest - kDepth);
      if (patch_row(0) < rows) add(sums, memory, within(rest, kDepth));
      __syncthreads();
    }

    // The tile crosses shared memory, so that adjacent threads write adjacent elements.
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
#pragma unroll
      for (int j = 0; j < kPatchSide; ++j) memory[patch_row(i)][patch_column(j)] = sums[i][j];
    }
    __syncthreads();
    const int column = threadIdx.x % kSide;
    if (left + column >= step.columns) return;
    Real* out = at(step.out, top, product, left + column) + slice * step.out.strides[2];
#pragma unroll 4
    for (int row = threadIdx.x / kSide; row < rows; row += kThreads / kSide)
      out[row * step.out.strides[0]] = column < live_columns ? memory[row][column] : 0;
  }

 private:
  using Real = typename Config::Value;
  static constexpr int kSide = SimtGemmArguments::kTileSide;
  static constexpr int kDepth = kSide / 2;
  static constexpr int kPatchSide = 4;
  static constexpr int kLanes = 16 / sizeof(Real);

  /// The padding spreads a column over the banks of shared memory.
  using Line = Real[kSide + kLanes];
  using Patch = Real[kPatchSide][kPatchSide];

  /// A thread's share of each panel of one factor. Adjacent threads go along the nearer axis.
  class Reader {
   public:
    Reader(const Real* first, i64 depth_stride, i64 stride, int width)
        : along_depth_(abs(depth_stride) < abs(stride)),
          width_(width),
          depth_stride_(depth_stride),
          stride_(stride),
          next_(first + own_depth() * depth_stride + own_place() * stride) {}

    /// Takes zeros past `depth` and the width.
    void fetch(i64 depth) {
      const int below = within(depth, kDepth) - own_depth();
#pragma unroll
      for (int k = 0; k < kDepth; k += kDown, next_ += kDown * depth_stride_) {
#pragma unroll
        for (int x = 0; x < kSide; x += kAcross) {
          const bool exists = k < below && own_place() + x < width_;
          held_[k / kDown][x / kAcross] = exists ? next_[x * stride_] : 0;
        }
      }
    }

    void put(Line* panel) const {
#pragma unroll
      for (int k = 0; k < kDepth; k += kDown) {
#pragma unroll
        for (int x = 0; x < kSide; x += kAcross)
          panel[own_depth() + k][own_place() + x] = held_[k / kDown][x / kAcross];
      }
    }

   private:
    static constexpr int kDown = 8;
    static constexpr int kAcross = kThreads / kDown;

    int own_depth() const { return along_depth_ ? threadIdx.x % kDown : threadIdx.x / kAcross; }
    int own_place() const { return along_depth_ ? threadIdx.x / kDown : threadIdx.x % kAcross; }

    bool along_depth_;
    int width_;
    i64 depth_stride_;
    i64 stride_;
    const Real* next_;
    Real held_[kDepth / kDown][kSide / kAcross];
  };

  static int within(i64 count, int most) { return static_cast<int>(clamp<i64>(count, 0, most)); }

  static Real* at(const StridedTensor& matrices, i64 row, i64 product, i64 column) {
    return static_cast<Real*>(matrices.data) + row * matrices.strides[0] +
           product * matrices.strides[1] + column * matrices.strides[3];
  }

  /// A warp has 16 rows and 32 columns, and its threads read those as adjacent packs of kLanes.
  static int patch_row(int i) {
    return threadIdx.x / 64 * 16 + i / kLanes * 4 * kLanes + threadIdx.x / 8 % 4 * kLanes +
           i % kLanes;
  }
  static int patch_column(int j) {
    return threadIdx.x / 32 % 2 * 32 + j / kLanes * 8 * kLanes + threadIdx.x % 8 * kLanes +
           j % kLanes;
  }

  /// In single precision a panel's terms are summed apart, which keeps a long sum's error small.
  static void add(Patch& sums, const Line* memory, int depth) {
    if constexpr (kSame<Real, double>) {
      add_terms(sums, memory, depth);
    } else {
      Patch part = {};
      add_terms(part, memory, depth);
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
#pragma unroll
        for (int j = 0; j < kPatchSide; ++j) sums[i][j] += part[i][j];
      }
    }
  }

  static void add_terms(Patch& sums, const Line* memory, int depth) {
    constexpr int kRun = 8;
#pragma unroll 1
    for (const Line* run = memory; run < memory + depth; run += kRun) {
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        Pack<Real, kLanes> a[kPatchSide / kLanes];
        Pack<Real, kLanes> b[kPatchSide / kLanes];
#pragma unroll
        for (int i = 0; i < kPatchSide; i += kLanes) {
          a[i / kLanes].load(&run[k][patch_row(i)]);
          b[i / kLanes].load(&run[kDepth + k][patch_column(i)]);
        }
#pragma unroll
        for (int i = 0; i < kPatchSide; ++i) {
#pragma unroll
          for (int j = 0; j < kPatchSide; ++j)
            sums[i][j] =
                fma(a[i / kLanes].get(i % kLanes), b[j / kLanes].get(j % kLanes), sums[i][j]);
        }
      }
    }
  }
};

}  // namespace structjit::kernels
