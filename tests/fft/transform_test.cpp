#include <algorithm>
#include <numbers>

#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/fft/signals.hpp"
#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

enum class Transform { fft, ifft, rfft, irfft, dct, dst };

void run(const Stream& stream, Transform transform, bool adjoint, const DctOptions& options,
         const TestTensor& from, const TestTensor& to) {
  constexpr std::array kNames{"fft", "ifft", "rfft", "irfft", "dct", "dst"};
  const std::string name =
      concat(kNames.at(static_cast<std::size_t>(transform)), adjoint ? "_backward" : "");
  const detail::Arg input(adjoint ? "grad_y" : "x", from.input());
  const detail::Arg output(adjoint ? "grad_x" : "y", to.view());
  if (transform >= Transform::dct) {
    detail::transform(stream, name.c_str(), input, output, options);
  } else {
    detail::transform(stream, name.c_str(), input, output,
                      FftOptions{options.axis, options.n, options.norm});
  }
}

struct Case {
  Transform transform;
  Dims shape;  ///< Of the forward call's input.
  DctOptions options{};
  DType real = DType::f32;
  Placement placement = Placement::dense;
  bool adjoint = false;
};

/// SciPy's definitions. Where a result is real, it is the real part of the product.
class Matrix {
 public:
  Matrix(const Case& own, int64_t n) : own_(own), n_(n), roots_(8 * n) {
    const auto period = static_cast<double>(own.transform < Transform::dct ? n : 2 * n);
    const bool inverse = own.transform == Transform::ifft || own.transform == Transform::irfft;
    const FftNorm norm = own.options.norm;
    scale_ = norm == FftNorm::ortho                   ? 1 / std::sqrt(period)
             : inverse == (norm == FftNorm::backward) ? 1 / period
                                                      : 1;
    edge_ = own.options.orthogonalize.value_or(norm == FftNorm::ortho) ? std::numbers::sqrt2 : 1;
  }

  Exact operator()(int64_t k, int64_t t) const { return t < n_ ? scale_ * entry(k, t) : 0; }

 private:
  [[nodiscard]] Exact entry(int64_t k, int64_t t) const {
    if (own_.transform == Transform::ifft) return std::conj(roots_(8 * k * t));
    if (own_.transform == Transform::irfft)
      return (2 * t > n_ ? 0.0 : t == 0 || 2 * t == n_ ? 1.0 : 2.0) * std::conj(roots_(8 * k * t));
    if (own_.transform < Transform::dct) return roots_(8 * k * t);
    const bool sine = own_.transform == Transform::dst;
    const auto wave = [&](int64_t angle) {
      return sine ? -2 * roots_(angle).imag() : 2 * roots_(angle).real();
    };
    const int64_t edge = sine ? n_ - 1 : 0;
    if (own_.options.type == 2) return wave(2 * (k + sine) * (2 * t + 1)) / (k == edge ? edge_ : 1);
    if (own_.options.type == 3)
      return wave(2 * (t + sine) * (2 * k + 1)) * (t == edge ? edge_ / 2 : 1);
    return wave((2 * k + 1) * (2 * t + 1));
  }

  const Case& own_;
  int64_t n_;
  Roots roots_;
  double scale_;
  double edge_;
};

/// Every output of a short transform is compared, and a sample of a long one's.
void check(const Stream& stream, const Case& own) {
  const int axis = (own.options.axis + own.shape.size()) % own.shape.size();
  const int64_t n = own.options.n.value_or(own.shape[axis]);
  INFO(concat("transform ", static_cast<int>(own.transform), " of type ", own.options.type, ", ",
              own.real, own.shape, ", axis ", axis, ", n ", n, ", norm ",
              static_cast<int>(own.options.norm), ", placement ", static_cast<int>(own.placement),
              own.adjoint ? ", adjoint" : ""));
  const DType complex = own.transform < Transform::dct ? complex_of(own.real) : own.real;
  std::pair<DType, Dims> from{own.transform == Transform::rfft ? own.real : complex, own.shape};
  std::pair<DType, Dims> to{own.transform == Transform::irfft ? own.real : complex, own.shape};
  to.second[axis] = own.transform == Transform::rfft ? n / 2 + 1 : n;
  if (own.adjoint) std::swap(from, to);
  std::mt19937_64 random(n);
  RandomTensor x(stream, from.first, from.second, random, own.placement);
  TestTensor y(stream, to.first, to.second, own.placement);

  const Matrix matrix(own, n);
  const int64_t step = contiguous_strides(own.shape)[axis];
  const int64_t inputs = from.second[axis];
  const int64_t outputs = to.second[axis];
  const std::set<int64_t> places =
      spread(std::max<int64_t>((1 << 20) / (inputs + 1), 5), std::ssize(y));
  Values expected;
  for (const int64_t place : places) {
    const int64_t k = place / step % outputs;
    const int64_t first = place / step / outputs * inputs * step + place % step;
    Exact sum = 0;
    for (int64_t t = 0; t < inputs; ++t)
      sum += x.values[first + t * step] * (own.adjoint ? std::conj(matrix(t, k)) : matrix(k, t));
    expected.push_back(is_complex(to.first) ? sum : sum.real());
  }

  DctOptions options = own.options;
  options.n = n;
  const auto compare = [&](TestTensor& result) {
    const Values all = result.read();
    CHECK(std::ranges::all_of(all, [](Exact value) { return std::isfinite(std::norm(value)); }));
    Values actual;
    for (const int64_t place : places) actual.push_back(all[place]);
    CHECK(error_of(actual, expected) <= tolerance_of(own.real));
    result.poison();
  };
  for_each_transform_candidate(
      stream, [&](const Stream& on) { run(on, own.transform, own.adjoint, options, x, y); },
      [&] { compare(y); });
  if (from == to) {
    run(stream, own.transform, own.adjoint, options, x, x);
    compare(x);
  }
}

constexpr std::array<std::pair<Transform, int>, 10> kKinds{{{Transform::fft, 2},
                                                            {Transform::ifft, 2},
                                                            {Transform::rfft, 2},
                                                            {Transform::irfft, 2},
                                                            {Transform::dct, 2},
                                                            {Transform::dct, 3},
                                                            {Transform::dct, 4},
                                                            {Transform::dst, 2},
                                                            {Transform::dst, 3},
                                                            {Transform::dst, 4}}};

void check_kinds(const Stream& stream, DType real, std::initializer_list<int64_t> lengths,
                 std::size_t first = 0, std::size_t stride = 1) {
  for (const int64_t n : lengths) {
    for (std::size_t i = first; i < kKinds.size(); i += stride)
      check(stream, {kKinds[i].first, {3, n}, {.type = kKinds[i].second}, real});
  }
}

/// Compares every output, of 2^first_bits to 2^last_bits points.
void check_powers(const Stream& stream, DType dtype, int first_bits, int last_bits,
                  int stride = 1) {
  for (int bits = first_bits; bits <= last_bits; bits += stride) {
    INFO(bits);
    std::mt19937_64 random(bits);
    const int64_t n = int64_t{1} << bits;
    const Dims shape{bits < 10 ? 301 : bits < 17 ? 3 : 1, n};
    const RandomTensor x(stream, dtype, shape, random);
    TestTensor y(stream, dtype, shape);
    Values expected;
    for (auto row = x.values.begin(); row != x.values.end(); row += n)
      std::ranges::copy(textbook_fft({row, row + n}), std::back_inserter(expected));
    for_each_transform_candidate(
        stream, [&](const Stream& on) { run(on, Transform::fft, false, {}, x, y); },
        [&] {
          CHECK(error_of(y.read(), expected) <= tolerance_of(dtype));
          y.poison();
        });
  }
}

}  // namespace

DEVICE_TEST("fft: 1 to 512 points") { check_powers(stream, DType::c64, 0, 9); }
DEVICE_TEST("fft: 1024 to 65536 points") { check_powers(stream, DType::c64, 10, 16); }
DEVICE_TEST("fft: 2^17 to 2^20 points") { check_powers(stream, DType::c64, 17, 20); }
DEVICE_TEST("fft: 2^21 and 2^22 points") { check_powers(stream, DType::c64, 21, 22); }
DEVICE_TEST("fft: short doubles") { check_powers(stream, DType::c128, 1, 10, 3); }
DEVICE_TEST("fft: long doubles") { check_powers(stream, DType::c128, 12, 15); }
DEVICE_TEST("fft: every kind, of 1 and 2 points") { check_kinds(stream, DType::f32, {1, 2}); }
DEVICE_TEST("fft: every kind, of 4 and 7 points") { check_kinds(stream, DType::f32, {4, 7}); }
DEVICE_TEST("fft: every kind, of 1024 points") { check_kinds(stream, DType::f32, {1024}); }
DEVICE_TEST("fft: every kind, of doubles") {
  // One bucket has more lengths than it keeps tables for, so the first of them comes again.
  for (int64_t n = 33; n < 64; ++n) check_kinds(stream, DType::f64, {n});
  check_kinds(stream, DType::f64, {33, 128});
}
DEVICE_TEST("fft: ifft, dct and dst of about 1000 points, with every radix and with large primes") {
  check_kinds(stream, DType::f32, {625, 686, 729, 768, 961, 1000, 1001, 1018, 1021}, 1, 4);
}
DEVICE_TEST(
    "fft: a batch of 1000 points that is too large for the cache, and one that lies apart") {
  check(stream, {Transform::ifft, {301, 1000}});
  check(stream, {Transform::ifft, {1000, 3}, {.axis = 0}});
}
DEVICE_TEST("fft: rfft and a dct of 32768 points") {
  check_kinds(stream, DType::f32, {32768}, 2, 4);
}
DEVICE_TEST("fft: real transforms of 65536 points") {
  check_kinds(stream, DType::f32, {65536}, 2, 2);
}
DEVICE_TEST("fft: real inverses of 65536 points") {
  check_kinds(stream, DType::f32, {65536}, 3, 2);
}
DEVICE_TEST("fft: a long prime length") { check_kinds(stream, DType::f32, {100003}, 0, 7); }
DEVICE_TEST("fft: long lengths of doubles") {
  check_kinds(stream, DType::f64, {20001, 19683, 22050}, 3, 10);
}

namespace {

void check_options(const Stream& stream, int64_t n, int64_t signals = 2) {
  for (const auto& [transform, type] : kKinds) {
    for (const bool adjoint : {false, true}) {
      for (const int64_t length : {n, n - 5, n + 3}) {
        const auto norm = static_cast<FftNorm>(length % 3);
        check(stream, {.transform = transform,
                       .shape = {signals, length},
                       .options = {.type = type, .n = n, .norm = norm},
                       .adjoint = adjoint});
        check(stream, {.transform = transform,
                       .shape = {signals, length},
                       .options = {.type = type,
                                   .n = n,
                                   .norm = norm,
                                   .orthogonalize = norm != FftNorm::ortho},
                       .adjoint = adjoint});
      }
    }
  }
}

}  // namespace

DEVICE_TEST("fft: norms, padding, cropping and adjoints of a power of two") {
  check_options(stream, 32);
}

DEVICE_TEST("fft: norms, padding, cropping and adjoints of other lengths") {
  check_options(stream, 13);
  check_options(stream, 14);
}

DEVICE_TEST("fft: norms, padding, cropping and adjoints of many short signals") {
  for (const int64_t n : {32, 21, 22}) check_options(stream, n, 37);
}

DEVICE_TEST("fft: many signals of every short length") {
  for (int64_t n = 2; n <= 70; ++n) {
    check(stream, {Transform::fft, {19, n}});
    check(stream, {Transform::rfft, {33, n}});
  }
}

DEVICE_TEST("fft: many signals of a few hundred doubles, with small primes and with large ones") {
  for (const auto& [transform, type] : kKinds) {
    for (const int64_t n : {131, 210, 243, 254})
      check(stream, {transform, {35, n}, {.type = type}, DType::f64});
  }
}

DEVICE_TEST("fft: each radix first and later, and large primes in every round") {
  for (const int64_t n : {11 * 13, 13 * 13, 14 * 14, 15 * 15, 12 * 12, 9 * 9 * 11, 3 * 16 * 16,
                          2 * 127, 17 * 19, 23 * 29, 3 * 17 * 17, 7 * 7 * 17})
    check(stream, {Transform::fft, {5, n}});
  check(stream, {Transform::fft, {2, 17 * 17 * 19}});
}

DEVICE_TEST("fft: enough signals to fill each block, and leave the last one part empty") {
  for (const int64_t n : {3, 23, 48, 150, 202}) {
    const int64_t signals = 400'000 / n | 1;
    check(stream, {Transform::ifft, {signals, n}});
    check(stream, {Transform::rfft, {signals, n}});
    check(stream, {Transform::irfft, {n, signals}, {.axis = 0}});
  }
  check(stream, {Transform::rfft, {1000, 45, 3}, {.axis = 1}});
}

DEVICE_TEST("fft: every kind, of lengths with small factors that are too long for a block") {
  check_kinds(stream, DType::f32, {44100, 45 * 19 * 49});
}

DEVICE_TEST("fft: long lengths with small factors, cropped, padded and along each axis") {
  for (const int axis : {0, 1}) {
    for (const int64_t length : {47000, 49000}) {
      const Dims shape = axis == 0 ? Dims{length, 3} : Dims{2, length, 2};
      check(stream, {Transform::fft, shape, {.axis = axis, .n = 48000}});
      check(stream, {Transform::rfft, shape, {.axis = axis, .n = 48000}});
    }
  }
}

namespace {

/// Enough of them for a GPU to compile the length in. The last block is part empty.
int64_t many_signals(int64_t n) { return ((1 << 20) / n + 2) | 1; }

}  // namespace

DEVICE_TEST("fft: large batches of every kind, of even lengths") {
  for (const auto& [transform, type] : kKinds) {
    const int64_t n = type == 3 ? 1536 : 1000;
    check(stream, {transform, {many_signals(n), n}, {.type = type}});
  }
}

DEVICE_TEST("fft: large batches of odd lengths and of doubles") {
  for (const Transform transform : {Transform::rfft, Transform::irfft, Transform::dct})
    check(stream, {transform, {many_signals(315), 315}});
  check(stream, {Transform::ifft, {many_signals(1200), 1200}, {}, DType::f64});
  check(stream, {Transform::rfft, {many_signals(14000), 14000}, {}, DType::f64});
}

DEVICE_TEST("fft: large batches of lengths from one round to the most that fit on chip") {
  for (const int64_t n : {3, 12, 60, 143, 1536, 3 * 7 * 7 * 7 * 7, 15625, 16200})
    check(stream, {Transform::fft, {many_signals(n), n}});
}

DEVICE_TEST("fft: large batches that are cropped, padded, strided and along each axis") {
  constexpr int64_t kN = 360;
  const int64_t signals = many_signals(kN);
  for (const Transform transform : {Transform::fft, Transform::rfft}) {
    for (const Placement placement : kPlacements)
      check(stream, {transform, {signals, kN}, {}, DType::f32, placement});
    check(stream, {transform, {signals, kN - 7}, {.n = kN}});
    check(stream, {transform, {signals, kN + 7}, {.n = kN, .norm = FftNorm::ortho}});
    check(stream, {transform, {signals / 3 + 1, kN, 3}, {.axis = 1}});
  }
}

DEVICE_TEST("fft: a prime length, in a few signals and in many") {
  for (const auto& [signals, n] :
       {std::pair<int64_t, int64_t>(2, 1021), {600, 1021}, {2, 16411}, {19, 16411}})
    check(stream, {Transform::ifft, {signals, n}});
}

DEVICE_TEST("fft: many signals, for several workers, along each axis") {
  check(stream, {Transform::rfft, {1001, 400}});
  check(stream, {Transform::ifft, {2, 360, 301}, {.axis = 1}});
  check(stream, {Transform::dct, {4096, 21}, {.axis = 0}});
}

DEVICE_TEST("fft: every placement and axis") {
  for (const Placement placement : kPlacements) {
    for (const int axis : {0, 1, -1}) {
      for (const Transform transform :
           {Transform::fft, Transform::rfft, Transform::irfft, Transform::dct}) {
        for (const int64_t n : {32, 13, 12}) {
          check(
              stream,
              {transform, {32, 15, 34}, {.axis = axis, .n = n}, DType::f32, placement, axis == 1});
        }
      }
    }
  }
}

DEVICE_TEST("fft: a NaN stays in its own signal") {
  for (const auto& [signals, n] :
       {std::pair<int64_t, int64_t>(3, 35), {3, 50}, {3, 61}, {17, 35}}) {
    std::vector<c128> samples(signals * n, 1);
    samples[2 * n - 1] = std::numeric_limits<double>::quiet_NaN();
    Buffer<c128> x(stream, {signals, n}, samples);
    fft(stream, x.view(), x.view());
    const std::vector<c128> y = x.download(stream);
    for (int64_t k = 0; k < n; ++k) {
      const double expected = k == 0 ? static_cast<double>(n) : 0;
      CHECK(std::abs(y[k] - expected) < 1e-12);
      CHECK(std::isnan(std::norm(y[n + k])));
      CHECK(std::abs(y[2 * n + k] - expected) < 1e-12);
    }
  }
}

DEVICE_TEST("fft: a long transform along the first axis") {
  check(stream, {Transform::fft, {65536, 3}, {.axis = 0}});
}

DEVICE_TEST("fft: typed calls, an empty batch and an empty input") {
  Buffer<float> x(stream, {4}, std::vector<float>{1, 2, 3, 4});
  Buffer<c64> y(stream, {3}, std::vector<c64>(3, 7));
  rfft(stream, x.view(), y.view());
  CHECK(std::abs(y.download(stream)[1] - c64(-2, 2)) < 1e-6);
  irfft_backward(stream, x.view(), y.view());
  CHECK(std::abs(y.download(stream)[1] - c64(-1, 1)) < 1e-6);
  rfft(stream, TensorView<float>(stream.device(), nullptr, {0}), y.view(), {.n = 4});
  CHECK(y.download(stream) == std::vector<c64>(3));
  const TensorView<c64> none(stream.device(), nullptr, {0, 8});
  CHECK(prepare(stream, [&](const Stream& on) { fft(on, none, none); }).empty());
}
