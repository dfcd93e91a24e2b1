#pragma once

#include <optional>
#include <string_view>

#include <structjit/ldr.hpp>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing::krylov {

/// A random operator.
struct Kind {
  /// Which bands it has: `l` below the diagonal, `d` on it, `u` above it, and the corners `t` at
  /// the top and `b` at the bottom. With none it is a shift.
  std::string_view bands{};
  double corner = 0;  ///< The shift's.
  /// Every so many entries of its bands is zero.
  std::size_t zero_period = 0;
  double gain = 1;  ///< About the magnitude of its first band's entries.
};

struct Scenario {
  std::int64_t n;
  std::int64_t batch = 3;
  std::int64_t rank = 2;
  DType dtype = DType::f32;
  Placement placement = Placement::dense;
};

/// Each compares results and all gradients with float64, on random data.
void check_krylov(const Stream& stream, const Kind& kind, const Scenario& scenario);
void check_ldr(const Stream& stream, const Kind& a, const Kind& b, bool reversed,
               const Scenario& scenario);
void check_fastfood(const Stream& stream, const Scenario& scenario);

}  // namespace structjit::testing::krylov
