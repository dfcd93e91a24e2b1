#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "runtime/engine/call.hpp"

namespace structjit {

/// All that a call's rehearsal can depend on: the session and the device, the options, and each
/// tensor's type, shape, strides and alignment.
class RehearsalKey {
 public:
  RehearsalKey(const Call& call, const Launcher::Call& where);

  /// The scratch bytes, if this thread has lately rehearsed such a call.
  [[nodiscard]] std::optional<std::size_t> recall() const;
  void remember(std::size_t scratch_bytes) const;

  /// A call with more is rehearsed every time.
  static constexpr std::size_t kMostWords = 128;

 private:
  std::array<std::int64_t, kMostWords> words_;
  std::size_t size_ = 0;
};

/// As `execute`, for a call of so many steps that its rehearsal costs more than its key. The steps
/// must not depend on the tensors' contents, or on which of them share memory.
void execute_rehearsed_once(const Call& call, const Issue& issue);

}  // namespace structjit
