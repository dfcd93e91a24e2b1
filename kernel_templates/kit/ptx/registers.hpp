#pragma once

#include "kit/basics.hpp"

// Control over what the compiler and the hardware do with registers.
namespace structjit::kernels {

// These emit no instruction, but the compiler moves no use of the value across them.
inline void fence_register(float& value) { asm volatile("" : "+f"(value)::"memory"); }
inline void fence_register(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

/// A whole warpgroup gives registers back, or takes those that another gave, to have `kCount` a
/// thread.
template <int kCount>
void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace structjit::kernels
