#include <bit>
#include <cmath>

#include "tests/support/testing.hpp"

using namespace structjit;

namespace {

/// Every value survives a round trip, and each halfway point goes to the even neighbour.
template <class T>
void check_rounding(std::uint16_t infinity_bits) {
  int faults = 0;
  for (std::uint16_t bits = 0; bits + 1 < infinity_bits; ++bits) {
    const auto low = static_cast<float>(std::bit_cast<T>(bits));
    const auto high = static_cast<float>(std::bit_cast<T>(static_cast<std::uint16_t>(bits + 1)));
    const float middle = low + (high - low) / 2;
    faults += T(low).bits != bits || T(-low).bits != (bits | 0x8000);
    faults += T(middle).bits != bits + bits % 2;
    faults += T(std::nextafter(middle, low)).bits != bits;
    faults += T(std::nextafter(middle, high)).bits != bits + 1;
  }
  CHECK(faults == 0);
  CHECK(T(INFINITY).bits == infinity_bits);
  CHECK(std::isnan(static_cast<float>(T(std::bit_cast<float>(0x7f800001)))));
}

}  // namespace

TEST_CASE("types: f16 rounds to nearest, ties to even") {
  check_rounding<f16>(0x7c00);
  CHECK(f16(1.F).bits == 0x3c00);
  CHECK(f16(0x1p-24F).bits == 1);
  CHECK(static_cast<float>(f16(65519.F)) == 65504);
  CHECK(static_cast<float>(f16(65520.F)) == INFINITY);
}

TEST_CASE("types: bf16 rounds to nearest, ties to even") {
  check_rounding<bf16>(0x7f80);
  CHECK(static_cast<float>(bf16(0.999F)) == 1);
}

TEST_CASE("types: e4m3 rounds to nearest, ties to even, and saturates") {
  const auto value_of = [](int bits) {
    const int exponent = bits >> 3;
    return std::ldexp(static_cast<float>(bits % 8 + (exponent > 0 ? 8 : 0)),
                      std::max(exponent, 1) - 10);
  };
  int faults = 0;
  for (int bits = 0; bits < 0x7e; ++bits) {
    const float low = value_of(bits);
    const float high = value_of(bits + 1);
    const float middle = (low + high) / 2;
    faults += Float8E4M3(low).bits != bits || Float8E4M3(-low).bits != (bits | 0x80);
    faults += static_cast<float>(Float8E4M3(-high)) != -high;
    faults += Float8E4M3(middle).bits != bits + bits % 2;
    faults += Float8E4M3(std::nextafter(middle, low)).bits != bits;
    faults += Float8E4M3(std::nextafter(middle, high)).bits != bits + 1;
  }
  CHECK(faults == 0);
  CHECK(static_cast<float>(Float8E4M3(465.F)) == 448);
  CHECK(static_cast<float>(Float8E4M3(-INFINITY)) == -448);
  CHECK(std::isnan(static_cast<float>(Float8E4M3(NAN))));
}
