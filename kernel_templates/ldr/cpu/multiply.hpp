#pragma once

#include "ldr/team.hpp"
#include "ldr/terms.hpp"

namespace structjit::kernels::ldr {

template <class Config>
class Multiply {
 public:
  using Arguments = MultiplyArguments;
  struct Memory {};

  static void run(const Arguments& step, i64 block, Memory& /*memory*/) {
    i64 index[kAxes];
    index[3] = block % step.blocks_in_line() * kElements;
    block /= step.blocks_in_line();
    index[2] = block % step.extents[2];
    block /= step.extents[2];
    index[1] = block % step.extents[1];
    index[0] = block / step.extents[1];
    const i64 count = step.extents[3] - index[3];

    Value sums[kElements / Team::kSize];
    const Value nothing(step.a.data == nullptr ? 1.0F : 0.0F);
    Team::each<kElements>(count, [&](int slot, int) { sums[slot] = nothing; });
    if (step.b.data != nullptr) {
      add_terms<true>(step, index, count, sums);
    } else if (step.a.data != nullptr) {
      add_terms<false>(step, index, count, sums);
    }

    const auto scale = static_cast<Real>(step.scale);
    Team::each<kElements>(count, [&](int slot, int) { sums[slot] = scaled(sums[slot], scale); });
    if (step.addend.data != nullptr) {
      const Line addend = line_of(step.addend, index);
      Team::each<kElements>(count, [&](int slot, int i) { sums[slot] = sums[slot] + addend[i]; });
    }
    const Line out = line_of(step.out, index);
    Team::each<kElements>(count, [&](int slot, int i) { out[i] = sums[slot]; });
  }

 private:
  using Value = typename Config::Value;
  using Real = RealOf<Value>;
  static constexpr int kElements = Arguments::kBlockElements;

  struct Line {
    Value* first;
    i64 stride;

    Value& operator[](int i) const { return first[i * stride]; }
  };

  static Line line_of(const StridedTensor& tensor, const i64 (&index)[kAxes]) {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) offset += index[axis] * tensor.strides[axis];
    return {static_cast<Value*>(tensor.data) + offset, tensor.strides[3]};
  }

  template <bool kHasB>
  static void add_terms(const Arguments& step, const i64 (&index)[kAxes], i64 count, Value* sums) {
    const Real sign = step.conjugates_b ? -1 : 1;
    const Line a = line_of(step.a, index);
    const Line b = line_of(kHasB ? step.b : step.a, index);
    Team::each_repeatedly<kElements>(count, step.terms_at(index), [&](int slot, int i, int term) {
      const Value first = a.first[term * step.a_step + i * a.stride];
      if constexpr (kHasB) {
        sums[slot] =
            plus_product(sums[slot], first, b.first[term * step.b_step + i * b.stride], sign);
      } else {
        sums[slot] = sums[slot] + first;
      }
    });
  }
};

}  // namespace structjit::kernels::ldr
