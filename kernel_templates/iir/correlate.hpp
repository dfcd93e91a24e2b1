#pragma once

#include "iir/arguments.hpp"
#include "kit/numbers.hpp"

#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels::iir {

/// The gradients of one section, from its adjoint w[t] = grad_y[t] - sum of a[i] w[t + i]:
///
///   grad_x[t] = sum of b[i] w[t + i]    grad_b[i] = sum of x[t] w[t + i]
///                                       grad_a[i] = -sum of y[t] w[t + i]
///
/// A warp, or a CPU's block, takes one chunk of a sequence. The sums are in double.
template <class Config>
class Correlate {
  using Data = typename Config::Data;
  static constexpr int kTaps = Config::kOrder + 1;

 public:
  using Arguments = CorrelateArguments;

#ifdef __CUDACC__
  static constexpr int kThreads = kBlockThreads;

  static void run(const Arguments& arguments) {
    const i64 warp = (i64{blockIdx.x} * kThreads + threadIdx.x) / kWarpThreads;
    if (warp >= arguments.pass.sequences * arguments.chunks) return;
    take<kWarpThreads>(arguments, warp, lane_index(), [](double sum) {
#pragma unroll
      for (int mask = 1; mask < kWarpThreads; mask *= 2) sum += shuffle_xor(sum, mask);
      return sum;
    });
  }
#else
  static void run(const Arguments& arguments, i64 block) {
    take<1>(arguments, block, 0, [](double sum) { return sum; });
  }
#endif

 private:
  template <int kSharers, class Total>
  static void take(const Arguments& arguments, i64 unit, int sharer, const Total& total) {
    const iir::Arguments& pass = arguments.pass;
    const Sequence sequence(pass, unit / arguments.chunks);
    const Data* w = sequence.start<Data>(pass.input);
    const Data* x = sequence.start<Data>(arguments.x);
    const Data* y = sequence.start<Data>(arguments.y);
    Data* grad_x = sequence.start<Data>(pass.output);
    const auto element = [&](const Operand& operand, i64 count, i64 i) -> Data {
      return operand.data != nullptr && i < count ? sequence.start<Data>(operand)[i * operand.step]
                                                  : 0;
    };
    const Data leading = element(pass.a, 1, 0);
    Data b[kTaps];
#pragma unroll
    for (int i = 0; i < kTaps; ++i) b[i] = element(pass.b, pass.b_count, i) / leading;

    double with_x[kTaps]{};
    double with_y[kTaps]{};
    const auto take_step = [&](i64 t, const auto& adjoint) {
      const double own_x = x[t * arguments.x.step];
      const double own_y = arguments.y.data == nullptr ? 0 : y[t * arguments.y.step];
      double sum = 0;
#pragma unroll
      for (int i = 0; i < kTaps; ++i) {
        const double later = adjoint(t + i);
        sum += b[i] * later;
        with_x[i] += own_x * later;
        with_y[i] += own_y * later;
      }
      grad_x[t * pass.output.step] = static_cast<Data>(sum);
    };
    i64 t = unit % arguments.chunks * kCorrelatedSteps;
    const i64 end = smallest(t + kCorrelatedSteps, pass.length);
    const i64 inner_end = smallest(end, pass.length - Config::kOrder);
    for (t += sharer; t < inner_end; t += kSharers) take_step(t, [&](i64 at) { return w[at]; });
    for (; t < end; t += kSharers) {
      take_step(t, [&](i64 at) {
        return at < pass.length ? w[at] : element(pass.initial, kTaps, at - pass.length);
      });
    }

    // Every coefficient was divided by a[0], which gives that its gradient.
    Data* partials = static_cast<Data*>(arguments.partials) + unit * 2 * kTaps;
    double of_leading = 0;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      const double of_b = total(with_x[i]) / leading;
      const double of_a = -total(with_y[i]) / leading;
      of_leading -= of_b * b[i] + (i > 0 ? of_a * element(pass.a, pass.a_count, i) / leading : 0);
      if (sharer == 0) {
        partials[i] = static_cast<Data>(of_b);
        partials[kTaps + i] = static_cast<Data>(of_a);
      }
    }
    if (sharer == 0) partials[kTaps] = static_cast<Data>(of_leading);
  }
};

}  // namespace structjit::kernels::iir
