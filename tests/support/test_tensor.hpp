#pragma once

#include <functional>
#include <memory>
#include <random>
#include <vector>

#include <structjit/structjit.hpp>

#include "core/dtype.hpp"

namespace structjit::testing {

/// Elements in row-major order.
using Values = std::vector<Exact>;

/// Ways to lie in memory.
enum class Placement {
  dense,
  padded,      ///< A slice of rows that are three elements wider.
  offset,      ///< One element past an aligned address.
  transposed,  ///< Column-major.
  flipped,     ///< With negative strides.
  sparse,      ///< Every second element.
};

/// A tensor of any type and placement. It starts as NaN, and so do the gaps and margins around it.
class TestTensor {
 public:
  TestTensor(const Stream& stream, DType dtype, const Dims& shape,
             Placement placement = Placement::dense);

  /// Returns the values as they are stored, after rounding.
  Values write(const Values& values);
  void poison();

  /// Also checks that nothing was written outside the tensor.
  [[nodiscard]] Values read() const;

  [[nodiscard]] const TensorView<void>& view() const { return view_; }
  [[nodiscard]] const TensorView<const void>& input() const { return input_; }
  [[nodiscard]] std::size_t size() const { return offsets_.size(); }

 private:
  void upload(const std::vector<unsigned char>& bytes);

  Stream stream_;
  std::int64_t capacity_ = 0;
  std::vector<std::int64_t> offsets_;
  std::shared_ptr<void> memory_;
  TensorView<void> view_;
  TensorView<const void> input_;
};

/// Both parts are uniform in (-1, 1).
Values random_values(std::size_t count, std::mt19937_64& random);

/// For each element of `shape`, its index in a row-major tensor that broadcasts from `from`.
std::vector<std::int64_t> broadcast_indices(const Dims& from, const Dims& shape);

/// The relative error in norm, or a quarter of that in the largest element if that is more.
/// Infinite if there is a NaN.
double error_of(const Values& actual, const Values& expected);

}  // namespace structjit::testing
