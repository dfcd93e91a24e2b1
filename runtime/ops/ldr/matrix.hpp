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

/// Returns scratch memory.
Array multiply(const Workspace& space, const Matrix& matrix, const Array& x);

void multiply_backward(const Workspace& space, const MatrixGradients& out, const Matrix& matrix,
                       const Array& x, const Array& grad_y);

}  // namespace structjit::ops::ldr
