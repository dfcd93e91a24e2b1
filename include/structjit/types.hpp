#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

#include <structjit/export.hpp>

namespace structjit {

/// The last two are for indices and masks. Nothing computes in them.
enum class DType { f32, f64, f16, bf16, c64, c128, i32, boolean };

/// IEEE 754 binary16, for storage. Conversion rounds to nearest, ties to even.
struct STRUCTJIT_API f16 {
  std::uint16_t bits;

  f16() = default;
  explicit f16(float value) noexcept;
  explicit operator float() const noexcept;
};

/// bfloat16, for storage. Conversion rounds to nearest, ties to even.
struct STRUCTJIT_API bf16 {
  std::uint16_t bits;

  bf16() = default;
  explicit bf16(float value) noexcept;
  explicit operator float() const noexcept;
};

using c64 = std::complex<float>;
using c128 = std::complex<double>;

template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, f16> ||
                  std::is_same_v<T, bf16> || std::is_same_v<T, c64> || std::is_same_v<T, c128>;

/// What a tensor can hold.
template <class T>
concept Storable = Element<T> || std::is_same_v<T, std::int32_t> || std::is_same_v<T, bool>;

template <Storable T>
inline constexpr DType dtype_of = std::is_same_v<T, float>    ? DType::f32
                                  : std::is_same_v<T, double> ? DType::f64
                                  : std::is_same_v<T, f16>    ? DType::f16
                                  : std::is_same_v<T, bf16>   ? DType::bf16
                                  : std::is_same_v<T, c64>    ? DType::c64
                                  : std::is_same_v<T, c128>   ? DType::c128
                                  : std::is_same_v<T, bool>   ? DType::boolean
                                                              : DType::i32;

/// The type that sums of T are kept in: float for the 16-bit types, and otherwise T.
template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, f16> || std::is_same_v<T, bf16>, float, T>;

namespace detail {
template <class View, class T>
concept Holds = std::is_same_v<std::remove_const_t<View>, T> && (Element<T> || !Storable<T>);

template <class View, class T>
concept HoldsOrWidens = Holds<View, T> || Holds<View, Accumulator<T>>;
}  // namespace detail

}  // namespace structjit
