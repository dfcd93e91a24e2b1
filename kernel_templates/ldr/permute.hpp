#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

/// The host cannot check an order on a GPU. An index out of range gives NaN, and a transposed step
/// leaves alone what no index names.
template <class Config>
struct Permute {
  using Arguments = PermuteArguments;
  struct Memory {};

  static void run(const Arguments& step, i64 block, Memory& /*memory*/) {
    using Real = typename Config::Value;
    const auto* order = static_cast<const int*>(step.order.data);
    const auto* weights = static_cast<const Real*>(step.weights.data);
    const i64 first = block * Arguments::kBlockElements;
    Team::each<Arguments::kBlockElements>(step.rows * step.size - first, [&](int, int item) {
      const i64 here = first + item;
      const i64 i = here & (step.size - 1);
      const i64 index = order[i * step.order.strides[3]];
      const bool in_range = index >= 0 && index < step.size;
      const i64 there = here - i + index;
      const Real weight = weights ? weights[i * step.weights.strides[3]] : 1;
      const auto* in = static_cast<const Real*>(step.in);
      auto* out = static_cast<Real*>(step.out);
      if (!step.transposed) {
        out[here] = in_range ? weight * in[there] : bit_cast<float>(~0U);
      } else if (in_range) {
        out[there] = weight * in[here];
      }
    });
  }
};

}  // namespace structjit::kernels::ldr
