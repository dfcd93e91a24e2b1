#include "runtime/ops/fft/cuda/radices.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "fft/cuda/factored/arguments.hpp"
#include "runtime/ops/fft/remembered.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::kLargestRadixInRegisters;

constexpr int kLargestPrime = 509;

constexpr int find_generator(int prime) {
  for (int generator = 2;; ++generator) {
    int order = 1;
    for (int power = generator; power != 1 && power != prime - 1; ++order)
      power = power * generator % prime;
    if (order == prime / 2) return generator;
  }
}

constexpr auto kGenerators = [] {
  std::array<int, kLargestPrime + 1> generators{};
  for (int number = kLargestRadixInRegisters + 1; number <= kLargestPrime; ++number) {
    int trial = 2;
    while (number % trial != 0) ++trial;
    if (trial == number) generators.at(static_cast<std::size_t>(number)) = find_generator(number);
  }
  return generators;
}();

/// Gives each small prime to the least of `rounds` radices. Nothing, if the kernel lacks one.
std::optional<Factors> gathered(const Factors& primes, int rounds) {
  Factors radices;
  for (int round = 0; round < rounds; ++round) radices.add(1);
  for (const int prime : primes.all()) {
    if (prime > kLargestRadixInRegisters) continue;
    if (rounds == 0) return {};
    int& least = *std::ranges::min_element(radices.all());
    least *= prime;
    if (!kernels::has_butterfly(least)) return {};
  }
  return radices;
}

std::optional<Factors> find_primes(int length) {
  Factors primes;
  for (int trial = 2; trial <= kLargestPrime && trial * trial <= length;
       trial += trial == 2 ? 1 : 2) {
    for (; length % trial == 0; length /= trial) primes.add(trial);
  }
  if (length > kLargestPrime) return {};
  if (length > 1) primes.add(length);
  std::ranges::reverse(primes.all());
  return primes;
}

Factors find_radices(int length) {
  const Factors primes = find_primes(length).value();
  // The first round has no twiddles, which cost a large prime most.
  Factors radices;
  for (const int prime : primes.all())
    if (prime > kLargestRadixInRegisters) radices.add(prime);

  std::optional<Factors> small;
  for (int rounds = 0; !small; ++rounds) small = gathered(primes, rounds);
  // An early round writes with a stride of its radix, which meets fewer banks the more even it is.
  std::ranges::sort(small->all(), {}, [](int radix) {
    return std::pair(std::countr_zero(static_cast<unsigned>(radix)), radix);
  });
  for (const int radix : small->all()) radices.add(radix);
  return radices;
}

}  // namespace

int Factors::product() const {
  return std::accumulate(all().begin(), all().end(), 1, std::multiplies());
}

std::optional<Factors> primes_of(int length) { return remembered<find_primes>(length); }

std::pair<Factors, Factors> halves_of(const Factors& primes) {
  Factors less;
  Factors more;
  for (const int prime : primes.all()) {
    less.add(prime);
    if (less.product() > more.product()) std::swap(less, more);
  }
  return {less, more};
}

Factors radices_of(const Factors& primes) { return remembered<find_radices>(primes.product()); }

int generator_of(int prime) { return kGenerators.at(static_cast<std::size_t>(prime)); }

bool beats_chirp(const Factors& primes, int chirp_points) {
  // A cost is roughly in instructions.
  double for_each_point = 100;
  for (const int prime : primes.all())
    if (prime > kLargestRadixInRegisters) for_each_point += 2.2 * prime;
  const double for_each_chirp_point = std::max(20.0 * kernels::log2_of(chirp_points), 160.0);
  return for_each_point * primes.product() < for_each_chirp_point * chirp_points;
}

}  // namespace structjit::ops::fft
