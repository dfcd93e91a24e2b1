#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/dtype.hpp"

namespace structjit::ops::monarch {

/// The product of a column and a row, whose norms are equal.
struct RankOneTerm {
  std::vector<Exact> column;
  std::vector<Exact> row;
};

/// At most `count` terms of the SVD of a row-major matrix, the largest first. Those of a real
/// matrix are real.
std::vector<RankOneTerm> leading_terms(std::span<const Exact> matrix, std::int64_t rows,
                                       std::int64_t count);

}  // namespace structjit::ops::monarch
