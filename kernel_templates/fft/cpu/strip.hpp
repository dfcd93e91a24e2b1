#pragma once

#include "fft/cpu/matrix_shape.hpp"
#include "fft/cpu/points.hpp"

namespace structjit::kernels {

/// Transforms of a run-time length, one in each lane, by Stockham's method.
template <class Real, int kLanes>
class StripTransform {
  using Point = Complex<Real>;
  using Part = Vector<Real, kLanes>;
  using Value = Complex<Part>;
  static constexpr int kAnyOddRadix = kLargestRadix;

 public:
  /// Root j is exp(-2 pi i j / length).
  StripTransform(int length, const Point* roots) : length_(length), roots_(roots) {}

  /// Overwrites both arrays, and returns the one that has the result.
  [[gnu::noinline]] Value* operator()(Value* values, Value* spare) const {
    for (int done = 1; done < length_;) {
      const int radix = next_radix(length_ / done);
      switch (radix) {
        case 2: round<2>(radix, done, values, spare); break;
        case 3: round<3>(radix, done, values, spare); break;
        case 4: round<4>(radix, done, values, spare); break;
        case 5: round<5>(radix, done, values, spare); break;
        case 7: round<7>(radix, done, values, spare); break;
        case 8: round<8>(radix, done, values, spare); break;
        default: round<kAnyOddRadix>(radix, done, values, spare);
      }
      Value* written = spare;
      spare = values;
      values = written;
      done *= radix;
    }
    return values;
  }

 private:
  /// The rounds so far have radices whose product is `done`.
  template <int kRadix>
  void round(int any_radix, int done, const Value* __restrict from, Value* __restrict to) const {
    const int radix = kRadix == kAnyOddRadix ? any_radix : kRadix;
    const int stride = length_ / radix;
#pragma nounroll
    for (int first = 0; first < stride; first += done) {
#pragma nounroll
      for (int row = 0; row < done; ++row) {
        const auto read = [&](int r) { return from[first + row + r * stride]; };
        const auto write = [&](int r, Value value) {
          if (r > 0 && first > 0) value = value * broadcast<Value>(roots_[r * first]);
          to[first * radix + row + r * done] = value;
        };
        if constexpr (kRadix % 2 == 0) {
          even_butterfly<kRadix>(read, write);
        } else {
          odd_butterfly<kRadix / 2>(radix, stride, read, write);
        }
      }
    }
  }

  template <int kRadix, class Read, class Write>
  [[gnu::always_inline]] static void even_butterfly(const Read& read, const Write& write) {
    Value values[kRadix];
#pragma unroll
    for (int r = 0; r < kRadix; ++r) values[r] = read(r);
    small_transform<kRadix, Real>(values);
#pragma unroll
    for (int r = 0; r < kRadix; ++r) write(r, values[r]);
  }

  /// By the definition. Terms j and -j share their products, and so do results k and -k.
  template <int kMostPairs, class Read, class Write>
  [[gnu::always_inline]] void odd_butterfly(int radix, int stride, const Read& read,
                                            const Write& write) const {
    const int pairs = radix / 2;
    Value sums[kMostPairs];
    Value differences[kMostPairs];
    const Value first = read(0);
    Value total = first;
    for (int j = 0; j < pairs; ++j) {
      sums[j] = read(j + 1) + read(radix - 1 - j);
      differences[j] = read(j + 1) - read(radix - 1 - j);
      total = total + sums[j];
    }
    write(0, total);
    for (int k = 1; k <= pairs; ++k) {
      Value cosines = first;
      Value sines(0);
      for (int j = 0, angle = k; j < pairs; ++j, angle += angle + k < radix ? k : k - radix) {
        const Point root = roots_[angle * stride];
        cosines = plus_multiple(cosines, sums[j], Part(root.re));
        sines = plus_multiple(sines, differences[j], Part(root.im));
      }
      write(k, cosines + times_i(sines));
      write(radix - k, cosines - times_i(sines));
    }
  }

  static Value plus_multiple(Value sum, Value term, Part factor) {
    return {multiply_add(term.re, factor, sum.re), multiply_add(term.im, factor, sum.im)};
  }

  int length_;
  const Point* roots_;
};

}  // namespace structjit::kernels
