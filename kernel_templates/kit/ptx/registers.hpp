#pragma once

#include "kit/basics.hpp"

// Control over what the compiler and the hardware do with registers.
namespace structjit::kernels {

// After these the compiler knows nothing about the value, so it can neither fold it nor hoist what
// depends on it. They emit no instruction.
inline void make_opaque(int& value) { asm volatile("" : "+r"(value)); }
inline void make_opaque(float& a, float& b) { asm volatile("" : "+f"(a), "+f"(b)); }
inline void make_opaque(double& a, double& b) { asm volatile("" : "+d"(a), "+d"(b)); }
template <class T>
void make_opaque(T*& pointer) {
  asm volatile("" : "+l"(pointer));
}

// The same, and no memory access or wgmma moves across them.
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
