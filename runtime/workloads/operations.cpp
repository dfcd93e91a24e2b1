#include "runtime/workloads/operations.hpp"

#include "runtime/ops/scan/operation.hpp"

namespace structjit {

std::span<const Operation* const> operations() {
  static constexpr auto kOperations = std::to_array<const Operation*>({&scan::kLinearRecurrence});
  return kOperations;
}

}  // namespace structjit
