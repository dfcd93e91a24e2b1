#pragma once

#include "kit/basics.hpp"

// The Hadamard matrix of each order. Users bake these into their weights, so none may ever change.
// The library includes this file too.
namespace structjit::kernels {

inline constexpr int kLargestOrder = 256;

constexpr bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

/// By Euler's criterion: 1 for a square, -1 for any other number, and 0 for 0.
constexpr int legendre_symbol(int number, int prime) {
  int power = 1;
  int square = (number % prime + prime) % prime;
  for (int exponent = prime / 2; exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) power = power * square % prime;
    square = square * square % prime;
  }
  return power > 1 ? -1 : power;
}

/// Sylvester's matrix for a power of two. Otherwise it is Paley's first, if order - 1 is a prime,
/// or else his second, over the field of order / 2 - 1 elements.
class HadamardMatrix {
 public:
  explicit constexpr HadamardMatrix(int order) : order_(order) {
    if (is_sylvester() || order % 4 != 0) return;
    if (is_prime(order - 1)) {
      prime_ = order - 1;
    } else if (order % 8 == 4) {
      const int elements = order / 2 - 1;
      if (is_prime(elements)) prime_ = elements;
      for (int root = 3; root * root <= elements; ++root) {
        if (root * root == elements && is_prime(root)) prime_ = root;
      }
      while (prime_ > 0 && legendre_symbol(non_square_, prime_) >= 0) ++non_square_;
    }
  }

  [[nodiscard]] constexpr bool exists() const { return is_sylvester() || prime_ > 0; }

  [[nodiscard]] constexpr bool is_negative(int row, int column) const {
    if (is_sylvester()) {
      bool is_odd = false;
      for (int bits = row & column; bits != 0; bits &= bits - 1) is_odd = !is_odd;
      return is_odd;
    }
    if (prime_ == order_ - 1) {
      if (row == 0 || column == 0) return row > 0;
      return legendre_symbol(row - column, prime_) < 0;
    }
    // Each entry of a conference matrix becomes a block of 2 by 2.
    const int i = row / 2;
    const int j = column / 2;
    if (i == j) return row % 2 + column % 2 > 0;
    const bool is_negated = i > 0 && j > 0 && character(i - 1, j - 1) < 0;
    return is_negated != (row % 2 + column % 2 == 2);
  }

 private:
  [[nodiscard]] constexpr bool is_sylvester() const { return (order_ & (order_ - 1)) == 0; }

  /// The quadratic character of the difference of two elements. In a field of p^2, element a + p b
  /// is a + b sqrt(non_square_), and it is a square if its norm is one modulo p.
  [[nodiscard]] constexpr int character(int first, int second) const {
    if (prime_ == order_ / 2 - 1) return legendre_symbol(first - second, prime_);
    const int a = first % prime_ - second % prime_;
    const int b = first / prime_ - second / prime_;
    return legendre_symbol(a * a - non_square_ * b * b, prime_);
  }

  int order_;
  int prime_ = 0;
  int non_square_ = 2;
};

}  // namespace structjit::kernels
