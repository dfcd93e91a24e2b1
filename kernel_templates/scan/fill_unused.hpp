#pragma once

#include "scan/recurrence.hpp"

#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels {

/// Writes 0 for the steps before the first offset and after the last. Whatever the others hold,
/// the sequences cover every step in between.
template <class Config>
struct FillUnusedSteps {
  using Arguments = ScanArguments;

#ifdef __CUDACC__
  static constexpr int kThreads = kFillThreads;
  static void run(const Arguments& arguments) { fill(arguments, blockIdx.x, threadIdx.x); }
#else
  static constexpr int kThreads = 1;
  static void run(const Arguments& arguments, i64 block) { fill(arguments, block, 0); }
#endif

 private:
  using Math = Recurrence<Config, 1>;

  static void fill(const Arguments& arguments, i64 block, int thread) {
    const channelwise::Sequences& varlen = arguments.varlen;
    const i64 before = varlen.edge(0);
    const i64 after = arguments.length - varlen.edge(varlen.count);
    const i64 unused = before + after;
    const i64 leading = arguments.descending ? after : before;
    const i64 total = unused * varlen.rows;
    const i64 share = (total + kFillBlocks - 1) / kFillBlocks;
    for (i64 i = block * share + thread; i < smallest((block + 1) * share, total); i += kThreads) {
      const Sequence row(arguments, Config::kTimeLast ? i / unused : i % varlen.rows);
      const i64 place = Config::kTimeLast ? i % unused : i / varlen.rows;
      const i64 step = place < leading ? place : arguments.length - unused + place;
      clear<typename Math::Data>(row, arguments.output, step);
      if constexpr (Config::kGradC && !Math::kConstant) {
        clear<typename Math::Gradient>(row, arguments.grad_c, step);
      }
    }
  }

  template <class T>
  static void clear(const Sequence& row, const ScanOperand& operand, i64 step) {
    row.start<T>(operand)[step * operand.time_stride] = narrow<T>(Wide<T>(0));
  }
};

}  // namespace structjit::kernels
