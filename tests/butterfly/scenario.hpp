#pragma once

#include <optional>

#include "tests/support/test_tensor.hpp"

namespace structjit::testing {

/// One butterfly product and its backward pass, on random data.
struct ButterflyScenario {
  DType dtype = DType::f32;
  int bits = 0;
  std::int64_t rows = 1;
  std::int64_t stacks = 1;
  std::int64_t blocks = 1;
  bool increasing = true;
  bool base4 = false;
  std::optional<std::int64_t> input_size{};
  std::optional<std::int64_t> output_size{};
  bool shared_input = false;
  std::optional<Dims> bias_shape{};
  bool wide = false;  ///< The twiddles and the bias are float.
  bool singular = false;
  bool in_place = false;
  bool grad_x = true;
  bool grad_twiddle = true;
  Placement placement = Placement::dense;
  Placement twiddle_placement = Placement::dense;
};

/// Runs the scenario under every candidate, and compares all that it writes with float64.
void check_butterfly(const Stream& stream, const ButterflyScenario& scenario);

}  // namespace structjit::testing
