#include "runtime/ops/learned/fourier.hpp"

#include <numbers>
#include <utility>

namespace structjit::ops::learned {

std::vector<std::int64_t> bit_reversed_order(std::int64_t size) {
  std::vector<std::int64_t> order(size);
  for (std::int64_t k = 1; k < size; ++k) order[k] = order[k / 2] / 2 + k % 2 * (size / 2);
  return order;
}

HostFourier::HostFourier(std::int64_t size, bool inverse)
    : roots_(size),
      order_(bit_reversed_order(size)),
      scale_(inverse ? 1 / static_cast<double>(size) : 1) {
  const double angle = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(size);
  for (std::int64_t k = 0; k < size; ++k)
    roots_[k] = std::polar(1.0, angle * static_cast<double>(k));
}

void HostFourier::transform(std::span<Exact> values) const {
  for (std::int64_t k = 0; k < size(); ++k) {
    if (k < order_[k]) std::swap(values[k], values[order_[k]]);
  }
  for (std::int64_t stride = 1; stride < size(); stride *= 2) {
    const std::int64_t spacing = size() / (2 * stride);
    for (std::int64_t group = 0; group < size(); group += 2 * stride) {
      for (std::int64_t k = 0; k < stride; ++k) {
        const Exact turned = roots_[k * spacing] * values[group + k + stride];
        values[group + k + stride] = values[group + k] - turned;
        values[group + k] += turned;
      }
    }
  }
  for (Exact& value : values) value *= scale_;
}

std::vector<c64> HostFourier::twiddle() const {
  const float one = scale_ < 1 ? 0.5F : 1;
  std::vector<c64> entries;
  for (std::int64_t stride = 1; stride < size(); stride *= 2) {
    for (std::int64_t pair = 0; pair < size() / 2; ++pair) {
      const c64 turn = one * c64(root(pair % stride * (size() / (2 * stride))));
      entries.insert(entries.end(), {one, turn, one, -turn});
    }
  }
  return entries;
}

}  // namespace structjit::ops::learned
