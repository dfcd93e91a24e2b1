#pragma once

#include "kit/user/function.hpp"

#ifdef __CUDACC__
#include "kit/ptx/warp.hpp"
#endif

// The gradients of captured tensors. A function may read any element, so they are scattered by
// atomic additions.
namespace structjit::kernels::user {

#ifdef __CUDACC__
// They pass over a term of 0, by a predicate rather than a branch.
inline void atomic_add(float* sum, float term) {
  asm volatile("{ .reg .pred p; setp.neu.f32 p, %1, 0f00000000; @p red.global.add.f32 [%0], %1; }"
               :
               : "l"(sum), "f"(term));
}
inline void atomic_add(double* sum, double term) {
  asm volatile(
      "{ .reg .pred p; setp.neu.f64 p, %1, 0d0000000000000000; @p red.global.add.f64 [%0], %1; }"
      :
      : "l"(sum), "d"(term));
}
inline void atomic_add(u64* sum, u64 term) {
  if (term != 0) atomicAdd(sum, term);
}
inline void atomic_or(u64* flags, u64 more) { atomicOr(flags, more); }
#else
template <class T>
void atomic_add(T* sum, T term) {
  if (term != 0) __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}
inline void atomic_or(u64* flags, u64 more) { __atomic_fetch_or(flags, more, __ATOMIC_RELAXED); }
#endif

template <class Real>
__attribute__((noinline)) void add_exactly(ExactSum<Real>* sum, Real term) {
  using Sum = ExactSum<Real>;
  const u64 bits = bit_cast<Conditional<kSame<Real, float>, u32, u64>>(term);
  const bool is_negative = term < 0;
  const int exponent = bits >> Sum::kFractionBits & Sum::kInfiniteExponent;
  if (exponent == Sum::kInfiniteExponent) {
    const u64 own = is_negative ? Sum::kMinusInfinity : Sum::kPlusInfinity;
    atomic_or(&sum->infinities, term == term ? own : Sum::kPlusInfinity | Sum::kMinusInfinity);
    return;
  }
  constexpr u64 kLeadingBit = u64{1} << Sum::kFractionBits;
  const int lowest_bit = largest(exponent, 1) - 1;
  u64 digits = bits % kLeadingBit | (exponent > 0 ? kLeadingBit : 0);
  for (int limb = lowest_bit / 32, shift = lowest_bit % 32; digits != 0; ++limb, shift = 0) {
    const u64 part = static_cast<u32>(digits << shift);
    atomic_add(&sum->limbs[limb], is_negative ? -part : part);
    digits >>= 32 - shift;
  }
}

template <class Real>
void atomic_add(ExactSum<Real>* sum, Real term) {
  if (term != 0) add_exactly(sum, term);
}

/// One thread's terms. Those for the same element are first added up here: on a GPU while they
/// follow one another, and on the CPU in a direct-mapped cache.
template <class Function, class Base, Summation kSummation>
class CaptureGradients {
  using Sum = SumOf<kSummation>;
  /// The reads that are expected in one evaluation. More are only slower.
  static constexpr int kUsualReads = smallest(Function::kGradientReads, 4);
#ifdef __CUDACC__
  static constexpr int kPending = largest(kUsualReads, 1);
#else
  static constexpr int kPending = kUsualReads > 0 ? 256 : 1;
#endif

 public:
  static constexpr bool kIsNeeded = kUsualReads > 0;

  struct Term {
    Sum* sum = nullptr;
    Base value = 0;

    /// Takes in another term if that is for the same element, and otherwise commits it.
    void join(Term other) {
      value += other.sum == sum ? other.value : 0;
      Term{other.sum, other.sum == sum ? 0 : other.value}.commit();
    }

#ifdef __CUDACC__
    /// Two lanes name each other. If their element is the same, one of them takes both terms.
    void join_lane(int partner, bool receives) {
      const Base other = shuffle_from(value, partner);
      if (shuffle_from(sum, partner) == sum) value = receives ? value + other : 0;
    }
#endif

    void commit() const { atomic_add(sum, static_cast<TermOf<kSummation>>(value)); }
  };

  /// Adds `weight` times the function's derivative by each element that it reads. `call` evaluates
  /// it in a given Context, on dual numbers that are constants.
  template <class Call>
  void add(const Captures& captures, Base weight, const Call& call) {
    add(differentiate(captures, weight, call));
  }

  /// The same in two steps, between which the term of the first read may be joined with others.
  template <class Call>
  Term differentiate(const Captures& captures, Base weight, const Call& call) {
    int reads = 0;
    const auto term_of = [&](int read) -> Term {
      Context<Base, true, Sum> context{captures, read};
      const Base slope = call(context).slope;
      reads = context.reads;
      // Where it has no weight, the function may be anything.
      return {context.sum, weight == 0 || read >= reads ? 0 : weight * slope};
    };
    const Term first = term_of(0);
#pragma unroll
    for (int read = 1; read < kUsualReads; ++read) add(term_of(read), read);
#pragma unroll 1
    for (int read = kUsualReads; read < reads; ++read) term_of(read).commit();
    return first;
  }

  void add(Term term, int read = 0) {
    Term& pending = pending_[slot_of(term, read)];
    term.join(pending);
    pending = term;
  }

  /// Where all the lanes have a term for one element, the first takes them. On a GPU, the whole
  /// warp must call this and the next.
  void gather_in_warp() {
#ifdef __CUDACC__
    for (Term& pending : pending_) {
      if (__all_sync(kWholeWarp, pending.sum == shuffle_from(pending.sum, 0))) {
#pragma unroll
        for (int bit = 1; bit < kWarpThreads; bit *= 2)
          pending.value += shuffle_xor(pending.value, bit);
        if (lane_index() != 0) pending.value = 0;
      }
    }
#endif
  }

  void flush() {
    if constexpr (!kIsNeeded) return;
    gather_in_warp();
    for (Term& pending : pending_) {
      pending.commit();
      pending = {};
    }
  }

 private:
  int slot_of([[maybe_unused]] Term term, [[maybe_unused]] int read) {
#ifdef __CUDACC__
    return read;
#else
    // Addresses count from the first, or where the scratch lies would decide what is merged.
    if (origin_ == nullptr) origin_ = term.sum;
    return term.sum == nullptr ? 0 : static_cast<u64>(term.sum - origin_) % kPending;
#endif
  }

  Term pending_[kPending];
  Sum* origin_ = nullptr;
};

}  // namespace structjit::kernels::user
