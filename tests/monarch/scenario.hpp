#pragma once

#include "tests/support/test_tensor.hpp"

namespace structjit::testing::monarch {

struct Scenario {
  DType dtype;
  std::int64_t rows;
  Dims first;
  Dims second{};  ///< None for a block-diagonal matrix.
  Placement placement = Placement::dense;
};

/// A factor as a list of its entries, which is all that the references need.
struct Factor {
  struct Entry {
    std::int64_t output;
    std::int64_t input;
  };

  std::int64_t outputs;
  std::int64_t inputs;
  std::vector<Entry> entries{};  ///< In the order of the weights.

  Factor(const Dims& shape, bool interleaved);

  [[nodiscard]] Values times(const Values& weights, const Values& x) const;
  [[nodiscard]] Values adjoint_times(const Values& weights, const Values& gradient) const;
  [[nodiscard]] Values weight_gradient(const Values& gradient, const Values& x) const;
};

/// Both passes under every candidate, with and without a bias and with each choice of gradients.
void check(const Stream& stream, const Scenario& scenario);

/// Both passes once, under whatever Config the stream takes.
void check_once(const Stream& stream, const Scenario& scenario);

}  // namespace structjit::testing::monarch
