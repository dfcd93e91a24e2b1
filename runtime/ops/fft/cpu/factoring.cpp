#include "runtime/ops/fft/cpu/factoring.hpp"

#include <limits>

#include "core/arithmetic.hpp"
#include "runtime/ops/fft/remembered.hpp"

// A cost is roughly in cycles.
namespace structjit::ops::fft {
namespace {

double cost_of_strip(int length) {
  constexpr double kCallCost = 40;
  double for_each_vector = 4;
  for (int left = length; left > 1;) {
    const int radix = kernels::next_radix(left);
    if (radix > kernels::kLargestRadix) return std::numeric_limits<double>::infinity();
    for_each_vector += radix <= 8 ? 3 + radix / 2.0 : 6 + radix;
    left /= radix;
  }
  return kCallCost + length * for_each_vector;
}

double cost_of(kernels::MatrixShape shape, int lanes) {
  constexpr double kCostToTranspose = 10;
  const auto column_strips = static_cast<double>(ceil_div(shape.columns, lanes));
  const auto row_strips = static_cast<double>(ceil_div(shape.rows, lanes));
  return column_strips * cost_of_strip(shape.rows) + row_strips * cost_of_strip(shape.columns) +
         column_strips * row_strips * lanes * kCostToTranspose;
}

double cost_of_chirp(std::int64_t points, int lanes) {
  return static_cast<double>(points) / lanes * (10 + 5 * kernels::log2_of(points));
}

std::optional<kernels::MatrixShape> find_best_matrix(int points, std::int64_t chirp_points,
                                                     int lanes) {
  std::optional<kernels::MatrixShape> best;
  // A chirp would save a few cycles of a short signal, and spoil the zeros of a constant's
  // spectrum.
  constexpr int kAlwaysDirect = 32;
  double least = points > 1 && points <= kAlwaysDirect ? std::numeric_limits<double>::infinity()
                                                       : cost_of_chirp(chirp_points, lanes);
  for (int rows = 1; rows * rows <= points; ++rows) {
    if (points % rows != 0) continue;
    const kernels::MatrixShape shape{rows, points / rows};
    if (const double cost = cost_of(shape, lanes); cost < least) {
      least = cost;
      best = shape;
    }
  }
  return best;
}

}  // namespace

std::optional<kernels::MatrixShape> best_matrix(int points, std::int64_t chirp_points, int lanes) {
  return remembered<find_best_matrix>(points, chirp_points, lanes);
}

bool abreast_beats_chirp(int points, int lanes, std::int64_t chirp_points, int chirp_lanes) {
  return cost_of_strip(points) / lanes < cost_of_chirp(chirp_points, chirp_lanes);
}

}  // namespace structjit::ops::fft
