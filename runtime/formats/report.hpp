#pragma once

#include <structjit/sparse_formats.hpp>

#include "runtime/formats/tiles.hpp"

namespace structjit::ops::block_sparse {

SparseReport report_on(const SparsePattern& pattern, const Tiles& tiles, DeviceKind device);

}  // namespace structjit::ops::block_sparse
