#pragma once

#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// Walks through global memory by a stride that is not known when compiling. Left to itself, the
/// compiler forms each address anew, with three times the instructions.
template <class T>
class Stepper {
 public:
  Stepper(T* first, i64 stride) : address_(first), bytes_(stride * i64{sizeof(T)}) {}

  /// The present address, after which it moves on.
  T* next() {
    T* present = address_;
    __builtin_assume(__isGlobal(present));
    advance_pointer(address_, bytes_);
    return present;
  }

 private:
  T* address_;
  i64 bytes_;
};

}  // namespace structjit::kernels
