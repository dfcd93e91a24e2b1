#pragma once

#include "block_sparse/arguments.hpp"

namespace structjit::kernels {

/// A dense operand in float, cut into strips of columns whose rows are contiguous.
struct Panels {
  float* data;
  i64 row_stride;
  i64 panel_stride;
};

/// Fills `rows` rows of `columns / width` panels. What lies outside `from` becomes zero.
struct PackArguments {
  static constexpr int kBlockRows = 16;
  static constexpr int kBlockColumns = 1024;

  Matrix from;
  Panels to;
  i64 rows;
  i64 columns;
  i64 width;
};

/// A block takes `runs_in_block` block rows of one panel. The first panel is at `first_column`.
struct PanelSpmmArguments {
  SpmmArguments product;
  Panels b;
  i64 first_column;
  i64 runs_in_block;
  i64 blocks_in_panel;
};

/// A block takes one group. Each panel is the transpose of one block row of its operand. At a tile
/// size of 1 there is one panel, which is not transposed.
struct PanelSampledArguments {
  SampledArguments product;
  Panels left;
  Panels right;
};

}  // namespace structjit::kernels
