#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <structjit/types.hpp>

namespace structjit {

/// The types of arithmetic, in the order of DType. These spellings are stored in files.
inline constexpr std::array<std::string_view, 6> kDTypeNames{"f32",  "f64", "f16",
                                                             "bf16", "c64", "c128"};

constexpr bool is_index(DType dtype) { return dtype == DType::i32 || dtype == DType::boolean; }

constexpr bool is_16_bit(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }

constexpr int size_of(DType dtype) {
  if (dtype == DType::c128) return 16;
  if (is_16_bit(dtype)) return 2;
  if (dtype == DType::boolean) return 1;
  return dtype == DType::f32 || dtype == DType::i32 ? 4 : 8;
}

/// The bytes of one real part of an accumulator.
constexpr int real_size_of(DType dtype) {
  return dtype == DType::f64 || dtype == DType::c128 ? 8 : 4;
}

constexpr DType accumulator_of(DType dtype) { return is_16_bit(dtype) ? DType::f32 : dtype; }

/// The relative error that a result of this type may have against float64.
constexpr double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
    case DType::c128: return 1e-12;
    case DType::f16: return 2e-3;
    case DType::bf16: return 1.5e-2;
    default: return 1e-5;
  }
}

/// Holds any element exactly. References compute in it.
using Exact = std::complex<double>;

Exact read_element(DType dtype, const void* data, std::int64_t index);

/// Rounds to the type. A real type drops the imaginary part.
void write_element(DType dtype, void* data, std::int64_t index, Exact value);

}  // namespace structjit
