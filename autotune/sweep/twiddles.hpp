#pragma once

#include <array>
#include <optional>

#include <structjit/learned_fft.hpp>

namespace structjit::sweep {

enum class Origin {
  exact,
  learned,  ///< From a random start.
  f16,      ///< The exact one, rounded to that type.
  int8,     ///< The same, with one scale for all of it.
};

/// The butterflies for the DFT of one size. Each is trained at most once.
class Twiddles {
 public:
  Twiddles(const Stream& stream, std::int64_t size, const TrainingOptions& training)
      : stream_(stream), size_(size), training_(training) {}

  /// Only a learned one has a residual. Throws an Error if the size is too large.
  LearnedButterfly get(Origin origin, bool inverse);

 private:
  const Stream& stream_;
  std::int64_t size_;
  TrainingOptions training_;
  std::array<std::optional<LearnedButterfly>, 2> trained_;
};

}  // namespace structjit::sweep
