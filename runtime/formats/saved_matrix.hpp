#pragma once

#include <string>
#include <string_view>

#include "runtime/formats/tiles.hpp"

// structjit's own file for a block-sparse matrix. docs/block-sparse.md describes it.
namespace structjit::ops::block_sparse {

std::string encode_matrix(const Tiles& tiles);

/// Throws an Error that says what is wrong with the file.
Tiles decode_matrix(std::string_view file);

/// Puts the first line, with its checksum, before the rest of a file.
std::string with_first_line(std::string_view rest);

}  // namespace structjit::ops::block_sparse
