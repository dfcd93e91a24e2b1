#include <structjit/fftn.hpp>

#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// The definition, for images of `shape` that are padded or cut to `rows` by `columns`.
Values planar_dft(const Values& x, const Dims& shape, int64_t rows, int64_t columns) {
  const Roots down(rows);
  const Roots across(columns);
  Values y(shape[0] * rows * columns);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t image = i / (shape[1] * shape[2]);
    const int64_t row = i / shape[2] % shape[1];
    const int64_t column = i % shape[2];
    for (int64_t k = 0; k < rows * columns && row < rows && column < columns; ++k)
      y[image * rows * columns + k] +=
          x[i] * down(k / columns * row) * across(k % columns * column);
  }
  return y;
}

}  // namespace

DEVICE_TEST("fft: two axes, in every placement and in place") {
  std::mt19937_64 random(0);
  const Dims shape{3, 16, 12};
  for (const Placement placement : kPlacements) {
    RandomTensor x(stream, DType::c64, shape, random, placement);
    TestTensor cut(stream, DType::c64, {3, 12, 16}, placement);
    fftn(stream, x.input(), cut.view(), {.sizes = Dims{12, 16}});
    CHECK(error_of(cut.read(), planar_dft(x.values, shape, 12, 16)) <= tolerance_of(DType::c64));

    fft2(stream, x.input(), x.view());
    CHECK(error_of(x.read(), planar_dft(x.values, shape, 16, 12)) <= tolerance_of(DType::c64));
    // Divided by n, the adjoint is the inverse.
    fft2_backward(stream, x.input(), x.view(), {.norm = FftNorm::forward});
    CHECK(error_of(x.read(), x.values) <= tolerance_of(DType::c64));
  }
}

DEVICE_TEST("fft: two axes, under every candidate") {
  std::mt19937_64 random(1);
  const Dims shape{2, 32, 32};
  const RandomTensor x(stream, DType::c64, shape, random);
  TestTensor y(stream, DType::c64, shape);
  const Values expected = planar_dft(x.values, shape, 32, 32);
  for_each_transform_candidate(
      stream, [&](const Stream& on) { fft2(on, x.input(), y.view()); },
      [&] {
        CHECK(error_of(y.read(), expected) <= tolerance_of(DType::c64));
        y.poison();
      });
}

DEVICE_TEST("fft: real transforms along several axes are undone by their inverses") {
  std::mt19937_64 random(2);
  const Dims shape{12, 2, 16};
  const RandomTensor x(stream, DType::f32, shape, random);
  const TestTensor half(stream, DType::c64, {7, 2, 16});
  TestTensor back(stream, DType::f32, shape);
  rfftn(stream, x.input(), half.view(), {.axes = Dims{2, 0}});
  irfftn(stream, half.input(), back.view(), {.axes = Dims{2, 0}});
  CHECK(error_of(back.read(), x.values) <= tolerance_of(DType::f32));

  const DctnOptions options{.type = 3, .axes = Dims{0, 2}};
  dctn(stream, x.input(), back.view(), options);
  idctn(stream, back.input(), back.view(), options);
  CHECK(error_of(back.read(), x.values) <= tolerance_of(DType::f32));
}

DEVICE_TEST("fft: bad axes and sizes are named") {
  const TestTensor x(stream, DType::c64, {4, 4});
  const TestTensor y(stream, DType::c64, {4, 4});
  const auto refuses = [&](const FftnOptions& options, const char* words) {
    CHECK_THROWS_WITH_AS(fftn(stream, x.input(), y.view(), options), doctest::Contains(words),
                         Error);
  };
  refuses({.axes = Dims{0, -2}}, "axis 0 twice");
  refuses({.axes = Dims{int64_t{1} << 32}}, "axes has 4294967296");
  refuses({.axes = Dims{}}, "has 0 axes");
  refuses({.sizes = Dims{4, 4, 4}}, "has 3 axes");
  refuses({.axes = Dims{0}, .sizes = Dims{4, 4}}, "2 sizes for 1 axes");
  refuses({.sizes = Dims{4, 0}}, "n = 0");
  refuses({.sizes = Dims{4, 8}}, "y has shape");
}
