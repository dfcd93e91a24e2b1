// The one list of the library's operations.

#include "runtime/ops/attention/mask_operation.hpp"
#include "runtime/ops/attention/schema.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/butterfly/bit_reverse.hpp"
#include "runtime/ops/butterfly/diag_mult.hpp"
#include "runtime/ops/butterfly/hadamard.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/ldr/schema.hpp"
#include "runtime/ops/monarch/schema.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit {

std::span<const Operation* const> built_in_operations() {
  static constexpr auto kOperations = std::to_array<const Operation*>(
      {&ops::scan::kLinearRecurrence, &ops::butterfly::kButterflyMultiply,
       &ops::butterfly::kHadamardTransform, &ops::butterfly::kDiagMult,
       &ops::butterfly::kBitReverse, &ops::block_sparse::kSpmm, &ops::block_sparse::kSampledProduct,
       &ops::attention::kAttention, &ops::attention::kBlockMask, &ops::fft::kTransform,
       &ops::fft::kConvolution, &ops::fft::kWelch, &ops::fft::kSteps, &ops::ldr::kSteps,
       &ops::monarch::kBlockdiagMultiply});
  return kOperations;
}

}  // namespace structjit
