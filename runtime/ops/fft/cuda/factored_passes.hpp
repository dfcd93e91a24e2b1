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

/// The rounds that a length of a padded bucket usually takes, as kernels::radix_bit gives them.
/// It is 0 for a chirp.
int radix_set_of(const TransformProblem& bucket, int n);

/// Whether the rounds can move the call's complex numbers, which they do in one instruction.
bool has_aligned_points(const TransformProblem& bucket, const kernels::TransformArguments& call);

/// Whether a length can be compiled in, on a GPU with enough shared memory.
bool can_fix(const TransformProblem& bucket, std::int64_t n);

/// A line of a bucket whose length is compiled in.
struct FixedLine {
  explicit FixedLine(const TransformProblem& bucket);

  /// The shared memory of each of a block's `lines`, in points.
  [[nodiscard]] int pitch(int lines) const;

  bool interleaved;
  int points;
  Factors radices;
};

/// The lengths of a padded bucket that have only small prime factors, in one kernel. Its blocks
/// have the Config's `factored_threads`, and shared memory for `factored_points`.
///
/// Under a `fixed` Config it serves only the bucket's `n`. A block of `threads` then has `lines`
/// signals, and `occupancy` blocks must fit on a multiprocessor.
class FactoredPasses {
 public:
  FactoredPasses(const TransformProblem& bucket, const Config& config, const Target& target);

  /// The shared memory, in points, that holds a line of `length` twice and most lengths' tables.
  static constexpr std::int64_t room_for(std::int64_t length) { return length * 5 / 2; }

  [[nodiscard]] KernelInstance kernel() const;

  /// Launches `kernel` once, or twice for a long signal. If other kernels have to serve the call,
  /// this returns false and launches nothing.
  [[nodiscard]] bool issue(const kernels::TransformArguments& call, Launcher& launcher,
                           std::size_t kernel) const;

 private:
  using Pass = kernels::FactoredPassArguments;

  [[nodiscard]] bool can_stage() const { return !fixed_ && room_for(bucket_.points / 2) > room_; }

  [[nodiscard]] std::optional<kernels::Rounds> rounds_for(const Factors& primes,
                                                          std::int64_t sheets,
                                                          std::int64_t lines_in_sheet,
                                                          bool interleaved) const;
  [[nodiscard]] std::optional<Pass> joined(const kernels::TransformArguments& call,
                                           const Factors& primes) const;
  [[nodiscard]] std::optional<Pass> whole(kernels::TransformArguments call,
                                          const Factors& primes) const;
  [[nodiscard]] std::optional<Pass> stage(const kernels::TransformArguments& call,
                                          const Factors& primes, int lines, bool is_first) const;

  struct Fixed {
    FixedLine line;
    int lines;
    int occupancy;
  };

  TransformProblem bucket_;
  std::optional<Fixed> fixed_;
  int radix_set_;
  int threads_;
  int room_;
  int multiprocessors_;
  int shared_memory_limit_;
};

}  // namespace structjit::ops::fft
