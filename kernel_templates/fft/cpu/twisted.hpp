#pragma once

#include "fft/cpu/line.hpp"

namespace structjit::kernels {

/// Config::kBlocks arrays, each of Config::kPoints complex numbers. In time, block j has the points
/// from j * kPoints on. In frequency, block r has every kBlocks-th point from r on.
template <class Config, class Real = typename Config::Real>
struct Blocks {
  static constexpr int kBlocks = Config::kBlocks;
  static constexpr int kPoints = Config::kPoints;
  static constexpr int kLanes = Config::kLanes;
  using Value = Complex<Vector<Real, kLanes>>;

  void* memory;

  Split<Real> operator[](int block) const { return Split<Real>::in(memory, block, kPoints); }
  void* end() const { return (*this)[kBlocks].re; }

  /// Takes `source(frequency)`, a vector at a time, in their natural order.
  template <class Source>
  void deinterleave(const Source source) const {
    for (int k = 0; k < kPoints; k += kLanes) {
      Value values[kBlocks];
#pragma unroll
      for (int r = 0; r < kBlocks; ++r) values[r] = source(k * kBlocks + r * kLanes);
#pragma unroll
      for (int round = 1; round < kBlocks; round *= 2) {
        Value halves[kBlocks];
#pragma unroll
        for (int i = 0; i < kBlocks / 2; ++i) {
          const Value a = values[2 * i];
          const Value b = values[2 * i + 1];
          halves[i] = unzip<0>(a, b, IndicesBelow<kLanes>());
          halves[i + kBlocks / 2] = unzip<1>(a, b, IndicesBelow<kLanes>());
        }
#pragma unroll
        for (int r = 0; r < kBlocks; ++r) values[r] = halves[r];
      }
#pragma unroll
      for (int r = 0; r < kBlocks; ++r) (*this)[r].template store<kLanes>(k, values[r]);
    }
  }

  /// Writes the frequencies in their natural order.
  void interleave(Complex<Real>* to) const {
    for (int k = 0; k < kPoints; k += kLanes) {
      Value values[kBlocks];
#pragma unroll
      for (int r = 0; r < kBlocks; ++r) values[r] = (*this)[r].template load<kLanes>(k);
#pragma unroll
      for (int round = 1; round < kBlocks; round *= 2) {
        Value zipped[kBlocks];
#pragma unroll
        for (int i = 0; i < kBlocks / 2; ++i) {
          const Value a = values[i];
          const Value b = values[i + kBlocks / 2];
          zipped[2 * i] = zip<0>(a, b, IndicesBelow<kLanes>());
          zipped[2 * i + 1] = zip<1>(a, b, IndicesBelow<kLanes>());
        }
#pragma unroll
        for (int r = 0; r < kBlocks; ++r) values[r] = zipped[r];
      }
#pragma unroll
      for (int r = 0; r < kBlocks; ++r)
        store_lanes<kLanes>(to + k * kBlocks + r * kLanes, values[r]);
    }
  }
};

/// The transform modulo x^n - i of ConvolutionArguments, blocked for the cache. One round of radix
/// kBlocks splits it into Lines that are independent, so each can be transformed, multiplied and
/// transformed back while it stays in the L1 cache. The inverse lacks the factor 1 / n.
///
/// Entry j of the first table of twiddles is exp(2 pi i j / (4 kBlocks)). Entry m of the table
/// r + 1 places after it is exp(-2 pi i m (r - 1/4) / n).
template <class Config>
class TwistedTransform {
  using Real = typename Config::Real;
  static constexpr int kBlocks = Config::kBlocks;
  static constexpr int kPoints = Config::kPoints;
  static constexpr int kLanes = Config::kLanes;

 public:
  using Value = typename Line<Config>::Value;

  template <class Call>
  TwistedTransform(const Workers<Call>& workers, i64 worker) : line_(workers, worker) {}

  void* further_memory() const { return line_.further_memory(); }

  /// The first round. `source(block, position)` is a vector of samples, which may lie in `to`.
  template <class Source>
  void split(const Source source, const Blocks<Config> to) const {
    const Split<Real> twist = line_.table(Table::first_twiddles);
#pragma nounroll
    for (int m = 0; m < kPoints; m += kLanes) {
      Value values[kBlocks];
#pragma unroll
      for (int j = 0; j < kBlocks; ++j) {
        const auto samples = source(j, m);
        if constexpr (kIsComplex<decltype(source(j, m))>) {
          values[j] = j == 0 ? samples : samples * broadcast<Value>(twist[j]);
        } else {
          values[j] = j == 0 ? Value(samples, 0) : scaled(broadcast<Value>(twist[j]), samples);
        }
      }
      small_transform<kBlocks, Real>(values);
#pragma unroll
      for (int r = 0; r < kBlocks; ++r) to[r].template store<kLanes>(m, values[r] * twiddles(r, m));
    }
  }

  /// Turns a block that `split` made into its frequencies.
  [[gnu::noinline]] void forward(const Split<Real> block) {
    line_.forward([block](int m) { return block.template load<kLanes>(m); },
                  [block](int k, Value value) { block.template store<kLanes>(k, value); });
  }

  /// Turns frequencies into a block for `join`. Exchanging the two parts reverses a transform's
  /// direction, and conjugates a factor.
  void inverse(const Split<Real> block) { forward(block.swapped()); }

  /// The last round, in place. Unless `kComplex`, it finds only the real parts.
  template <bool kComplex>
  void join(const Blocks<Config> blocks) const {
    const Split<Real> twist = line_.table(Table::first_twiddles);
#pragma nounroll
    for (int m = 0; m < kPoints; m += kLanes) {
      Value values[kBlocks];
#pragma unroll
      for (int r = 0; r < kBlocks; ++r)
        values[r] = blocks[r].swapped().template load<kLanes>(m) * twiddles(r, m);
      small_transform<kBlocks, Real>(values);
#pragma unroll
      for (int j = 0; j < kBlocks; ++j) {
        const Value swapped = j == 0 ? values[j] : values[j] * broadcast<Value>(twist[j]);
        store_lanes<kLanes>(blocks[j].re + m, swapped.im);
        if constexpr (kComplex) store_lanes<kLanes>(blocks[j].im + m, swapped.re);
      }
    }
  }

 private:
  Value twiddles(int r, int m) const {
    return Blocks<Config>{line_.table(Table::second_twiddles).re}[r].template load<kLanes>(m);
  }

  Line<Config> line_;
};

}  // namespace structjit::kernels
