#pragma once

#include "runtime/formats/tiles.hpp"

// Conversions from a dense matrix of any real type and strides, in host memory.
namespace structjit::ops::block_sparse {

Entries nonzeros_of(const TensorView<const void>& dense);

/// Keeps the tiles that `options` asks for, unchanged. Its tile size is not the automatic one.
Tiles prune(const TensorView<const void>& dense, const PruningOptions& options, DType dtype);

}  // namespace structjit::ops::block_sparse
