#pragma once

#include <structjit/sparse_formats.hpp>

#include "runtime/formats/tiles.hpp"

// Conversions from and to COO and BSR arrays. CSR is BSR with blocks of 1 by 1.
namespace structjit::ops::block_sparse {

Entries entries_of_coo(const Dims& shape, IndexSpan rows, IndexSpan columns, ValueSpan values);

Entries entries_of_bsr(const Dims& shape, const Dims& block_shape, IndexSpan row_pointers,
                       IndexSpan columns, ValueSpan values);

/// The values of both are bytes, of the tiles' type.
Coo<std::byte> to_coo(const Tiles& tiles);
Bsr<std::byte> to_bsr(const Tiles& tiles, const Dims& block_shape);

}  // namespace structjit::ops::block_sparse
