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
/// `Wide` is what an element is computed in, and `Real` is one part of that. A type that is
/// narrower converts its bits, or on the CPU a Vector of them.
template <class T>
struct TypeTraits;

template <class WideType, class RealType>
struct ComputedIn {
  using Wide = WideType;
  using Real = RealType;
};

template <>
struct TypeTraits<float> : ComputedIn<float, float> {};
template <>
struct TypeTraits<double> : ComputedIn<double, double> {};
template <class Real>
struct TypeTraits<Complex<Real>> : ComputedIn<Complex<Real>, Real> {};
template <>
struct TypeTraits<Half> : ComputedIn<float, float> {
  static auto from_bits(auto bits) { return float_from_half(bits); }
  static auto to_bits(auto value) { return half_from_float(value); }
};
template <>
struct TypeTraits<BFloat> : ComputedIn<float, float> {
  static auto from_bits(auto bits) { return float_from_bfloat(bits); }
  static auto to_bits(auto value) { return bfloat_from_float(value); }
};

template <class T>
using Wide = typename TypeTraits<T>::Wide;
template <class T>
using RealOf = typename TypeTraits<T>::Real;
template <class T>
inline constexpr bool kIs16Bit = sizeof(T) == 2;

/// N elements of type T, as they are computed with.
template <class T, int N>
using Lanes = Conditional<kIsComplex<T>, Complex<Vector<RealOf<T>, N>>, Vector<RealOf<T>, N>>;

template <class T>
Wide<T> widen(T element) {
  if constexpr (kIs16Bit<T>) {
    return TypeTraits<T>::from_bits(element.bits);
  } else {
    return element;
  }
}

template <class T>
T narrow(Wide<T> value) {
  if constexpr (kIs16Bit<T>) {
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
