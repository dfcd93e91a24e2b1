#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

/// A block makes one tile of the result, from panels of both factors. A patch of it is a few
/// vectors, which stay in registers for the depth of a panel.
template <class Config>
class Matmul {
  using Real = typename Config::Value;
  static constexpr int kSide = MatmulArguments::kTileSide;
  static constexpr int kDepth = Team::kPanelDepth;
  static constexpr int kPatchRows = 4;
  static constexpr int kLanes = Team::kVectorBytes / sizeof(Real);
  static constexpr int kPatchesAcross = kSide / kLanes;
  static constexpr int kPatches = kSide / kPatchRows * kPatchesAcross;

  /// The padding spreads a column over the banks of shared memory.
  using Panel = Real[kDepth][kSide + 16 / sizeof(Real)];
  using Patch = Vector<Real, kLanes>[kPatchRows];

 public:
  using Arguments = MatmulArguments;
  struct alignas(16) Memory {
    Panel a;
    Panel b;
  };

  static void run(const Arguments& step, i64 block, Memory& memory) {
    const i64 left = block % step.tiles_across() * kSide;
    block /= step.tiles_across();
    const i64 top = block % step.tiles_down() * kSide;
    const i64 product = block / step.tiles_down();
    const i64 rows = smallest<i64>(step.rows - top, kSide);
    const i64 patches = (rows + kPatchRows - 1) / kPatchRows * kPatchesAcross;
    const i64 live_columns = (step.live_columns ? *step.live_columns : step.columns) - left;
    const i64 depth = live_columns <= 0 ? 0 : step.live_depth ? *step.live_depth : step.depth;

    Patch sums[kPatches / Team::kSize] = {};
    for (i64 k = 0; k < depth; k += kDepth) {
      Team::synchronize();
      load(memory.a, at(step.a, top, product, k), step.a.strides[3], step.a.strides[0], depth - k,
           rows);
      load(memory.b, at(step.b, k, product, left), step.b.strides[0], step.b.strides[3], depth - k,
           live_columns);
      Team::synchronize();
      Team::each<kPatches>(patches, [&](int slot, int patch) { add(sums[slot], memory, patch); });
    }

    Team::each<kPatches>(patches, [&](int slot, int patch) {
#pragma unroll
      for (int row = 0; row < kPatchRows; ++row) {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          const int i = patch / kPatchesAcross * kPatchRows + row;
          const int j = patch % kPatchesAcross * kLanes + lane;
          if (i >= rows || left + j >= step.columns) continue;
          *at(step.out, top + i, product, left + j) = j < live_columns ? sums[slot][row][lane] : 0;
        }
      }
    });
  }

 private:
  static Real* at(const Strided& matrices, i64 row, i64 product, i64 column) {
    return static_cast<Real*>(matrices.data) + row * matrices.strides[0] +
           product * matrices.strides[1] + column * matrices.strides[3];
  }

  /// Fills the panel with zeros past `depth` and `width`.
  static void load(Panel& panel, const Real* first, i64 depth_stride, i64 stride, i64 depth,
                   i64 width) {
    const auto copy = [&](int k, int x) {
      panel[k][x] = k < depth && x < width ? first[k * depth_stride + x * stride] : 0;
    };
    const bool is_full = depth >= kDepth && width >= kSide;
    if (is_full && stride == 1) {
      Team::each_in_grid<kDepth, kSide>(
          [&](int k, int x) { panel[k][x] = first[k * depth_stride + x]; });
    } else if (is_full && depth_stride == 1) {
      Team::each_in_grid<kSide, kDepth>([&](int x, int k) { panel[k][x] = first[k + x * stride]; });
    } else if (depth_stride == 1) {
      Team::each_in_grid<kSide, kDepth>([&](int x, int k) { copy(k, x); });
    } else {
      Team::each_in_grid<kDepth, kSide>(copy);
    }
  }

  /// A panel's terms are summed apart, which keeps the error of a long sum small.
  static void add(Patch& sums, const Memory& memory, int patch) {
    const int top = patch / kPatchesAcross * kPatchRows;
    const int left = patch % kPatchesAcross * kLanes;
    Patch part = {};
#pragma unroll 8
    for (int k = 0; k < kDepth; ++k) {
      Vector<Real, kLanes> b;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) b[lane] = memory.b[k][left + lane];
#pragma unroll
      for (int row = 0; row < kPatchRows; ++row)
        part[row] = multiply_add(Vector<Real, kLanes>(memory.a[k][top + row]), b, part[row]);
    }
#pragma unroll
    for (int row = 0; row < kPatchRows; ++row) sums[row] = sums[row] + part[row];
  }
};

}  // namespace structjit::kernels::ldr
