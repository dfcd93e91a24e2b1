#pragma once

#include <cstddef>
#include <optional>

#include "fft/cuda/factored/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/fft/cuda/radices.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {

/// The lengths of a padded bucket that have only small prime factors. One kernel serves them all.
/// Its blocks have the Config's `factored_threads`, and shared memory for `factored_points`.
class FactoredPasses {
 public:
  FactoredPasses(const TransformProblem& bucket, const Config& config, const Target& target);

  /// The shared memory, in points, that holds a line of `length` twice and most lengths' tables.
  static constexpr std::int64_t room_for(std::int64_t length) { return length * 5 / 2; }

  [[nodiscard]] Kernel kernel() const;

  /// Launches `kernel` once, or twice for a long signal. If a chirp has to serve the call, this
  /// returns false and launches nothing.
  [[nodiscard]] bool issue(const kernels::TransformArguments& call, Launcher& launcher,
                           std::size_t kernel) const;

 private:
  using Pass = kernels::FactoredPassArguments;

  [[nodiscard]] bool can_stage() const { return room_for(bucket_.points / 2) > room_; }

  [[nodiscard]] std::optional<kernels::Rounds> rounds_for(const Factors& primes,
                                                          std::int64_t sheets,
                                                          std::int64_t lines_in_sheet,
                                                          bool interleaved) const;
  [[nodiscard]] std::optional<Pass> whole(kernels::TransformArguments call,
                                          const Factors& primes) const;
  [[nodiscard]] std::optional<Pass> stage(const kernels::TransformArguments& call,
                                          const Factors& primes, int lines, bool is_first) const;

  TransformProblem bucket_;
  int threads_;
  int room_;
  int multiprocessors_;
  int shared_memory_limit_;
};

}  // namespace structjit::ops::fft
