#include "runtime/workloads/operations.hpp"

#include "runtime/ops/attention/mask_operation.hpp"
#include "runtime/ops/attention/operation.hpp"
#include "runtime/ops/block_sparse/operation.hpp"
#include "runtime/ops/butterfly/bit_reverse.hpp"
#include "runtime/ops/butterfly/diag_mult.hpp"
#include "runtime/ops/butterfly/hadamard.hpp"
#include "runtime/ops/butterfly/operation.hpp"
#include "runtime/ops/fft/operation.hpp"
#include "runtime/ops/ldr/operation.hpp"
#include "runtime/ops/monarch/operation.hpp"
#include "runtime/ops/scan/operation.hpp"

namespace structjit {

std::span<const Operation* const> operations() {
  static constexpr auto kOperations = std::to_array<const Operation*>(
      {&scan::kLinearRecurrence, &butterfly::kButterflyMultiply, &butterfly::kHadamardTransform,
       &butterfly::kDiagMult, &butterfly::kBitReverse, &block_sparse::kSpmm,
       &block_sparse::kSampledProduct, &sparse_attention::kAttention, &sparse_attention::kBlockMask,
       &fourier::kTransform, &fourier::kConvolution, &fourier::kWelch, &fourier::kSteps,
       &ldr::kSteps, &monarch::kBlockdiagMultiply});
  return kOperations;
}

}  // namespace structjit
