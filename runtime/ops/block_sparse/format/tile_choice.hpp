#pragma once

#include "runtime/ops/block_sparse/format/entries.hpp"

namespace structjit::block_sparse {

/// The tile size at which products with these entries are expected to be fastest.
int choose_tile(const Entries& entries, DType dtype, DeviceKind device);

}  // namespace structjit::block_sparse
