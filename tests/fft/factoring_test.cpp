#include "runtime/ops/fft/cpu/factoring.hpp"
#include "core/arithmetic.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;

namespace {

auto matrix_for(int points, int lanes) {
  return ops::fft::best_matrix(points, ceil_power_of_two(2 * std::int64_t{points}), lanes);
}

}  // namespace

TEST_CASE("fft factoring: small prime factors make a matrix, and a large one a chirp") {
  for (const int lanes : {2, 4, 8, 16}) {
    for (const int points : {3, 5, 7, 22, 31, 400, 729, 1000, 1001, 44100, 10'000'000})
      CHECK(matrix_for(points, lanes).has_value());
    for (const int points : {131, 1018, 1021, 100'003})
      CHECK_FALSE(matrix_for(points, lanes).has_value());
  }
}

TEST_CASE("fft factoring: signals go abreast only where the kernel has their radices") {
  for (const int lanes : {2, 4, 8, 16}) {
    for (const int points : {6, 30, 400, 1000})
      CHECK(ops::fft::abreast_beats_chirp(points, lanes, ceil_power_of_two(2 * points), lanes));
    for (const int points : {131, 262, 1021})
      CHECK_FALSE(ops::fft::abreast_beats_chirp(points, lanes, ceil_power_of_two(2 * points), 1));
  }
}

TEST_CASE("fft factoring: a matrix has all the points, and the kernel has its radices") {
  for (int points = 1; points < 5000; ++points) {
    const auto shape = matrix_for(points, 8);
    if (!shape) continue;
    REQUIRE(shape->points() == points);
    for (int left : {shape->rows, shape->columns}) {
      for (; left > 1; left /= kernels::next_radix(left)) {
        REQUIRE(left % kernels::next_radix(left) == 0);
        REQUIRE(kernels::next_radix(left) <= kernels::kLargestRadix);
      }
    }
  }
}
