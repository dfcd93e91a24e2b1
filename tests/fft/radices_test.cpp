#include "runtime/ops/fft/cuda/factored_passes.hpp"

#include <algorithm>
#include <set>

#include "core/arithmetic.hpp"
#include "fft/cuda/factored/arguments.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::ops::fft;

namespace {

bool is_factored(int length) {
  const auto primes = primes_of(length);
  return primes && beats_chirp(*primes, static_cast<int>(ceil_power_of_two(2 * length)));
}

std::vector<int> rounds_of(int length) {
  const Factors radices = radices_of(primes_of(length).value_or(Factors()));
  return {radices.all().begin(), radices.all().end()};
}

}  // namespace

TEST_CASE("fft radices: small prime factors make rounds on a GPU, and a large one a chirp") {
  for (const int length : {1, 23, 45, 119, 392, 1000, 1001, 44100, 10'000'000})
    CHECK(is_factored(length));
  for (const int length : {509, 1021, 1042, 100'003}) CHECK_FALSE(is_factored(length));
}

TEST_CASE("fft radices: the rounds are few, and start with the large primes and the odd radices") {
  CHECK(rounds_of(1).empty());
  CHECK(rounds_of(108) == std::vector{9, 12});
  CHECK(rounds_of(392) == std::vector{7, 7, 8});
  CHECK(rounds_of(1000) == std::vector{10, 10, 10});
  CHECK(rounds_of(16 * 17 * 3) == std::vector{17, 6, 8});
}

TEST_CASE("fft radices: the rounds of a length, and its two halves, have all its points") {
  for (int length = 1; length < 20'000; ++length) {
    const auto primes = primes_of(length);
    if (!primes) continue;
    const Factors radices = radices_of(*primes);
    REQUIRE(radices.product() == length);
    for (const int radix : radices.all()) {
      REQUIRE(radix > 1);
      REQUIRE((kernels::has_butterfly(radix) || std::ranges::count(primes->all(), radix) > 0));
    }
    const auto [less, more] = halves_of(*primes);
    REQUIRE(less.product() * more.product() == length);
    REQUIRE(less.product() <= more.product());
  }
}

TEST_CASE("fft radices: the powers of a generator meet each pair of opposite remainders once") {
  for (int prime = kernels::kLargestRadixInRegisters + 1; prime < 600; ++prime) {
    const auto primes = primes_of(prime);
    if (!primes || primes->all().size() > 1) continue;
    std::set<int> met;
    for (int i = 0, power = 1; i < prime / 2; ++i, power = power * generator_of(prime) % prime)
      met.insert(std::min(power, prime - power));
    CHECK(std::ssize(met) == prime / 2);
  }
}

TEST_CASE("fft radices: a Divisor is exact for every item of a block") {
  constexpr kernels::u32 kMostItems = 1 << 15;
  for (kernels::u32 value = 1; value < kMostItems; ++value) {
    const auto divisor = kernels::Divisor::of(static_cast<int>(value));
    const kernels::u32 last = kMostItems / value * value;
    REQUIRE(divisor.quotient(last) == last / value);
    REQUIRE(divisor.quotient(last - 1) == last / value - 1);
  }
}
