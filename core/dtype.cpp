#include "core/dtype.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/text.hpp"

namespace structjit {
namespace {

/// Drops the low `shift` bits, rounding to nearest, ties to even.
std::uint32_t round_off(std::uint32_t bits, int shift) {
  const std::uint32_t odd = (bits >> shift) & 1;
  return (bits + (1U << (shift - 1)) - 1 + odd) >> shift;
}

constexpr std::uint32_t kHalfToFloatBias = (127 - 15) << 23;

std::uint32_t half_bits_of_magnitude(float magnitude) {
  if (std::isnan(magnitude)) return 0x7e00;
  if (magnitude >= 65520.0F) return 0x7c00;
  // Floats in [0.5, 1) are 2^-24 apart, as subnormal halves are, so the addition rounds.
  if (magnitude < 0x1p-14F) return std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7ff;
  return round_off(std::bit_cast<std::uint32_t>(magnitude) - kHalfToFloatBias, 13);
}

std::uint32_t float8_bits_of_magnitude(float magnitude) {
  if (std::isnan(magnitude)) return 0x7f;
  // Floats from 2^14 on are 2^-9 apart, as E4M3's subnormals are.
  if (magnitude < 0x1p-6F) return std::bit_cast<std::uint32_t>(magnitude + 0x1p14F) & 0xf;
  constexpr std::uint32_t kBias = (127 - 7) << 23;
  return round_off(std::bit_cast<std::uint32_t>(std::min(magnitude, 448.0F)) - kBias, 20);
}

}  // namespace

f16::f16(float value) noexcept
    : bits(static_cast<std::uint16_t>((std::signbit(value) ? 0x8000 : 0) |
                                      half_bits_of_magnitude(std::fabs(value)))) {}

f16::operator float() const noexcept {
  const std::uint32_t magnitude = bits & 0x7fffU;
  float value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x7c00) {
    value = std::bit_cast<float>((magnitude << 13) | 0x7f800000U);
  } else if (magnitude >= 0x400) {
    value = std::bit_cast<float>((magnitude << 13) + kHalfToFloatBias);
  }
  return (bits & 0x8000) != 0 ? -value : value;
}

bf16::bf16(float value) noexcept
    : bits(static_cast<std::uint16_t>(
          std::isnan(value) ? 0x7fc0 : round_off(std::bit_cast<std::uint32_t>(value), 16))) {}

bf16::operator float() const noexcept { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

Float8E4M3::Float8E4M3(float value) noexcept
    : bits(static_cast<std::uint8_t>((std::signbit(value) ? 0x80 : 0) |
                                     float8_bits_of_magnitude(std::fabs(value)))) {}

Float8E4M3::operator float() const noexcept {
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  // In a half's fields the same bits mean a 256th of the value.
  f16 half{};
  half.bits = static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7);
  return 256 * static_cast<float>(half);
}

void refuse_type(DType dtype) {
  fail(ErrorCode::invalid_type, "no element type has the number ", static_cast<int>(dtype));
}

Exact read_element(DType dtype, const void* data, std::int64_t index) {
  switch (dtype) {
    case DType::f32: return static_cast<const float*>(data)[index];
    case DType::f64: return static_cast<const double*>(data)[index];
    case DType::f16: return static_cast<float>(static_cast<const f16*>(data)[index]);
    case DType::bf16: return static_cast<float>(static_cast<const bf16*>(data)[index]);
    case DType::c64: return static_cast<const c64*>(data)[index];
    case DType::c128: return static_cast<const c128*>(data)[index];
    case DType::i32: return static_cast<const std::int32_t*>(data)[index];
    case DType::i64: return static_cast<double>(static_cast<const std::int64_t*>(data)[index]);
    case DType::boolean: return static_cast<const char*>(data)[index] != 0 ? 1 : 0;
    case DType::e4m3: return static_cast<float>(static_cast<const Float8E4M3*>(data)[index]);
  }
  return {};
}

void write_element(DType dtype, void* data, std::int64_t index, Exact value) {
  const auto real = static_cast<float>(value.real());
  switch (dtype) {
    case DType::f32: static_cast<float*>(data)[index] = real; break;
    case DType::f64: static_cast<double*>(data)[index] = value.real(); break;
    case DType::f16: static_cast<f16*>(data)[index] = f16(real); break;
    case DType::bf16: static_cast<bf16*>(data)[index] = bf16(real); break;
    case DType::c128: static_cast<c128*>(data)[index] = value; break;
    case DType::c64: static_cast<c64*>(data)[index] = c64(value); break;
    case DType::i32:
      static_cast<std::int32_t*>(data)[index] = static_cast<std::int32_t>(value.real());
      break;
    case DType::i64:
      static_cast<std::int64_t*>(data)[index] = static_cast<std::int64_t>(value.real());
      break;
    case DType::boolean: static_cast<bool*>(data)[index] = value.real() != 0; break;
    case DType::e4m3: static_cast<Float8E4M3*>(data)[index] = Float8E4M3(real); break;
  }
}

}  // namespace structjit
