#pragma once

#include "kit/cpu/entry.hpp"
#include "kit/sum/slice.hpp"

namespace structjit::kernels {

/// Sums over some axes in a fixed order. A block is one slice, of one sum or of a run of them.
template <class Config>
struct Sum {
  using Arguments = SumArguments;

  static void run(const Arguments& arguments, i64 block) {
    if (arguments.runs == 0) {
      const SumSlice<Result> slice(arguments, block);
      slice.write(slice.add_terms(0, 1));
    } else if (kIs16Bit<Result> && arguments.narrow_terms) {
      add_run<Result>(arguments, block);
    } else {
      add_run<Wide<Result>>(arguments, block);
    }
  }

 private:
  using Result = typename Config::Result;

  /// Reads along the rows, so the loop vectorises. Each sum keeps the order of its terms.
  template <class Term>
  static void add_run(const Arguments& arguments, i64 block) {
    const i64 slice = block / arguments.runs;
    const i64 first = block % arguments.runs * kSumsInCpuRun;
    const i64 count = smallest(i64{kSumsInCpuRun}, arguments.kept.size - first);
    const i64 begin = slice * arguments.slice_terms;
    const i64 end = smallest(begin + arguments.slice_terms, arguments.summed.size);
    Wide<Result> totals[kSumsInCpuRun];
    for (i64 i = 0; i < count; ++i) totals[i] = Wide<Result>(0);
    for (i64 term = begin; term < end; ++term) {
      const Term* row = static_cast<const Term*>(arguments.terms) + first +
                        arguments.summed.offset(term, &SumAxis::term_stride);
      for (i64 i = 0; i < count; ++i) totals[i] = totals[i] + widen(row[i]);
    }
    const i64 stride = arguments.kept.at[0].sum_stride;
    if (stride == 1 && !(kIs16Bit<Result> && arguments.wide)) {
      // The compiler vectorises this loop, and not the general one.
      Result* sums = static_cast<Result*>(arguments.sums) + first + slice * arguments.slice_stride;
      for (i64 i = 0; i < count; ++i) sums[i] = narrow<Result>(totals[i]);
      return;
    }
    for (i64 i = 0; i < count; ++i) {
      write_element<Result>(arguments.sums, (first + i) * stride + slice * arguments.slice_stride,
                            arguments.wide, totals[i]);
    }
  }
};

}  // namespace structjit::kernels
