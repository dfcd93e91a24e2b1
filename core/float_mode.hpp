#pragma once

#include <fenv.h>  // NOLINT(modernize-deprecated-headers): <cfenv> need not have femode_t.

namespace structjit {

/// A thread's rounding direction, and whether it flushes subnormals to zero.
using FloatMode = femode_t;

inline FloatMode current_float_mode() {
  FloatMode mode{};
  fegetmode(&mode);
  return mode;
}

/// Gives this thread a mode while it lives: by default, rounding to nearest with subnormals.
class FloatModeScope {
 public:
  FloatModeScope() { fesetmode(FE_DFL_MODE); }  // NOLINT(performance-no-int-to-ptr)
  explicit FloatModeScope(const FloatMode& mode) { fesetmode(&mode); }
  ~FloatModeScope() { fesetmode(&own_); }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  FloatMode own_ = current_float_mode();
};

}  // namespace structjit
