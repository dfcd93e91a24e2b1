#pragma once

#include <optional>
#include <random>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing::sparse {

enum class BiasAlong { none, rows, columns };

/// One random product. Its tiles are stored in a random order.
struct Scenario {
  DType dtype = DType::f32;
  int tile = 32;
  /// The shape in units of a tile, or of 24 if the tile size is 1. Where there are more than two,
  /// the second is empty, and the dense input that only it would meet is NaN.
  std::int64_t units_down = 5;
  std::int64_t units_across = 6;
  bool ragged = false;  ///< The last units lack a few rows and columns.
  double density = 0.5;
  bool skewed = false;  ///< The first and the fourth block rows and columns have every tile.
  double fill = 1;

  std::int64_t n = 136;
  bool vector = false;  ///< The dense operands have one axis.
  bool transpose = false;
  SparseRoute route = SparseRoute::tiles;
  StreamK stream_k = StreamK::automatic;
  BiasAlong bias = BiasAlong::none;
  bool wide_bias = false;
  Activation activation = Activation::none;

  /// Of b and c, or of the sampled product's left and right.
  Placement first = Placement::dense;
  Placement second = Placement::dense;
  Placement values = Placement::dense;
};

/// The matrix of a Scenario.
struct RandomMatrix {
  RandomMatrix(const Stream& stream, const Scenario& scenario, std::mt19937_64& random);

  /// Draws new values into the same memory.
  void refill(double fill, std::mt19937_64& random);

  /// Calls `visit(row, column, index in the values)` for each stored value that is not padding.
  void for_each_value(
      const std::function<void(std::int64_t, std::int64_t, std::size_t)>& visit) const;

  /// op(A) b in float64, where b has `n` columns.
  [[nodiscard]] Values times(const Values& b, std::int64_t n, bool transpose) const;

  SparsePattern pattern;
  TestTensor tensor;
  Values values;
};

/// A stream that takes the Config "shared", which the policy keeps for large products.
std::optional<Stream> sharing_or_skip(const Stream& stream, const Scenario& scenario);

/// Each checks every candidate against float64, and that it gives the same bits twice.
void check_spmm(const Stream& stream, const Scenario& scenario);
void check_sampled(const Stream& stream, const Scenario& scenario);

}  // namespace structjit::testing::sparse

#define STRUCTJIT_SPARSE_CASE(name, body, type, size) \
  DEVICE_TEST(name ", " #type " tiles of " #size) { body(stream, {structjit::DType::type, size}); }
#define STRUCTJIT_SPARSE_CASES(name, body)                                          \
  static void body(const structjit::Stream&, structjit::testing::sparse::Scenario); \
  STRUCTJIT_SPARSE_CASE(name, body, f32, 1)                                         \
  STRUCTJIT_SPARSE_CASE(name, body, f32, 16)                                        \
  STRUCTJIT_SPARSE_CASE(name, body, f32, 32)                                        \
  STRUCTJIT_SPARSE_CASE(name, body, f32, 64)                                        \
  STRUCTJIT_SPARSE_CASE(name, body, f32, 128)                                       \
  STRUCTJIT_SPARSE_CASE(name, body, f16, 1)                                         \
  STRUCTJIT_SPARSE_CASE(name, body, bf16, 16)                                       \
  STRUCTJIT_SPARSE_CASE(name, body, f16, 32)                                        \
  STRUCTJIT_SPARSE_CASE(name, body, bf16, 64)                                       \
  STRUCTJIT_SPARSE_CASE(name, body, f16, 128)                                       \
  static void body(const structjit::Stream& stream, structjit::testing::sparse::Scenario scenario)

/// A DEVICE_TEST for each tile size, in f32 and in one 16-bit type. Its body gets a `scenario` with
/// those two set. Small cases can run side by side, which matters where compiles are slow.
#define SPARSE_TEST(name) STRUCTJIT_SPARSE_CASES(name, DOCTEST_ANONYMOUS(sparse_test_))
