#pragma once

#include "kit/basics.hpp"

// What the host passes to the kernels of lfilter and sosfilt. The library includes this file too.
namespace structjit::kernels::iir {

inline constexpr int kBatchAxes = 4;
inline constexpr int kBlockThreads = 128;
inline constexpr int kPackBytes = 16;
/// The steps whose terms go into one partial sum of the coefficients' gradients.
inline constexpr int kCorrelatedSteps = 2048;

struct Operand {
  void* data;               ///< Null if the tensor is absent.
  i64 strides[kBatchAxes];  ///< 0 where it broadcasts.
  i64 step;                 ///< Along time, a section's coefficients, or its delays.
  i64 section;
};

/// One pass of a cascade over some sequences. The backward pass gets its data reversed in time.
struct Arguments {
  i64 extents[kBatchAxes];  ///< Innermost first.
  i64 sequences;
  i64 length;
  Operand input;
  Operand output;
  Operand b;  ///< Without it the numerator is a[0].
  Operand a;
  int b_count;
  int a_count;
  Operand initial;
  Operand final_state;

  // On a GPU.
  bool is_packed;  ///< Every sequence is whole, aligned packs.
  Operand tables;  ///< Its strides count tables.
  void* exchange;  ///< A ticket counter, and then the tiles' mailboxes.
};

/// In `pass`, the input is the adjoint w of one section, which `initial` continues past the end,
/// and the output is the gradient of x. `x` and `y` are the section's input and output.
struct CorrelateArguments {
  Arguments pass;
  Operand x;
  Operand y;
  i64 chunks;
  void* partials;  ///< [sequences, chunks, b or a, order + 1].
};

/// A sequence's place along the batch axes.
class Sequence {
 public:
  constexpr Sequence(const Arguments& arguments, i64 number) {
    for (int axis = 0; axis < kBatchAxes; ++axis) {
      const i64 extent = arguments.extents[axis];
      const i64 outer = axis + 1 == kBatchAxes || number < extent ? 0 : number / extent;
      index_[axis] = number - outer * extent;
      number = outer;
    }
  }

  [[nodiscard]] constexpr i64 offset(const Operand& operand) const {
    i64 sum = 0;
    for (int axis = 0; axis < kBatchAxes; ++axis) sum += index_[axis] * operand.strides[axis];
    return sum;
  }

  template <class T>
  [[nodiscard]] T* start(const Operand& operand) const {
    return static_cast<T*>(operand.data) + offset(operand);
  }

 private:
  i64 index_[kBatchAxes]{};
};

/// The bytes of a filter's Table in cuda/table.hpp.
constexpr i64 table_bytes(i64 delays, i64 span, i64 levels, i64 precise_bytes) {
  return kPackBytes + delays * (span + levels * delays) * precise_bytes;
}

/// The slots for each delay in the shared memory of a scan over `count` states.
constexpr int padded_slots(int count) { return (count + count / 16 + 1) | 1; }

}  // namespace structjit::kernels::iir
