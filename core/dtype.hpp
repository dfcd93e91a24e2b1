#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <structjit/types.hpp>

namespace structjit {

struct TypeTraits {
  std::string_view name;           ///< As files store it.
  std::string_view template_name;  ///< As the kernel templates spell it.
  int bytes;
  DType accumulator;  ///< What it is computed in.
  DType real;         ///< The type of one part of an accumulator.
  double tolerance;   ///< The relative error that a result may have against float64.
};

/// In the order of DType.
inline constexpr std::array<TypeTraits, 10> kTypeTraits{{
    {"f32", "float", 4, DType::f32, DType::f32, 1e-5},
    {"f64", "double", 8, DType::f64, DType::f64, 1e-12},
    {"f16", "Half", 2, DType::f32, DType::f32, 2e-3},
    {"bf16", "BFloat", 2, DType::f32, DType::f32, 1.5e-2},
    {"c64", "Complex<float>", 8, DType::c64, DType::f32, 1e-5},
    {"c128", "Complex<double>", 16, DType::c128, DType::f64, 1e-12},
    {"int32", "int", 4, DType::i32, DType::i32, 0},
    {"bool", "bool", 1, DType::boolean, DType::boolean, 0},
    {"int64", "i64", 8, DType::i64, DType::i64, 0},
    {"e4m3", "Float8", 1, DType::f32, DType::f32, 0x1p-4},
}};

/// A caller can cast any number to a DType.
constexpr bool is_known(DType dtype) {
  return static_cast<std::size_t>(dtype) < kTypeTraits.size();
}

[[noreturn]] void refuse_type(DType dtype);

constexpr const TypeTraits& traits_of(DType dtype) {
  if (!is_known(dtype)) refuse_type(dtype);
  return kTypeTraits[static_cast<std::size_t>(dtype)];
}

/// The names of the types of arithmetic, which come first.
inline constexpr auto kDTypeNames = [] {
  std::array<std::string_view, 6> names;
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = kTypeTraits[i].name;
  return names;
}();

constexpr int size_of(DType dtype) { return traits_of(dtype).bytes; }
constexpr DType accumulator_of(DType dtype) { return traits_of(dtype).accumulator; }
constexpr double tolerance_of(DType dtype) { return traits_of(dtype).tolerance; }
constexpr DType real_of(DType dtype) { return traits_of(dtype).real; }
constexpr DType complex_of(DType dtype) {
  return real_of(dtype) == DType::f64 ? DType::c128 : DType::c64;
}
constexpr int real_size_of(DType dtype) { return size_of(real_of(dtype)); }
constexpr bool is_index(DType dtype) { return tolerance_of(dtype) == 0; }
constexpr bool is_arithmetic(DType dtype) { return dtype <= DType::c128; }
constexpr bool is_16_bit(DType dtype) { return size_of(dtype) == 2; }
constexpr bool is_complex(DType dtype) { return accumulator_of(dtype) != traits_of(dtype).real; }

/// Holds any element exactly. References compute in it.
using Exact = std::complex<double>;

Exact read_element(DType dtype, const void* data, std::int64_t index);

/// Rounds to the type. A real type drops the imaginary part.
void write_element(DType dtype, void* data, std::int64_t index, Exact value);

}  // namespace structjit
