#pragma once

#include <cstdint>
#include <random>
#include <set>

#include <structjit/device.hpp>

#include "core/dtype.hpp"

// What the trials of all operations use.
namespace structjit {

/// Both parts are uniform in (-1, 1).
inline Exact draw_data(std::mt19937_64& random) {
  std::uniform_real_distribution<double> uniform(-1, 1);
  return {uniform(random), uniform(random)};
}

/// At most `count` numbers spread over [0, end), with the last and, if there is room, the first.
inline std::set<std::int64_t> spread(std::int64_t count, std::int64_t end) {
  std::set<std::int64_t> numbers;
  if (end > 0) numbers.insert(end - 1);
  for (std::int64_t i = 0; i + 1 < count && end > 0; ++i)
    numbers.insert(i * (end - 1) / (count - 1));
  return numbers;
}

/// A trial has about this many elements in a tensor at most. Larger problems behave like it.
inline std::int64_t max_trial_elements(Device device) {
  return std::int64_t{1} << (device.kind == DeviceKind::cpu ? 24 : 26);
}

}  // namespace structjit
