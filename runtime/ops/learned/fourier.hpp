#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/dtype.hpp"

namespace structjit::ops::learned {

/// The numbers below `size`, a power of two, each with its bits reversed.
std::vector<std::int64_t> bit_reversed_order(std::int64_t size);

/// The DFT of a power of two, in float64 on the host: what butterflies are held against.
class HostFourier {
 public:
  /// The inverse divides by `size`.
  HostFourier(std::int64_t size, bool inverse);

  [[nodiscard]] std::int64_t size() const { return std::ssize(roots_); }
  [[nodiscard]] double scale() const { return scale_; }

  /// The matrix has scale() * root(row * column). Any integer is taken.
  [[nodiscard]] Exact root(std::int64_t power) const { return roots_[power & (size() - 1)]; }

  void transform(std::span<Exact> values) const;

  /// Of the butterfly that computes it after a bit reversal.
  [[nodiscard]] std::vector<c64> twiddle() const;

 private:
  std::vector<Exact> roots_;
  std::vector<std::int64_t> order_;
  double scale_;
};

}  // namespace structjit::ops::learned
