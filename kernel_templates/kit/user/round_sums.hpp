#pragma once

#include "kit/numbers.hpp"
#include "kit/user/arguments.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels {

/// The last kernel of a captured tensor's gradient. A block takes `kThreads` elements.
template <class Config>
struct RoundSums {
  using Arguments = RoundSumsArguments;
  static constexpr int kThreads = Arguments::kThreads;

#ifdef __CUDACC__
  static void run(const Arguments& arguments) {
    const i64 position = i64{blockIdx.x} * kThreads + threadIdx.x;
    if (position < arguments.count) write(arguments, position);
  }
#else
  static void run(const Arguments& arguments, i64 block) {
    const i64 end = smallest((block + 1) * kThreads, arguments.count);
    for (i64 position = block * kThreads; position < end; ++position) write(arguments, position);
  }
#endif

 private:
  static double total(double sum) { return sum; }

  template <class Real>
  static double total(const ExactSum<Real>& sum) {
    using Sum = ExactSum<Real>;
    if (sum.infinities != 0) {
      return (sum.infinities & Sum::kPlusInfinity ? infinity() : 0) -
             (sum.infinities & Sum::kMinusInfinity ? infinity() : 0);
    }
    // From the top, so that limbs that cancel do so first, and until the rest cannot matter.
    double value = 0;
    int limb = Sum::kLimbs;
    while (limb > 0 && value * value < 0x1p256)
      value = value * 0x1p32 + static_cast<double>(static_cast<i64>(sum.limbs[--limb]));
    // The power of two alone may be outside a double's range.
    const int power = 32 * limb + Sum::kLowestPower;
    const auto two_to = [](int n) { return bit_cast<double>(static_cast<u64>(n + 1023) << 52); };
    return value * two_to(power / 2) * two_to(power - power / 2);
  }

  static void write(const Arguments& arguments, i64 position) {
    const CapturedTensor& gradient = arguments.gradient;
    const double value = total(static_cast<SumOf<Config::kSummation>*>(gradient.sums)[position]);
    auto* address = const_cast<char*>(gradient.data);
    for (int axis = arguments.rank - 1; axis > 0; --axis) {
      address += position % gradient.extents[axis] * gradient.strides[axis];
      position /= gradient.extents[axis];
    }
    address += position * gradient.strides[0];
    using Type = Arguments::Type;
    switch (arguments.type) {
      case Type::f32: write_element<float>(address, 0, false, value); break;
      case Type::f64: write_element<double>(address, 0, false, value); break;
      case Type::f16: write_element<Half>(address, 0, false, value); break;
      case Type::bf16: write_element<BFloat>(address, 0, false, value); break;
    }
  }
};

}  // namespace structjit::kernels
