#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "fft/cuda/factored/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {

// How the length of a GPU transform is taken apart. Each call does it, so nothing here allocates.

/// Some factors of a length of up to 2^24.
class Factors {
 public:
  void add(int factor) { factors_.at(count_++) = factor; }
  [[nodiscard]] std::span<int> all() { return std::span(factors_).first(count_); }
  [[nodiscard]] std::span<const int> all() const { return std::span(factors_).first(count_); }
  [[nodiscard]] int product() const;

 private:
  std::array<int, 24> factors_{};
  std::size_t count_ = 0;
};

/// The primes of `length`, largest first. Nothing, if one of them is too large to be a radix.
std::optional<Factors> primes_of(int length);

/// Deals the primes to two products that are near each other. The second is the larger.
std::pair<Factors, Factors> halves_of(const Factors& primes);

/// The radix of each round, in order. Small primes are gathered into few rounds.
Factors radices_of(const Factors& primes);

/// See kernels::Round::generator.
int generator_of(int prime);

/// Whether those rounds take less time than a chirp's two transforms of `chirp_points`.
bool beats_chirp(const Factors& primes, int chirp_points);

/// The lengths of a padded bucket that have only small prime factors. One kernel serves them all.
/// Its blocks have the Config's `factored_threads`, and shared memory for `factored_points`.
class FactoredPasses {
 public:
  FactoredPasses(const TransformProblem& bucket, const Config& config, const Target& target);

  /// The shared memory, in points, that holds a line of `length` twice and most lengths' tables.
  static constexpr std::int64_t room_for(std::int64_t length) { return length * 5 / 2; }

  [[nodiscard]] KernelInstance kernel() const;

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
