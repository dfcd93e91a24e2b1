#pragma once

#include "runtime/formats/entries.hpp"

namespace structjit::ops::block_sparse {

/// The tile size at which products with these entries are expected to be fastest.
int choose_tile(const Entries& entries, DType dtype, DeviceKind device);

}  // namespace structjit::ops::block_sparse
