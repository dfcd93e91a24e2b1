#include "tests/support/test_tensor.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/tensor_checks.hpp"

namespace structjit::testing {
namespace {

constexpr std::int64_t kMargin = 64;
constexpr unsigned char kPoison = 0xff;

Dims strides_for(const Dims& shape, Placement placement) {
  Dims strides = shape;
  std::int64_t stride = placement == Placement::sparse ? 2 : 1;
  for (int i = 0; i < shape.size(); ++i) {
    const int axis = placement == Placement::transposed ? i : shape.size() - 1 - i;
    strides[axis] = placement == Placement::flipped ? -stride : stride;
    stride *= shape[axis] + (placement == Placement::padded && i == 0 ? 3 : 0);
  }
  return strides;
}

std::vector<std::int64_t> offsets_of(const Dims& shape, const Dims& strides, std::int64_t origin) {
  std::vector<std::int64_t> offsets{origin};
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> longer;
    longer.reserve(offsets.size() * shape[axis]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace

TestTensor::TestTensor(const Stream& stream, DType dtype, const Dims& shape, Placement placement)
    : stream_(stream), view_(stream.device(), dtype, nullptr, {}, {}), input_(view_) {
  std::int64_t origin = kMargin + (placement == Placement::offset ? 1 : 0);
  if (placement == Placement::flipped) origin += element_count(shape);
  const Dims strides = strides_for(shape, placement);
  offsets_ = offsets_of(shape, strides, origin);
  capacity_ = (offsets_.empty() ? origin : std::ranges::max(offsets_)) + kMargin;
  memory_ = detail::allocate(stream.device(), dtype, {capacity_});
  view_ = {stream.device(), dtype, static_cast<char*>(memory_.get()) + origin * size_of(dtype),
           shape, strides};
  input_ = view_;
  poison();
}

void TestTensor::upload(const std::vector<unsigned char>& bytes) {
  detail::upload(stream_, bytes.data(), capacity_,
                 {stream_.device(), view_.dtype(), memory_.get(), {capacity_}, {1}});
}

void TestTensor::poison() {
  upload(std::vector<unsigned char>(capacity_ * size_of(view_.dtype()), kPoison));
}

Values TestTensor::write(const Values& values) {
  REQUIRE(values.size() == size());
  std::vector<unsigned char> bytes(capacity_ * size_of(view_.dtype()), kPoison);
  Values stored(size());
  for (std::size_t i = 0; i < size(); ++i) {
    write_element(view_.dtype(), bytes.data(), offsets_[i], values[i]);
    stored[i] = read_element(view_.dtype(), bytes.data(), offsets_[i]);
  }
  upload(bytes);
  return stored;
}

Values TestTensor::read() const {
  const int element_bytes = size_of(view_.dtype());
  std::vector<unsigned char> bytes(capacity_ * element_bytes);
  detail::download(stream_, {stream_.device(), view_.dtype(), memory_.get(), {capacity_}, {1}},
                   bytes.data(), capacity_);
  Values values(size());
  for (std::size_t i = 0; i < size(); ++i) {
    values[i] = read_element(view_.dtype(), bytes.data(), offsets_[i]);
    std::fill_n(bytes.begin() + offsets_[i] * element_bytes, element_bytes, kPoison);
  }
  CHECK_MESSAGE(std::ranges::count(bytes, kPoison) == std::ssize(bytes),
                "something was written outside the tensor");
  return values;
}

Values random_values(std::size_t count, std::mt19937_64& random) {
  std::uniform_real_distribution<double> uniform(-1, 1);
  Values values(count);
  for (Exact& value : values) value = {uniform(random), uniform(random)};
  return values;
}

std::vector<std::int64_t> broadcast_indices(const Dims& from, const Dims& shape) {
  const Dims dense = contiguous_strides(from);
  Dims strides;
  for (int axis = from.size() - shape.size(); axis < from.size(); ++axis) {
    strides.push_back(axis < 0 || from[axis] == 1 ? 0 : dense[axis]);
  }
  return offsets_of(shape, strides, 0);
}

double error_of(const Values& actual, const Values& expected) {
  REQUIRE(actual.size() == expected.size());
  double error_sum = 0;
  double expected_sum = 0;
  double error_peak = 0;
  double expected_peak = 0;
  const auto square = [](Exact z) { return z.real() * z.real() + z.imag() * z.imag(); };
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = square(actual[i] - expected[i]);
    error_sum += error;
    expected_sum += square(expected[i]);
    error_peak = std::max(error_peak, error);
    expected_peak = std::max(expected_peak, square(expected[i]));
  }
  if (std::isnan(error_sum)) return std::numeric_limits<double>::infinity();
  if (error_sum == 0) return 0;
  return std::max(std::sqrt(error_sum / expected_sum), std::sqrt(error_peak / expected_peak) / 4);
}

}  // namespace structjit::testing
