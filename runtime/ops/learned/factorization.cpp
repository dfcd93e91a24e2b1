// The hierarchical SVD of Le, Zheng, Riccietti and Gribonval, taking off one step at a time.
//
// A butterfly is its last step times two butterflies of half the size. So two rows that the step
// pairs are, within either half of the columns, multiples of one row of that half's butterfly.

#include <array>
#include <cmath>

#include "runtime/ops/learned/fitting.hpp"

namespace structjit::ops::learned {
namespace {

/// The leading left singular vector of two rows. Their Gram matrix is 2 x 2, so it has a formula.
std::array<Exact, 2> leading_direction(std::span<const Exact> upper, std::span<const Exact> lower) {
  double excess = 0;
  Exact overlap = 0;
  for (std::size_t k = 0; k < upper.size(); ++k) {
    excess += (std::norm(upper[k]) - std::norm(lower[k])) / 2;
    overlap += upper[k] * std::conj(lower[k]);
  }
  // Of the eigenvector's two forms, this is the one in which nothing cancels.
  const double larger = std::abs(excess) + std::hypot(excess, std::abs(overlap));
  const double length = std::hypot(larger, std::abs(overlap));
  if (length == 0) return {1, 0};
  if (excess >= 0) return {larger / length, std::conj(overlap) / length};
  return {overlap / length, larger / length};
}

}  // namespace

std::vector<c64> factorize(const MatrixGoal& goal, bool bit_reversal) {
  const std::int64_t size = goal.size();
  const std::vector<std::int64_t> order = input_order(size, bit_reversal);
  std::vector<Exact> rest(size * size);
  for (std::int64_t row = 0; row < size; ++row) {
    for (std::int64_t k = 0; k < size; ++k) rest[row * size + k] = goal.normalized(row, order[k]);
  }

  // What is left lies in blocks along the diagonal, which halve at each step.
  const std::int64_t steps = LearnedButterfly{size}.shape()[2];
  std::vector<c64> twiddle(steps * 2 * size);
  for (std::int64_t step = steps - 1; step >= 0; --step) {
    const std::int64_t stride = std::int64_t{1} << step;
    for (std::int64_t pair = 0; pair < size / 2; ++pair) {
      const std::int64_t block = pair / stride * 2 * stride;
      const std::int64_t row = block + pair % stride;
      c64* matrix = &twiddle[(step * size / 2 + pair) * 4];
      for (const int half : {0, 1}) {
        const auto upper = std::span(rest).subspan(row * size + block + half * stride, stride);
        const auto lower = std::span(upper.data() + stride * size, stride);
        const auto [above, below] =
            step > 0 ? leading_direction(upper, lower) : std::array{upper[0], lower[0]};
        matrix[half] = c64(above);
        matrix[2 + half] = c64(below);
        const std::span<Exact> kept = half == 0 ? upper : lower;
        for (std::int64_t k = 0; k < stride; ++k)
          kept[k] = std::conj(above) * upper[k] + std::conj(below) * lower[k];
      }
    }
  }
  return twiddle;
}

}  // namespace structjit::ops::learned
