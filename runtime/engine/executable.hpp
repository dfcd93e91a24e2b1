#pragma once

#include <memory>
#include <vector>

#include <structjit/stream.hpp>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"

namespace structjit {

/// A Plan whose kernels are loaded on a device.
struct Executable {
  Config config;
  std::unique_ptr<const Plan> plan;
  std::vector<LoadedKernel> kernels{};
  /// It stands in for a Config that no bundle holds, and may be slow.
  bool is_substitute = false;

  /// Throws an Error if the call is too large for the device.
  [[nodiscard]] std::size_t scratch_bytes(const Stream& stream, const void* operands) const;

  /// Needs a DeviceScope.
  void run(const Stream& stream, const void* operands) const;
};

}  // namespace structjit
