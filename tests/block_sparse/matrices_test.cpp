// Matrices of the SuiteSparse and Deep Learning Matrix Collections. The figures are SciPy's.

#include <cmath>
#include <fstream>

#include "tests/support/process.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

struct Known {
  const char* file;
  Dims shape;
  std::int64_t entries;
  std::int64_t tiles_of_32;
  std::int64_t tiles_of_16;
  /// Of A times ones.
  double sum;
  double norm;
  /// The sum of the absolute values, which scales the rounding where a row cancels.
  double weight;
};

/// A .smtx file is "rows, columns, entries", then CSR's two arrays.
BlockSparse<float> read(const Stream& stream, const std::filesystem::path& path, int tile) {
  if (path.extension() == ".mtx")
    return BlockSparse<float>::from_matrix_market(stream, path, {tile});
  std::ifstream file(path);
  Dims shape{0, 0};
  std::size_t count = 0;
  char comma = 0;
  file >> shape[0] >> comma >> shape[1] >> comma >> count;
  std::vector<std::int32_t> pointers(shape[0] + 1);
  std::vector<std::int32_t> columns(count);
  for (std::int32_t& pointer : pointers) file >> pointer;
  for (std::int32_t& column : columns) file >> column;
  return BlockSparse<float>::from_csr(stream, shape, pointers, columns,
                                      std::vector<float>(count, 1), {tile});
}

void check_ones(const Stream& stream, const BlockSparse<float>& a, const Known& known) {
  const Buffer<float> x(stream, {known.shape[1]}, std::vector<float>(known.shape[1], 1));
  Buffer<float> y(stream, {known.shape[0]}, std::vector<float>(known.shape[0], NAN));
  spmv(stream, a, x.view(), y.view());
  double sum = 0;
  double squares = 0;
  for (const double value : y.download(stream)) {
    sum += value;
    squares += value * value;
  }
  CHECK(std::fabs(sum - known.sum) <= 1e-6 * known.weight);
  CHECK(std::fabs(std::sqrt(squares) - known.norm) <= 1e-5 * known.norm);
}

void check_random(const Stream& stream, const BlockSparse<float>& a, const Coo<float>& entries) {
  constexpr std::int64_t kColumns = 32;
  std::mt19937_64 random(1);
  TestTensor b(stream, DType::f32, {a.shape()[1], kColumns});
  const TestTensor c(stream, DType::f32, {a.shape()[0], kColumns});
  const Values input = b.write(random_values(b.size(), random));
  Values expected(c.size());
  for (std::size_t i = 0; i < entries.values.size(); ++i) {
    for (std::int64_t j = 0; j < kColumns; ++j) {
      expected[entries.rows[i] * kColumns + j] +=
          entries.values[i] * input[entries.columns[i] * kColumns + j].real();
    }
  }
  detail::call(
      stream, "spmm",
      {{"b", b.input()}, {"values", a.values()}, detail::arg_of(a.pattern()), {"c", c.view()}});
  CHECK(error_of(c.read(), expected) <= 1e-5);
}

void check_matrix(const Stream& stream, const Known& known) {
  const auto path = data_or_skip(concat("data/matrices/", known.file));
  if (!path) return;
  const Coo<float> entries = read(stream, *path, 1).to_coo(stream);
  for (const auto& [tile, tiles] :
       {std::pair{1, known.entries}, {16, known.tiles_of_16}, {32, known.tiles_of_32}}) {
    CAPTURE(tile);
    const auto a = read(stream, *path, tile);
    CHECK(a.shape() == known.shape);
    CHECK(a.pattern().tiles() == tiles);
    check_ones(stream, a, known);
    check_random(stream, a, entries);
  }
}

}  // namespace

#define MATRIX_TEST(file, ...) \
  DEVICE_TEST("real matrices: " file) { check_matrix(stream, {file, __VA_ARGS__}); }

MATRIX_TEST("bcsstk28.mtx", {4410, 4410}, 219024, 1440, 3122, 4.349549147811e7, 9.963365393462e6,
            4.595e10)
MATRIX_TEST("bcsstk33.mtx", {8738, 8738}, 591904, 3922, 10399, 591904, 6.508605841499e3, 5.919e5)
MATRIX_TEST("bcsstk13.mtx", {2003, 2003}, 83883, 815, 2080, 3.022073990812e13, 2.373720172033e12,
            2.426e14)
MATRIX_TEST("fidapex6.mtx", {1651, 1651}, 49533, 306, 928, 965.1130078173, 241.1389413108, 8.507e4)
MATRIX_TEST("bayer10.mtx", {13436, 13436}, 94926, 2670, 6255, -83193.98485896, 6478.287662805,
            3.864e5)
MATRIX_TEST("rajat01.mtx", {6833, 6833}, 43250, 2283, 4493, 43250, 2317.359272966, 43250)
MATRIX_TEST("ca-GrQc.mtx", {5242, 5242}, 28980, 16670, 23914, 28980, 699.1795191508, 28980)
MATRIX_TEST("Groebner_id2003_aug.mtx", {4967, 2456}, 173670, 2738, 7790, 7.3786411719e10,
            1.400172250414e9, 7.379e10)
MATRIX_TEST("dlmc_transformer_magnitude90_ffn.smtx", {2048, 512}, 104857, 1024, 4096, 104857,
            2388.859769848, 104857)
MATRIX_TEST("dlmc_transformer_vardrop90_ffn.smtx", {512, 2048}, 55804, 1024, 4077, 55804,
            2740.066057598, 55804)
MATRIX_TEST("dlmc_rn50_magnitude90_conv.smtx", {512, 4608}, 235929, 2304, 9216, 235929,
            10503.6968254, 235929)

TEST_CASE("examples: power iteration") {
  if (!stream_or_skip(best_device().kind)) return;
  const TemporaryFolder folder;
  const auto run = [&](const std::filesystem::path& path) {
    return program("structjit_power_iteration", path, folder.path());
  };
  expect(run(fixture("tridiagonal.mtx")), 0, {"7 non-zeros", "eigenvalue 3.4142,"});
  expect(run(fixture("workload-1.json")), 1, {"workload-1.json: line 1: the banner"});
  if (const auto path = data_or_skip("data/matrices/ca-GrQc.mtx")) {
    expect(run(*path), 0, {"eigenvalue 45.617,"});
  }
}
