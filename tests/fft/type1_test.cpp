// DCT 1 and DST 1 against their definitions.

#include <numbers>

#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// What input t adds to output k, as SciPy's manual has it.
double entry(bool is_sine, bool inverse, const DctOptions& options, int64_t k, int64_t t) {
  const int64_t n = *options.n;
  const int64_t half = is_sine ? n + 1 : n - 1;
  const FftNorm dividing = inverse ? FftNorm::backward : FftNorm::forward;
  const double scale = options.norm == FftNorm::ortho ? 1 / std::sqrt(2 * half)
                       : options.norm == dividing     ? ratio(1, 2 * half)
                                                      : 1;
  if (is_sine) return scale * 2 * std::sin(std::numbers::pi * ratio((k + 1) * (t + 1), half));
  const double root = *options.orthogonalize ? std::numbers::sqrt2 : 1;
  return scale * (t % half == 0 ? root : 2) / (k % half == 0 ? root : 1) *
         std::cos(std::numbers::pi * ratio(k * t, half));
}

/// Along the middle axis of `shape`.
void check(const Stream& stream, const std::string& name, const Dims& shape,
           const DctOptions& options, Placement placement, DType dtype = DType::f32) {
  const int64_t n = *options.n;
  INFO(concat(name, " of ", shape, ", n ", n, ", placement ", static_cast<int>(placement)));
  const auto [outers, length, inners] = std::tuple(shape[0], shape[1], shape[2]);
  std::mt19937_64 random(n);
  const RandomTensor x(stream, dtype, shape, random, placement);
  const RandomTensor grad_y(stream, dtype, {outers, n, inners}, random, placement);
  Values expected(grad_y.size());
  Values expected_gradient(x.size());
  for (int64_t k = 0; k < n; ++k) {
    for (int64_t t = 0; t < std::min(n, length); ++t) {
      const double weight = entry(name.ends_with("st"), name.starts_with('i'), options, k, t);
      for (int64_t signal = 0; signal < outers * inners; ++signal) {
        const int64_t from = (signal / inners * length + t) * inners + signal % inners;
        const int64_t to = (signal / inners * n + k) * inners + signal % inners;
        expected[to] += weight * x.values[from];
        expected_gradient[from] += weight * grad_y.values[to];
      }
    }
  }

  const TestTensor y(stream, dtype, {outers, n, inners}, placement);
  detail::transform(stream, name.c_str(), {"x", x.input()}, {"y", y.view()}, options);
  CHECK(error_of(y.read(), expected) <= tolerance_of(dtype));
  const TestTensor grad_x(stream, dtype, shape, placement);
  detail::transform(stream, (name + "_backward").c_str(), {"grad_x", grad_x.view()},
                    {"grad_y", grad_y.input()}, options);
  CHECK(error_of(grad_x.read(), expected_gradient) <= tolerance_of(dtype));
  if (n != length) return;
  detail::transform(stream, name.c_str(), {"x", x.input()}, {"y", x.view()}, options);
  CHECK(error_of(x.read(), expected) <= tolerance_of(dtype));
}

DctOptions type1(int64_t n, FftNorm norm = FftNorm::backward, bool orthogonalize = false) {
  return {.type = 1, .axis = 1, .n = n, .norm = norm, .orthogonalize = orthogonalize};
}

}  // namespace

DEVICE_TEST("fft: type 1 with every norm and placement, cut, padded and in place") {
  std::size_t turn = 0;
  for (const char* name : {"dct", "dst", "idct", "idst"}) {
    for (const FftNorm norm : {FftNorm::backward, FftNorm::ortho, FftNorm::forward}) {
      for (const bool orthogonalize : {false, true}) {
        for (const int64_t n : {19, 22, 27}) {
          const Placement placement = kPlacements[turn % kPlacements.size()];
          check(stream, name, {3, 22, 1 + 4 * static_cast<int64_t>(turn++ / 7 % 2)},
                type1(n, norm, orthogonalize), placement);
        }
        ++turn;
      }
    }
  }
}

DEVICE_TEST("fft: type 1 at its shortest, and in double precision") {
  check(stream, "dct", {4, 2, 1}, type1(2, FftNorm::ortho, true), Placement::dense);
  check(stream, "dst", {4, 1, 1}, type1(1), Placement::dense);
  check(stream, "dct", {2, 513, 1}, type1(513), Placement::dense, DType::f64);
  check(stream, "dst", {2, 511, 1}, type1(511), Placement::dense, DType::f64);
}

DEVICE_TEST("fft: type 1 of more signals than one group holds") {
  const int64_t group = (stream.device() == Device::cpu() ? 1 << 18 : 1 << 22) / 16;
  check(stream, "dct", {2, 9, group + 3}, type1(9), Placement::dense);
  check(stream, "dst", {group / 32 + 1, 7, 32}, type1(7), Placement::dense);
}
