#pragma once

#include <cmath>
#include <optional>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

// For tests of operations on [batch, time, channels].
namespace structjit::testing {

/// A TestTensor, and in float64 what it holds or is expected to hold.
class Mirrored {
 public:
  /// If `time_last`, the second of three axes is innermost in memory.
  Mirrored(const Stream& stream, DType dtype, const Dims& shape,
           Placement placement = Placement::dense, bool time_last = false)
      : time_last_(time_last),
        tensor_(stream, dtype, swapped(shape), placement),
        strides_(swapped(contiguous_strides(swapped(shape)))),
        view_(stream.device(), dtype, tensor_.view().data(), shape,
              swapped(tensor_.view().strides())),
        values_(tensor_.size()) {}

  /// Uniform within 1 of `middle`.
  void draw(std::mt19937_64& random, double middle = 0) {
    values_ = random_values(values_.size(), random);
    for (Exact& value : values_) value = value.real() + middle;
    upload();
  }
  void upload() { values_ = tensor_.write(values_); }
  void poison() { tensor_.poison(); }

  template <class... Index>
  double& operator()(Index... index) {
    std::int64_t at = 0;
    int axis = 0;
    ((at += index * strides_[axis++]), ...);
    return reinterpret_cast<double*>(&values_.at(at))[0];
  }

  void check(std::string_view name) const {
    INFO(name);
    CHECK(error_of(tensor_.read(), values_) <= tolerance_of(view_.dtype()));
  }

  [[nodiscard]] Values read() const { return tensor_.read(); }
  [[nodiscard]] const Values& expected() const { return values_; }
  Values& expected() { return values_; }
  [[nodiscard]] const TensorView<void>& view() const { return view_; }
  [[nodiscard]] TensorView<const void> input() const { return view_; }

 private:
  [[nodiscard]] Dims swapped(Dims dims) const {
    if (time_last_) std::swap(dims[1], dims[2]);
    return dims;
  }

  bool time_last_;
  TestTensor tensor_;
  Dims strides_;
  TensorView<void> view_;
  Values values_;
};

/// Offsets or slots on the device. It is absent if there are none.
class DeviceIndices {
 public:
  DeviceIndices(const Stream& stream, const std::vector<std::int32_t>& values) {
    if (!values.empty()) buffer_.emplace(stream, Dims{std::ssize(values)}, values);
  }

  [[nodiscard]] std::optional<TensorView<const std::int32_t>> view() const {
    if (!buffer_) return {};
    return buffer_->view();
  }

 private:
  std::optional<Buffer<std::int32_t>> buffer_;
};

/// Each row of the batch, or with offsets the parts of its only row.
inline std::vector<std::array<std::int64_t, 3>> rows_and_ranges(
    std::int64_t batch, std::int64_t length, const std::vector<std::int32_t>& offsets) {
  std::vector<std::array<std::int64_t, 3>> all;
  for (std::int64_t row = 0; row < batch && offsets.empty(); ++row) all.push_back({row, 0, length});
  for (std::size_t i = 1; i < offsets.size(); ++i) all.push_back({0, offsets[i - 1], offsets[i]});
  return all;
}

inline double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double exact_silu(double x) { return x * exact_sigmoid(x); }
inline double exact_silu_slope(double x) {
  return exact_sigmoid(x) + exact_silu(x) * exact_sigmoid(-x);
}

}  // namespace structjit::testing
