#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "runtime/engine/executable.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/trial.hpp"

namespace structjit {

/// What is in the device's last-level cache when a timing starts.
enum class CacheState {
  warm,       ///< The call's own tensors, from the run before.
  cold,       ///< Nothing of them.
  as_in_use,  ///< Cold if they fill over half of it, since other work would then push them out.
};

struct Assessment {
  Accuracy accuracy;
  std::size_t bytes = 0;  ///< Of the tensors and the scratch memory.
};

/// Checks and times Executables on one Problem's Trial. It lives inside a DeviceScope.
class Bench {
 public:
  /// Throws an Error if memory is short.
  Bench(const Stream& stream, const Problem& problem, CacheState cache);

  [[nodiscard]] bool is_cold() const { return eviction_.has_value(); }

  /// Says how the result differs from the reference, or nothing if it agrees.
  std::string check(const Executable& executable);
  /// The same in figures.
  Assessment assess(const Executable& executable);

  /// Each is one timing, in seconds. The copy moves as many bytes as the call must.
  double measure(const Executable& executable);
  double measure_copy();

 private:
  double time(const std::function<void()>& run);
  /// Copies the first half of `memory` to the second.
  void copy_within(const Scratch& memory, std::size_t bytes);

  const Stream& stream_;
  Trial trial_;
  std::shared_ptr<const void> operands_;
  std::size_t eviction_bytes_ = 0;
  std::optional<Scratch> eviction_;
};

}  // namespace structjit
