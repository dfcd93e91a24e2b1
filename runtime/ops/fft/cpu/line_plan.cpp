#include "runtime/ops/fft/cpu/line_plan.hpp"

#include <numbers>

#include "core/locks.hpp"

namespace structjit::ops::fft {

LinePlan::LinePlan(DType data, std::int64_t points, const Config& config, std::vector<Ramp> ramps)
    : real_(accumulator_of(data)),
      points_(points),
      lanes_(std::min(config["lanes"], 1 << (kernels::log2_of(points) / 2))),
      ramps_(std::move(ramps)) {
  source_.type("Real", real_)
      .number("kPoints", points)
      .number("kLanes", lanes_)
      .number("kRadixBits", config["radix"]);
}

const void* LinePlan::tables() const {
  if (const void* made = tables_.load(std::memory_order_acquire)) return made;
  const GatedLock lock(mutex_);
  if (tables_.load() == nullptr) tables_.store(make_tables());
  return tables_.load();
}

const void* LinePlan::make_tables() const {
  void* first = storage_.emplace((2 + std::ssize(ramps_)) * array_bytes()).data();
  const std::int64_t part = kernels::part_size(points_);
  const auto set = [&](std::int64_t table, std::int64_t k, double numerator) {
    const Exact root =
        std::polar(1.0, 2 * std::numbers::pi * numerator / static_cast<double>(points_));
    write_element(real_, first, 2 * table * part + k, root.real());
    write_element(real_, first, (2 * table + 1) * part + k, root.imag());
  };
  for (std::int64_t row = 0; row < points_ / lanes_; ++row) {
    set(0, row, static_cast<double>(-row * lanes_));
    for (std::int64_t lane = 0; lane < lanes_; ++lane)
      set(1, row * lanes_ + lane, static_cast<double>(-row * lane));
  }
  std::int64_t table = 2;
  for (const Ramp& ramp : ramps_) {
    for (std::int64_t k = 0; k < points_; ++k)
      set(table, k, (static_cast<double>(k) + ramp.offset) * ramp.turns);
    ++table;
  }
  return first;
}

}  // namespace structjit::ops::fft
