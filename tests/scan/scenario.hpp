#pragma once

#include <optional>
#include <random>

#include "tests/support/test_tensor.hpp"

namespace structjit::testing {

/// One forward call and its backward call.
struct Scenario {
  DType dtype = DType::f32;
  Dims shape;
  int axis = -1;
  std::optional<Dims> c_shape{};
  bool wide = false;  ///< The coefficients and the states are float.
  bool reverse = false;
  bool log = false;
  bool states = false;  ///< With an initial state, a final state and their gradients.
  std::optional<Dims> state_shape{};
  std::vector<std::int32_t> offsets{};
  bool in_place = false;
  bool grad_c = true;
  Placement placement = Placement::dense;
  std::optional<Placement> c_placement{};

  /// Element `i` of x and of c. By default they are random, and c is a little inside the unit
  /// circle.
  std::function<Exact(std::int64_t)> x_at{};
  std::function<Exact(std::int64_t)> c_at{};
  /// The result may be twice as far from float64 as a plain loop in float is.
  bool ill_conditioned = false;
  bool backward = true;
};

/// Runs the scenario under every candidate, and compares all that it writes with float64.
void check_scenario(const Stream& stream, const Scenario& scenario);

}  // namespace structjit::testing
