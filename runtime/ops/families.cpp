// The one list of the library's families.

#include "runtime/engine/registry.hpp"

#define STRUCTJIT_FAMILIES(X) \
  X(scan)                     \
  X(causal_conv)              \
  X(iir)                      \
  X(selective_scan)           \
  X(linear_attention)         \
  X(butterfly) X(block_sparse) X(attention) X(fft) X(ldr) X(monarch) X(user_kernel) X(common)

#define STRUCTJIT_DECLARE(name) \
  namespace name {              \
  extern const Family kFamily;  \
  }
#define STRUCTJIT_ADDRESS(name) &ops::name::kFamily,

namespace structjit {

namespace ops {
STRUCTJIT_FAMILIES(STRUCTJIT_DECLARE)
}

std::span<const Family* const> built_in_families() {
  static constexpr std::array kFamilies{STRUCTJIT_FAMILIES(STRUCTJIT_ADDRESS)};
  return kFamilies;
}

}  // namespace structjit
