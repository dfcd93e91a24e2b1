#include <algorithm>
#include <cmath>
#include <limits>

#include <structjit/buffer.hpp>
#include <structjit/butterfly.hpp>

#include "runtime/ops/learned/fitting.hpp"

namespace structjit::ops::learned {
namespace {

constexpr std::int64_t kColumnsAtOnce = 16;
/// It is odd, so its multiples reach every position, and soon scatter over them.
constexpr std::int64_t kPositionStep = 0x9e3779b1;

/// Squared moduli.
struct Extent {
  double largest = 0;
  double sum = 0;

  void add(Exact value) {
    const double square = std::norm(value);
    largest = std::max(largest, square);
    sum += square;
  }
};

double relative(double error, double entries) {
  return error == 0 ? 0 : std::sqrt(error / entries);
}

}  // namespace

Residual measure_residual(const Stream& stream, const Goal& goal,
                          const LearnedButterfly& butterfly) {
  const std::int64_t size = goal.size();
  const std::int64_t batch = std::min(size, kColumnsAtOnce);
  const std::vector<std::int64_t> order = input_order(size, butterfly.bit_reversal);
  const auto position = [&](std::int64_t number) { return number * kPositionStep % size; };
  const Buffer<c64> twiddle(stream, butterfly.shape(), butterfly.twiddle);
  Buffer<c64> rows(stream.device(), {batch, 1, size});

  Extent errors;
  Extent entries;
  std::vector<Exact> expected(size);
  for (std::int64_t first = 0; first < goal.columns_to_check(); first += batch) {
    std::vector<c64> values(rows.size());
    for (std::int64_t row = 0; row < batch; ++row) values[row * size + position(first + row)] = 1;
    rows.upload(stream, values);
    butterfly_multiply(stream, twiddle.view(), rows.view(), rows.view());
    values = rows.download(stream);
    for (std::int64_t row = 0; row < batch; ++row) {
      goal.read_column(order[position(first + row)], expected);
      for (std::int64_t k = 0; k < size; ++k) {
        errors.add(Exact(values[row * size + k]) - expected[k]);
        entries.add(expected[k]);
      }
    }
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (!std::isfinite(errors.sum)) return {kInfinity, kInfinity};
  return {relative(errors.largest, entries.largest), relative(errors.sum, entries.sum)};
}

}  // namespace structjit::ops::learned
