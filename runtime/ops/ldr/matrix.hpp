#pragma once

#include "runtime/ops/ldr/krylov.hpp"

// Products with the sum over i of Kr(A, g[i]) Kr(B, h[i])^T. Rows are [batch, 1, 1, n].
namespace structjit::ops::ldr {

struct Matrix {
  Array g;
  Array h;
  Operator a;
  Operator b;
};

/// Where to write them. Those that are absent are not computed.
struct MatrixGradients {
  MaybeArray x{};
  MaybeArray g{};
  MaybeArray h{};
  BandArrays a{};
  BandArrays b{};
};

struct MatrixCall {
  Matrix matrix;
  Array x;
  /// y and the bias, or in a backward pass their gradients.
  Array y;
  MaybeArray bias{};
  bool reversed = false;
  MatrixGradients gradients{};
};

}  // namespace structjit::ops::ldr
