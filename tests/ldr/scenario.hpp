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

// The public calls, for types that are known only at run time.

inline void multiply(const Stream& stream, bool transposed, const Displacement<void>& a,
                     const TensorView<const void>& v, const TensorView<const void>& x,
                     const TensorView<void>& y) {
  detail::krylov<void>(stream, transposed ? "krylov_transpose_multiply" : "krylov_multiply",
                       {{"v", v}, {transposed ? "u" : "w", x}, {"y", y}}, a);
}

inline void multiply_backward(const Stream& stream, bool transposed,
                              const TensorView<const void>& grad_y, const Displacement<void>& a,
                              const TensorView<const void>& v, const TensorView<const void>& x,
                              const KrylovGradients<void>& gradients) {
  detail::krylov<void>(
      stream, transposed ? "krylov_transpose_multiply_backward" : "krylov_multiply_backward",
      {{"v", v},
       {transposed ? "u" : "w", x},
       {"grad_y", grad_y},
       {"grad_v", gradients.v},
       {transposed ? "grad_u" : "grad_w", gradients.input}},
      a, gradients.a);
}

inline void multiply_backward(const Stream& stream, const TensorView<const void>& grad_y,
                              const LdrMatrix<void>& matrix, const TensorView<const void>& x,
                              const LdrGradients<void>& gradients) {
  using namespace detail;
  ldr(stream, "ldr_multiply_backward", matrix,
      {{"x", x},
       {"grad_y", grad_y},
       {"grad_x", gradients.x},
       {"grad_g", gradients.g},
       {"grad_h", gradients.h},
       {"grad_bias", gradients.bias},
       Arg::group(args_of(kGradA, gradients.a)),
       Arg::group(args_of(kGradB, gradients.b))});
}

}  // namespace structjit::testing::krylov
