#pragma once

#include "kit/gemm/warp_tf32.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/ptx/tma.hpp"
#include "kit/tile/fragment_access.hpp"

// One way to write a chain of small GEMMs for every tier. Each warp has 16 rows of the result. A
// product is started, and its accumulator may be touched only after a wait for it.
namespace structjit::kernels {

template <class Tile>
SmemOperand<Tile, true> k_major(Tile tile) {
  return {tile};
}

template <class Tile>
SmemOperand<Tile, false> mn_major(Tile tile) {
  return {tile};
}

template <class Data, bool kTensorCores, bool kWgmma>
struct TieredMma {
  using Warp = Conditional<kTensorCores, Conditional<kIs16Bit<Data>, WarpMma, WarpTf32>, WarpFma>;

  template <int kK>
  struct Rounded {
    OperandFragment at[kK / 16];
  };

  /// Makes an accumulator the A operand of later products.
  template <int kK>
  static auto operand(const AccFragment<kK>& acc) {
    if constexpr (kWgmma) {
      Rounded<kK> rounded;
      to_a_fragments<Data>(rounded.at, acc);
      return rounded;
    } else {
      return acc;
    }
  }

  template <class Operand>
  struct Split {
    Operand high;
    Operand low;
  };

  /// The same with twice the bits, if `kPrecise`, for a product whose terms may cancel.
  template <bool kPrecise, int kK>
  static auto split_operand(const AccFragment<kK>& acc) {
    if constexpr (kPrecise && kTensorCores && kIs16Bit<Data>) {
      return Split<decltype(operand(acc))>{operand(acc), operand(rounding_errors<Data>(acc))};
    } else {
      return operand(acc);
    }
  }

  /// acc = A B, plus the old acc if `add`.
  template <int kColumns, class OperandA, class OperandB>
  static void start(AccFragment<kColumns>& acc, const OperandA& a, const OperandB& b, bool add) {
    if constexpr (kWgmma) {
      if (add) fence_operand(acc);
      wgmma_fence();
      issue(acc, a, b, add);
      wgmma_commit_group();
    } else {
      if (!add) acc.clear();
      issue(acc, a, b, true);
    }
  }

  /// Waits for all but the last `kPending` products, of which these are the results to be used.
  template <int kPending, class... Accumulators>
  static void wait(Accumulators&... accumulators) {
    if constexpr (kWgmma) {
      wgmma_wait_group<kPending>();
      (fence_operand(accumulators), ...);
    }
  }

  /// A barrier, after which products see what the block has written to shared memory.
  static void publish() {
    if constexpr (kWgmma) fence_proxy_async();
    __syncthreads();
  }

  /// acc += a b[column..., first_k...] at once, by this warp alone.
  template <int kColumns, int kK, class OperandB>
  static void multiply_in_warp(AccFragment<kColumns>& acc, const AccFragment<kK>& a,
                               const OperandB& b, int column, int first_k) {
    Warp::multiply(as_array(acc), as_array(a), b, column, first_k);
  }

 private:
  template <int kColumns, int kK, class OperandB>
  static void issue(AccFragment<kColumns>& acc, const Rounded<kK>& a, const OperandB& b, bool add) {
    wgmma(acc, a.at, b, 0, add);
  }

  template <int kColumns, int kK, class OperandB>
  static void issue(AccFragment<kColumns>& acc, const AccFragment<kK>& a, const OperandB& b, bool) {
    multiply_in_warp(acc, a, b, 0, 0);
  }

  template <int kColumns, class Operand, class OperandB>
  static void issue(AccFragment<kColumns>& acc, const Split<Operand>& a, const OperandB& b,
                    bool add) {
    issue(acc, a.high, b, add);
    issue(acc, a.low, b, true);
  }

  /// A has 16 rows for each warp of the block that takes part.
  template <int kColumns, class Tile, bool kKMajor, class OperandB>
  static void issue(AccFragment<kColumns>& acc, const SmemOperand<Tile, kKMajor>& a,
                    const OperandB& b, bool add) {
    const int row = kWgmma ? 0 : threadIdx.x / kWarpThreads * kMmaM;
    if constexpr (kWgmma) {
      wgmma(acc, a, row, b, 0, add);
    } else if constexpr (kSame<Warp, WarpTf32> && !(kKMajor && OperandB::kKMajor)) {
#pragma unroll 1
      for (int k = 0; k < OperandB::kK; k += 16)
        multiply_in_warp(acc, load_fragment<16>(a, row, k), b, 0, k);
    } else {
      Warp::multiply(as_array(acc), a, row, b, 0);
    }
  }

  template <class Fragment>
  static auto& as_array(Fragment& fragment) {
    return reinterpret_cast<Fragment(&)[1]>(fragment);
  }
};

}  // namespace structjit::kernels
