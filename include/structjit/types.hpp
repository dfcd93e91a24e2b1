#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

#include <structjit/export.hpp>

// CUDA's own element types. cuComplex is float2, and cuDoubleComplex double2.
// NOLINTBEGIN(bugprone-reserved-identifier)
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier)
struct float2;
struct double2;

namespace structjit {

/// Nothing computes in the last four, which are for indices, masks and the pages of a KV cache.
enum class DType { f32, f64, f16, bf16, c64, c128, i32, boolean, i64, e4m3 };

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

/// OCP's FP8 E4M3, for storage: PyTorch's float8_e4m3fn. It has NaN but no infinity. Conversion
/// rounds to nearest, ties to even, and saturates at 448.
struct STRUCTJIT_API Float8E4M3 {
  std::uint8_t bits;

  Float8E4M3() = default;
  explicit Float8E4M3(float value) noexcept;
  explicit operator float() const noexcept;
};

using c64 = std::complex<float>;
using c128 = std::complex<double>;

template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, f16> ||
                  std::is_same_v<T, bf16> || std::is_same_v<T, c64> || std::is_same_v<T, c128>;

/// What a tensor can hold.
template <class T>
concept Storable = Element<T> || std::is_same_v<T, std::int32_t> || std::is_same_v<T, bool> ||
                   std::is_same_v<T, std::int64_t> || std::is_same_v<T, Float8E4M3>;

template <Storable T>
inline constexpr DType dtype_of = std::is_same_v<T, float>    ? DType::f32
                                  : std::is_same_v<T, double> ? DType::f64
                                  : std::is_same_v<T, f16>    ? DType::f16
                                  : std::is_same_v<T, bf16>   ? DType::bf16
                                  : std::is_same_v<T, c64>    ? DType::c64
                                  : std::is_same_v<T, c128>   ? DType::c128
                                  : std::is_same_v<T, bool>   ? DType::boolean
                                  : sizeof(T) == 1            ? DType::e4m3
                                  : sizeof(T) == 8            ? DType::i64
                                                              : DType::i32;

/// The type that sums of T are kept in: float for the 16-bit types, and otherwise T.
template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, f16> || std::is_same_v<T, bf16>, float, T>;

namespace detail {
f16 element_for(const __half*);
bf16 element_for(const __nv_bfloat16*);
c64 element_for(const float2*);
c128 element_for(const double2*);

/// The element type that has the bits, and the constness, of one of CUDA's.
template <class Cuda, class Own = decltype(element_for(static_cast<Cuda*>(nullptr)))>
using ElementFor = std::conditional_t<std::is_const_v<Cuda>, const Own, Own>;

template <class Cuda, class T>
concept StandsFor =
    std::is_same_v<ElementFor<Cuda>, T> || std::is_same_v<const ElementFor<Cuda>, T>;

template <class View, class T>
concept Holds = std::is_same_v<std::remove_const_t<View>, T> && (Element<T> || !Storable<T>);

template <class View, class T>
concept HoldsOrWidens = Holds<View, T> || Holds<View, Accumulator<T>>;
}  // namespace detail

}  // namespace structjit
