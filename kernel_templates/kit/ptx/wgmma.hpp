#pragma once

#include "kit/basics.hpp"
#include "kit/ptx/mma.hpp"

// wgmma, on sm_90a: a warpgroup of four adjacent warps multiplies asynchronously, with M = 64.
namespace structjit::kernels {

// Control over what the compiler and the hardware do with registers.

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

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWgmmaM = 64;

inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all commit groups but the last `kPending`. Call fence_operand on their accumulators
/// before reading them.
template <int kPending>
void wgmma_wait_group() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// acc = A B, plus the old acc if `add`, with N = `kColumns`. An operand is a shared-memory
/// descriptor, and is transposed unless it is K-major. A may be a fragment instead.
///
/// Inline PTX numbers its operands, so each N needs its own list.
template <int kColumns>
struct Wgmma;

#define STRUCTJIT_ACC_4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define STRUCTJIT_ACC_8(i) STRUCTJIT_ACC_4(i), STRUCTJIT_ACC_4((i) + 4)
#define STRUCTJIT_ACC_16(i) STRUCTJIT_ACC_8(i), STRUCTJIT_ACC_8((i) + 8)
#define STRUCTJIT_ACC_32(i) STRUCTJIT_ACC_16(i), STRUCTJIT_ACC_16((i) + 16)
#define STRUCTJIT_ACC_64(i) STRUCTJIT_ACC_32(i), STRUCTJIT_ACC_32((i) + 32)
#define STRUCTJIT_ACC_128(i) STRUCTJIT_ACC_64(i), STRUCTJIT_ACC_64((i) + 64)

#define STRUCTJIT_LIST_4 "%0, %1, %2, %3"
#define STRUCTJIT_LIST_16 STRUCTJIT_LIST_4 ", %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define STRUCTJIT_LIST_32 \
  STRUCTJIT_LIST_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define STRUCTJIT_LIST_64                                                                   \
  STRUCTJIT_LIST_32                                                                         \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define STRUCTJIT_LIST_128                                                                   \
  STRUCTJIT_LIST_64                                                                          \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "  \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "    \
  "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
  "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define STRUCTJIT_WGMMA(type, columns, count, add, sides, ...)                       \
  asm volatile("{ .reg .pred add;\nsetp.ne.u32 add, " add                            \
               ", 0;\n"                                                              \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" STRUCTJIT_LIST_##count "}, " sides "; }"                         \
               : STRUCTJIT_ACC_##count(0)                                            \
               : __VA_ARGS__)

// `a` to `g` are the numbers of the operands that follow the accumulator.
#define STRUCTJIT_DEFINE_WGMMA(columns, count, a, b, c, d, e, f, g)                             \
  template <>                                                                                   \
  struct Wgmma<columns> {                                                                       \
    template <class T, int kTransposeA, int kTransposeB>                                        \
    static void start(float* acc, u64 a_operand, u64 b_operand, u32 add) {                      \
      STRUCTJIT_WITH_PTX_TYPE(T, STRUCTJIT_WGMMA, columns, count, a,                            \
                              b ", " c ", add, 1, 1, " d ", " e, "r"(add), "l"(a_operand),      \
                              "l"(b_operand), "n"(kTransposeA), "n"(kTransposeB))               \
    }                                                                                           \
    template <class T, int kTransposeB>                                                         \
    static void start(float* acc, const OperandFragment& a_operand, u64 b_operand, u32 add) {   \
      STRUCTJIT_WITH_PTX_TYPE(T, STRUCTJIT_WGMMA, columns, count, a,                            \
                              "{" b ", " c ", " d ", " e "}, " f ", add, 1, 1, " g, "r"(add),   \
                              "r"(a_operand.words[0]), "r"(a_operand.words[1]),                 \
                              "r"(a_operand.words[2]), "r"(a_operand.words[3]), "l"(b_operand), \
                              "n"(kTransposeB))                                                 \
    }                                                                                           \
  };

STRUCTJIT_DEFINE_WGMMA(8, 4, "%4", "%5", "%6", "%7", "%8", "%9", "%10")
STRUCTJIT_DEFINE_WGMMA(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
STRUCTJIT_DEFINE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
STRUCTJIT_DEFINE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
STRUCTJIT_DEFINE_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

}  // namespace structjit::kernels
