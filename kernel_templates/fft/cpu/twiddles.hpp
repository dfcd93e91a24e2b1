#pragma once

#include "fft/cpu/matrix_shape.hpp"
#include "fft/cpu/twiddled_callbacks.hpp"

namespace structjit::kernels {

/// Fills the two tables of the PairedCallbacks or the TwiddledCallbacks around a transform of
/// complex_points.
template <TransformKind kKind, class Real>
void make_twiddles(const TransformArguments& call, Split<Real> first, Split<Real> second) {
  const i64 n = call.n;
  if (takes_pairs(kKind, call.n)) {
    constexpr bool kIsType4 = kKind == TransformKind::dct4 || kKind == TransformKind::dst4;
    for (int k = 0; k < n / 2; ++k) {
      first.set(k, root_of_unity<Real>(kIsType4 ? 4 * k + 1 : 8 * k, 8 * n));
      second.set(k, root_of_unity<Real>(kIsType4 ? 2 * k : k, 4 * n));
    }
    return;
  }
  // With shifts a and b, a cosine's angle is (2t + a)(2k + b) / 8n turns. A transform of 2n points
  // supplies the term in tk, and these the others.
  using Callbacks = TwiddledCallbacks<Real, 1, kKind>;
  constexpr int kA = Callbacks::kInputShift;
  constexpr int kB = Callbacks::kOutputShift;
  const Callbacks callbacks(call, first, second);
  for (int t = 0; t < n; ++t) {
    callbacks.set_twiddles(t, root_of_unity<Real>(2 * t * kB, 8 * n),
                           root_of_unity<Real>(kA * (2 * t + kB), 8 * n));
  }
}

}  // namespace structjit::kernels
