#pragma once

#include "kit/cuda/entry.hpp"
#include "ldr/cuda/arguments.hpp"
#include "ldr/terms.hpp"

namespace structjit::kernels::ldr {

/// Adjacent threads take adjacent elements of the result, however short its last axis is. Each has
/// the same element of a few rows, which are the indices along the first axis.
template <class Config>
class Multiply {
 public:
  using Arguments = MultiplyArguments;
  static constexpr int kThreads = MultiplyGrid::kThreads;

  static void run(const Arguments& step) {
    const MultiplyGrid grid{step};
    if (grid.rows_in_thread() == 1) {
      run_rows<1>(step, step.extents[0]);
    } else {
      run_rows<MultiplyGrid::kMostRows>(step, grid.row_groups());
    }
  }

 private:
  using Value = typename Config::Value;
  using Real = RealOf<Value>;

  /// Complex values are the library's own spectra, which are aligned to their size.
  struct alignas(sizeof(Value)) Aligned {
    Value value;
  };

  /// A thread's rows lie `groups` apart.
  template <int kRows>
  static void run_rows(const Arguments& step, i64 groups) {
    i64 index[kAxes];
    u64 rest = u64{blockIdx.x} * kThreads + threadIdx.x;
#pragma unroll
    for (int axis = kAxes - 1; axis > 0; --axis) {
      const u64 extent = step.extents[axis];
      const u64 slower = extent == 1 ? rest : rest / extent;
      index[axis] = rest - slower * extent;
      rest = slower;
    }
    if (rest >= groups) return;
    index[0] = rest;
    // Rows past the end read the first again, so that no branch keeps the loads apart.
    i64 further[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      further[row] = index[0] + row * groups < step.extents[0] ? row * groups : 0;

    Value addends[kRows] = {};
    if (step.addend.data != nullptr) {
      const Value* addend = at(step.addend, index);
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        addends[row] = load(addend + further[row] * step.addend.strides[0]);
    }
    Value sums[kRows];
#pragma unroll
    for (Value& sum : sums) sum = Value(step.a.data == nullptr ? 1.0F : 0.0F);
    if (step.b.data != nullptr) {
      add_terms<true>(step, index, further, sums);
    } else if (step.a.data != nullptr) {
      add_terms<false>(step, index, further, sums);
    }

    Value* out = at(step.out, index);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row > 0 && further[row] == 0) break;
      *reinterpret_cast<Aligned*>(out + further[row] * step.out.strides[0]) = {
          scaled(sums[row], static_cast<Real>(step.scale)) + addends[row]};
    }
  }

  static Value* at(const StridedTensor& tensor, const i64 (&index)[kAxes]) {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) offset += index[axis] * tensor.strides[axis];
    return static_cast<Value*>(tensor.data) + offset;
  }

  template <bool kHasB, int kRows>
  static void add_terms(const Arguments& step, const i64 (&index)[kAxes],
                        const i64 (&further)[kRows], Value (&sums)[kRows]) {
    constexpr int kBatch = smallest<int>((kHasB ? 64 : 128) / sizeof(Value), 16);
    if (kRows > 1 || step.terms == 1) {
      add_batches<kHasB, 1>(step, index, further, sums);
    } else {
      add_batches<kHasB, kBatch>(step, index, further, sums);
    }
  }

  /// The loads of kBatch terms are under way together. Those past the last term read it again.
  template <bool kHasB, int kBatch, int kRows>
  static void add_batches(const Arguments& step, const i64 (&index)[kAxes],
                          const i64 (&further)[kRows], Value (&sums)[kRows]) {
    const int terms = step.terms_at(index);
    const Real sign = step.conjugates_b ? -1 : 1;
    const Value* a = at(step.a, index);
    const Value* b = at(step.b, index);
#pragma unroll 1
    for (int left = terms; left > 0; left -= kBatch) {
      Value firsts[kBatch][kRows];
      Value seconds[kBatch][kRows];
#pragma unroll
      for (int term = 0; term < kBatch; ++term) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          firsts[term][row] = load(a + further[row] * step.a.strides[0]);
          if constexpr (kHasB) seconds[term][row] = load(b + further[row] * step.b.strides[0]);
        }
        a += term + 1 < left ? step.a_step : 0;
        b += term + 1 < left ? step.b_step : 0;
      }
#pragma unroll
      for (int term = 0; term < kBatch; ++term) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          Value sum = sums[row] + firsts[term][row];
          if constexpr (kHasB)
            sum = plus_product(sums[row], firsts[term][row], seconds[term][row], sign);
          sums[row] = term < left ? sum : sums[row];
        }
      }
    }
  }

  static Value load(const Value* address) {
    const Aligned whole = *reinterpret_cast<const Aligned*>(address);
    return whole.value;
  }
};

}  // namespace structjit::kernels::ldr
