#include "runtime/ops/learned/goal.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/ops/learned/saved_butterfly.hpp"

namespace structjit::ops::learned {
namespace {

/// Fitting keeps a copy of the matrix, which then takes 1 GiB.
constexpr std::int64_t kLargestMatrix = 8192;

}  // namespace

FourierGoal::FourierGoal(std::int64_t size, bool inverse)
    : fourier_(checked_size("n", size), inverse), inverse_(inverse) {}

double FourierGoal::gain() const { return fourier_.scale() * std::sqrt(size()); }

std::int64_t FourierGoal::columns_to_check() const {
  constexpr std::int64_t kMostEntries = std::int64_t{1} << 24;
  return std::min(size(), kMostEntries / size());
}

void FourierGoal::read_column(std::int64_t column, std::span<Exact> entries) const {
  for (std::int64_t row = 0; row < size(); ++row)
    entries[row] = fourier_.scale() * fourier_.root(row * column);
}

Goal::Response FourierGoal::response(std::span<const Exact> phases) const {
  std::vector<Exact> exact(phases.begin(), phases.end());
  fourier_.transform(exact);
  std::vector<c64> spectrum(exact.size());
  std::ranges::transform(exact, spectrum.begin(), [&](Exact bin) { return c64(bin / gain()); });
  // Multiplying a signal by a wave rotates its spectrum.
  return [spectrum, inverse = inverse_](std::int64_t probe, std::span<c64> result) {
    const std::int64_t shift = inverse ? std::ssize(spectrum) - probe : probe;
    std::ranges::rotate_copy(spectrum, spectrum.begin() + shift, result.begin());
  };
}

MatrixGoal::MatrixGoal(const TensorView<const void>& matrix) : matrix_(matrix) {
  if (matrix.device().kind != DeviceKind::cpu)
    fail(ErrorCode::invalid_argument, "matrix is on ", matrix.device(), ", but must be on the CPU");
  Argument argument("matrix", &matrix);
  check_view(argument, matrix.device());
  if (matrix.rank() != 2 || matrix.shape()[0] != matrix.shape()[1])
    fail(ErrorCode::invalid_argument, "matrix has shape ", matrix.shape(), ", but needs [n, n]");
  checked_size("the size of matrix", size(), kLargestMatrix);

  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  double energy = 0;
  for (std::int64_t row = 0; row < size(); ++row) {
    for (std::int64_t column = 0; column < size(); ++column) {
      const double square = std::norm(entry(row, column));
      if (std::isnan(square) || square > kLargestFloat * kLargestFloat) {
        fail(ErrorCode::invalid_argument, "matrix has ", entry(row, column), " at ",
             Dims{row, column}, ", but its entries must be finite in float32");
      }
      energy += square;
    }
  }
  gain_ = std::sqrt(energy / static_cast<double>(size()));
}

Exact MatrixGoal::entry(std::int64_t row, std::int64_t column) const {
  const Dims& strides = matrix_.strides();
  return read_element(matrix_.dtype(), matrix_.data(), row * strides[0] + column * strides[1]);
}

Exact MatrixGoal::normalized(std::int64_t row, std::int64_t column) const {
  return gain_ > 0 ? entry(row, column) / gain_ : 0;
}

void MatrixGoal::read_column(std::int64_t column, std::span<Exact> entries) const {
  for (std::int64_t row = 0; row < size(); ++row) entries[row] = entry(row, column);
}

Goal::Response MatrixGoal::response(std::span<const Exact> phases) const {
  const std::int64_t n = size();
  const HostFourier fourier(n, /*inverse=*/false);
  std::vector<c64> products(n * n);
  std::vector<Exact> line(n);
  for (std::int64_t row = 0; row < n; ++row) {
    for (std::int64_t t = 0; t < n; ++t) line[t] = normalized(row, t) * phases[t];
    fourier.transform(line);
    for (std::int64_t probe = 0; probe < n; ++probe) products[probe * n + row] = c64(line[probe]);
  }
  return [n, all = std::move(products)](std::int64_t probe, std::span<c64> result) {
    std::copy_n(all.begin() + probe * n, n, result.begin());
  };
}

std::vector<std::int64_t> input_order(std::int64_t size, bool bit_reversal) {
  if (bit_reversal) return bit_reversed_order(size);
  std::vector<std::int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace structjit::ops::learned
