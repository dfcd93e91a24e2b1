#pragma once

#include "kit/user/math.hpp"

// What a user's function is compiled against. KernelSource::function makes of its text a struct
// with `template <class Real> static RESULT call(Context&, ARGUMENTS)`. Real is Base or Dual<Base>.
namespace structjit::kernels::user {

#ifndef __CUDACC__
inline u32 min_u32(u32 a, u32 b) { return smallest(a, b); }
inline const char* mad_wide(int index, int stride, const char* base) {
  return base + i64{index} * stride;
}
#endif

/// The captures of one evaluation, in which reals are Base. If `kSeeds`, the reads of tensors that
/// have a gradient are counted, and the derivative is taken by the element of read number `seeded`.
template <class Base, bool kSeeds = false, class Sum = void>
struct Context {
  const Captures& captures;
  int seeded = 0;
  int reads = 0;
  Sum* sum = nullptr;  ///< That element's.

  template <class Element, int kRank, bool kHasGradient>
  struct Tensor {
    Context& context;
    const CapturedTensor& own;

    int size(int axis) const { return own.extents[clamp_index(axis, largest(kRank, 1))]; }

    template <class... Indices>
    auto operator()(Indices... indices) const {
      static_assert(sizeof...(Indices) == kRank, "a captured tensor needs one index for each axis");
      static_assert((!kIsReal<Indices> && ...), "the indices of a captured tensor are integers");
      // The last axis is apart, since it is the one that changes from score to score.
      const char* row = own.data;
      [[maybe_unused]] i64 position = 0;
      int last = 0;
      int axis = 0;
      [[maybe_unused]] const auto step = [&](auto index) {
        if (axis > 0) row += last * own.strides[axis - 1];
        position = (position + last) * own.extents[axis];
        last = clamp_index(+index, own.extents[axis++]);
      };
      (step(indices), ...);
      const auto value =
          read(mad_wide(last, static_cast<int>(own.strides[largest(kRank - 1, 0)]), row));
      if constexpr (kSeeds && kHasGradient) {
        const bool is_seeded = context.reads++ == context.seeded;
        const char* sums = static_cast<const char*>(own.sums) + position * sizeof(Sum);
        if (is_seeded) context.sum = (Sum*)mad_wide(last, sizeof(Sum), sums);
        return Dual<Base>(value, is_seeded ? 1 : Dual<Base>::kNoSlope);
      } else {
        return value;
      }
    }

    template <class Index>
    auto operator[](Index index) const {
      return (*this)(index);
    }

    static auto read(const char* address) {
      if constexpr (kSame<Element, bool>) {
        return *address != 0;
      } else if constexpr (kSame<Element, int> || kSame<Element, i64>) {
        return *reinterpret_cast<const Element*>(address);
      } else {
        return static_cast<Base>(widen(*reinterpret_cast<const Element*>(address)));
      }
    }
  };

  template <class Element, int kRank, bool kHasGradient>
  Tensor<Element, kRank, kHasGradient> tensor(int number) {
    return {*this, captures.tensors[number]};
  }
  CapturedInteger integer(int number) const { return captures.integers[number]; }
  Base real(int number) const {
    return kSame<Base, float> ? captures.floats[number] : captures.doubles[number];
  }

  /// A negative index counts from the end, and one that is still outside reads the last element.
  /// It is unsigned, so that no assumption about overflow can remove the bound.
  template <class Index>
  static int clamp_index(Index index, int extent) {
    if constexpr (sizeof(Index) > sizeof(u32)) {
      const auto given = static_cast<u64>(index);
      return static_cast<int>(smallest<u64>(smallest(given, given + extent), extent - 1));
    } else {
      const auto given = static_cast<u32>(index);
      return static_cast<int>(min_u32(min_u32(given + extent, given), extent - 1));
    }
  }
};

/// Stands for a function that a call does not have.
struct NoFunction {
  static constexpr int kGradientReads = 0;
};

/// `Function` at some arguments, with no gradient for its captures.
template <class Function, class Real, class... Arguments>
auto evaluate(const Captures& captures, Arguments... arguments) {
  Context<decltype(detach(Real()))> context{captures};
  return Function::template call<Real>(context, arguments...);
}

}  // namespace structjit::kernels::user
