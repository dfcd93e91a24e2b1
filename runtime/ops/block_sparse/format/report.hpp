#pragma once

#include <structjit/sparse_formats.hpp>

#include "runtime/ops/block_sparse/format/tiles.hpp"

namespace structjit::block_sparse {

SparseReport report_on(const SparsePattern& pattern, const Tiles& tiles, DeviceKind device);

}  // namespace structjit::block_sparse
