#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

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
      const i64 there = here - i + (order[i * step.order.strides[3]] & (step.size - 1));
      const Real weight = weights ? weights[i * step.weights.strides[3]] : 1;
      static_cast<Real*>(step.out)[step.transposed ? there : here] =
          weight * static_cast<const Real*>(step.in)[step.transposed ? here : there];
    });
  }
};

}  // namespace structjit::kernels::ldr
