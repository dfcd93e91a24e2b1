#pragma once

#include "kit/numbers.hpp"
#include "kit/sum/arguments.hpp"

namespace structjit::kernels {

/// One slice of one sum. Slices are numbered through the sums first.
template <class T>
class SumSlice {
 public:
  SumSlice(const SumArguments& arguments, i64 number)
      : arguments_(arguments),
        sum_(number % arguments.kept.size),
        slice_(number / arguments.kept.size) {}

  bool exists() const { return slice_ < arguments_.slices; }

  /// Adds every `step`th term, from the `first`.
  Wide<T> add_terms(int first, int step) const {
    if (kIs16Bit<T> && arguments_.narrow_terms) return add<T>(first, step);
    return add<Wide<T>>(first, step);
  }

  void write(Wide<T> total) const {
    const i64 offset =
        arguments_.kept.offset(sum_, &SumAxis::sum_stride) + slice_ * arguments_.slice_stride;
    write_element<T>(arguments_.sums, offset, arguments_.wide, total);
  }

 private:
  static constexpr int kInFlight = 8;

  template <class Term>
  Wide<T> add(int first, int step) const {
    const auto* terms = static_cast<const Term*>(arguments_.terms) +
                        arguments_.kept.offset(sum_, &SumAxis::term_stride);
    const i64 begin = slice_ * arguments_.slice_terms;
    const i64 end = smallest(begin + arguments_.slice_terms, arguments_.summed.size);
    Wide<T> total(0);
    if (arguments_.summed.count == 1) {
      const i64 stride = arguments_.summed.at[0].term_stride;
      const int count = end - begin;
      terms += begin * stride;
      for (int term = first; term < count; term += kInFlight * step) {
        Wide<T> loaded[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          loaded[i] =
              term + i * step < count ? widen(terms[(term + i * step) * stride]) : Wide<T>(0);
        }
#pragma unroll
        for (const Wide<T>& value : loaded) total = total + value;
      }
      return total;
    }
    for (i64 term = begin + first; term < end; term += step) {
      total = total + widen(terms[arguments_.summed.offset(term, &SumAxis::term_stride)]);
    }
    return total;
  }

  const SumArguments& arguments_;
  i64 sum_;
  i64 slice_;
};

}  // namespace structjit::kernels
