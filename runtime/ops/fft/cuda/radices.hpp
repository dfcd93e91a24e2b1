#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

// How the length of a GPU transform is taken apart. Each call does it, so nothing here allocates.
namespace structjit::ops::fft {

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

}  // namespace structjit::ops::fft
