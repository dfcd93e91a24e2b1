#pragma once

#ifdef __CUDACC__
#include "kit/simd/cuda_vector.hpp"
#else
#include "kit/simd/cpu_vector.hpp"
#endif

// The element types, and the types that arithmetic on them is done in.
namespace structjit::kernels {

struct Half {
  u16 bits;
};

struct BFloat {
  u16 bits;
};

/// FP8 E4M3. It has no infinity, so narrowing saturates at 448.
struct Float8 {
  u8 bits;
};

/// NVRTC 12 has no constant expression for it.
inline float infinity() { return bit_cast<float>(0x7f800000U); }
inline float not_a_number() { return bit_cast<float>(~0U); }

/// `Part` is a real or a Vector.
template <class Part>
struct Complex {
  Part re;
  Part im;

  Complex() = default;
  Complex(Part real, Part imaginary) : re(real), im(imaginary) {}
  explicit Complex(float real) : re(Part(real)), im(Part(0)) {}

  friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
  friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
  friend Complex operator*(Complex a, Complex b) {
    return {multiply_add(a.re, b.re, -(a.im * b.im)), multiply_add(a.re, b.im, a.im * b.re)};
  }
  friend Complex multiply_add(Complex a, Complex b, Complex c) {
    return {multiply_add(a.re, b.re, multiply_add(-a.im, b.im, c.re)),
            multiply_add(a.re, b.im, multiply_add(a.im, b.re, c.im))};
  }
  friend Complex exponential(Complex a) {
    const Part radius = exponential(a.re);
    return {radius * cosine(a.im), radius * sine(a.im)};
  }
  /// The larger of the two parts: within a factor of the square root of 2 of the modulus.
  friend Part magnitude(Complex a) { return larger(magnitude(a.re), magnitude(a.im)); }
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class Part>
inline constexpr bool kIsComplex<Complex<Part>> = true;

/// The table of element types, like the host's in core/dtype.hpp. No other type compiles.
///
/// `Wide` is what an element is computed in. A narrower type converts its bits, or on the CPU a
/// Vector of them.
template <class T>
struct TypeTraits;

template <class T>
struct ComputedIn {
  using Wide = T;
};

template <>
struct TypeTraits<float> : ComputedIn<float> {};
template <>
struct TypeTraits<double> : ComputedIn<double> {};
template <class Part>
struct TypeTraits<Complex<Part>> : ComputedIn<Complex<Part>> {};
template <class Real, int N>
struct TypeTraits<Vector<Real, N>> : ComputedIn<Vector<Real, N>> {};
template <>
struct TypeTraits<Half> : ComputedIn<float> {
  static auto from_bits(auto bits) { return float_from_half(bits); }
  static auto to_bits(auto value) { return half_from_float(value); }
};
template <>
struct TypeTraits<BFloat> : ComputedIn<float> {
  static auto from_bits(auto bits) { return float_from_bfloat(bits); }
  static auto to_bits(auto value) { return bfloat_from_float(value); }
};
template <>
struct TypeTraits<Float8> : ComputedIn<float> {
  static auto from_bits(auto bits) { return float_from_float8(bits); }
  static auto to_bits(auto value) { return float8_from_float(value); }
};

template <class T>
inline constexpr bool kIs16Bit = kSame<T, Half> || kSame<T, BFloat>;

template <class T>
using Wide = typename TypeTraits<T>::Wide;

template <class T>
using RealOf =
    Conditional<kSame<Wide<T>, double> || kSame<Wide<T>, Complex<double>>, double, float>;

/// N elements of type T, as they are computed with.
template <class T, int N>
using Lanes = Conditional<kIsComplex<T>, Complex<Vector<RealOf<T>, N>>, Vector<RealOf<T>, N>>;

template <class T>
Wide<T> widen(T element) {
  if constexpr (kIs16Bit<T> || kSame<T, Float8>) {
    return TypeTraits<T>::from_bits(element.bits);
  } else {
    return element;
  }
}

template <class T>
T narrow(Wide<T> value) {
  if constexpr (kIs16Bit<T> || kSame<T, Float8>) {
    return {TypeTraits<T>::to_bits(value)};
  } else {
    return value;
  }
}

/// An element of an array that holds T or, if `wide`, Wide<T>.
template <class T>
Wide<T> read_element(const void* data, i64 offset, bool wide) {
  if (kIs16Bit<T> && !wide) return widen(static_cast<const T*>(data)[offset]);
  return static_cast<const Wide<T>*>(data)[offset];
}

template <class T>
void write_element(void* data, i64 offset, bool wide, Wide<T> value) {
  if (kIs16Bit<T> && !wide) {
    static_cast<T*>(data)[offset] = narrow<T>(value);
  } else {
    static_cast<Wide<T>*>(data)[offset] = value;
  }
}

template <class Value>
auto get_lane(const Value& value, int lane) {
  if constexpr (kIsComplex<Value>) {
    return Complex<decltype(+value.re[lane])>(value.re[lane], value.im[lane]);
  } else {
    return value[lane];
  }
}

template <class Value, class Element>
void set_lane(Value& value, int lane, Element element) {
  if constexpr (kIsComplex<Value>) {
    value.re[lane] = element.re;
    value.im[lane] = element.im;
  } else {
    value[lane] = element;
  }
}

/// Lanes that all hold `element`.
template <class Value, class Element>
Value broadcast(Element element) {
  if constexpr (kIsComplex<Value>) {
    using Part = decltype(Value::re);
    return {Part(element.re), Part(element.im)};
  } else {
    return Value(element);
  }
}

template <class Value>
Value conjugate(Value value) {
  if constexpr (kIsComplex<Value>) value.im = -value.im;
  return value;
}

}  // namespace structjit::kernels
