#pragma once

#include <string>
#include <string_view>

#include "runtime/formats/tiles.hpp"

// The Matrix Market exchange format (Boisvert, Pozo and Remington, NISTIR 5935).
namespace structjit::ops::block_sparse {

/// Takes real, integer and pattern matrices of any symmetry. Throws an Error that names the line.
Entries parse_matrix_market(std::string_view text);

/// General coordinates, with enough digits for a float.
std::string to_matrix_market(const Entries& entries);

}  // namespace structjit::ops::block_sparse
