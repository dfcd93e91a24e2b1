#pragma once

#include "kit/ptx/mma.hpp"

// The text of wgmma for each width. Inline PTX numbers its operands, so each needs its own list.
namespace structjit::kernels {

inline constexpr int kGroupThreads = 128;
inline constexpr int kGroupRows = 64;

inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all the committed batches but the last `kPending`. Pin their sums before using them.
template <int kPending>
void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// sums = left * right, plus the old sums if `add`. Each side is a descriptor, and is "transposed"
/// if its depth does not run along its lines. The left side may be a Square instead.
template <int kColumns>
struct Wgmma;

#define STRUCTJIT_SUMS_8(i)                                                     \
  "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3]), \
      "+f"(sums[(i) + 4]), "+f"(sums[(i) + 5]), "+f"(sums[(i) + 6]), "+f"(sums[(i) + 7])
#define STRUCTJIT_SUMS_16(i) STRUCTJIT_SUMS_8(i), STRUCTJIT_SUMS_8((i) + 8)
#define STRUCTJIT_SUMS_32(i) STRUCTJIT_SUMS_16(i), STRUCTJIT_SUMS_16((i) + 16)
#define STRUCTJIT_SUMS_64(i) STRUCTJIT_SUMS_32(i), STRUCTJIT_SUMS_32((i) + 32)
#define STRUCTJIT_SUMS_128(i) STRUCTJIT_SUMS_64(i), STRUCTJIT_SUMS_64((i) + 64)

#define STRUCTJIT_LIST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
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

#define STRUCTJIT_WGMMA(columns, count, type, add, sides, ...)                       \
  asm volatile("{ .reg .pred add;\nsetp.ne.u32 add, " add                            \
               ", 0;\n"                                                              \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" STRUCTJIT_LIST_##count "}, " sides "; }"                         \
               : STRUCTJIT_SUMS_##count(0)                                           \
               : __VA_ARGS__)

#define STRUCTJIT_WGMMA_OF_T(columns, count, ...)         \
  if constexpr (kSame<T, Half>) {                         \
    STRUCTJIT_WGMMA(columns, count, "f16", __VA_ARGS__);  \
  } else {                                                \
    STRUCTJIT_WGMMA(columns, count, "bf16", __VA_ARGS__); \
  }

// `a` to `g` are the numbers of the operands that follow the sums.
#define STRUCTJIT_DEFINE_WGMMA(columns, count, a, b, c, d, e, f, g)                            \
  template <>                                                                                  \
  struct Wgmma<columns> {                                                                      \
    template <class T, int kLeftTransposed, int kRightTransposed>                              \
    static void start(float* sums, u64 left, u64 right, u32 add) {                             \
      STRUCTJIT_WGMMA_OF_T(columns, count, a, b ", " c ", add, 1, 1, " d ", " e, "r"(add),     \
                           "l"(left), "l"(right), "n"(kLeftTransposed), "n"(kRightTransposed)) \
    }                                                                                          \
    template <class T, int kRightTransposed>                                                   \
    static void start(float* sums, const Square& left, u64 right, u32 add) {                   \
      STRUCTJIT_WGMMA_OF_T(columns, count, a,                                                  \
                           "{" b ", " c ", " d ", " e "}, " f ", add, 1, 1, " g, "r"(add),     \
                           "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]),         \
                           "r"(left.words[3]), "l"(right), "n"(kRightTransposed))              \
    }                                                                                          \
  };

STRUCTJIT_DEFINE_WGMMA(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
STRUCTJIT_DEFINE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
STRUCTJIT_DEFINE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
STRUCTJIT_DEFINE_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

}  // namespace structjit::kernels
