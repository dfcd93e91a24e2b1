#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {

/// A tensor of queries or of keys, and what it holds or should.
struct Operand {
  /// Stands for an element that must still be poisoned.
  static constexpr double kUntouched = 1e300;

  TestTensor tensor;
  std::vector<double> values = std::vector<double>(tensor.size());

  void write() {
    const Values stored = tensor.write({values.begin(), values.end()});
    std::ranges::transform(stored, values.begin(), [](Exact value) { return value.real(); });
  }

  void draw(std::mt19937_64& random, double low, double high) {
    for (double& value : values) value = std::uniform_real_distribution(low, high)(random);
    write();
  }

  /// Leaves the tensor poisoned.
  void check(const char* name, double tolerance) {
    INFO(std::string(name));
    Values actual = tensor.read();
    Values expected(values.begin(), values.end());
    tensor.poison();
    double peak = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::isinf(values[i]) && actual[i] == expected[i]) actual[i] = expected[i] = 0;
      if (values[i] == kUntouched) {
        actual[i] = std::isnan(actual[i].real()) ? 0 : std::nan("");
        expected[i] = 0;
      }
      peak = std::max(peak, std::abs(expected[i]));
    }
    // With one key to a query, the scores' gradients cancel to nothing from terms of about 1.
    if (peak < 1e-12) {
      for (Values* side : {&actual, &expected}) {
        for (Exact& value : *side) value += 1;
      }
    }
    CHECK(error_of(actual, expected) <= tolerance);
  }
};

}  // namespace structjit::testing
