#include <cmath>
#include <map>
#include <random>

#include "runtime/formats/tiles.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Matrix = BlockSparse<float>;
using Indices = std::vector<std::int64_t>;
using Floats = std::vector<float>;

template <class T>
TensorView<const T> on_host(const std::vector<T>& values, const Dims& shape) {
  return {Device::cpu(), values.data(), shape};
}

Floats random_sparse(std::size_t count, double share) {
  std::mt19937_64 random(count);
  Floats values(count);
  for (float& value : values) {
    if (std::bernoulli_distribution(share)(random))
      value = std::normal_distribution<float>()(random);
  }
  return values;
}

Indices coordinates(const SparsePattern& pattern) {
  Indices pairs;
  for (std::int64_t i = 0; i < pattern.tiles(); ++i)
    pairs.insert(pairs.end(), {pattern.block_rows()[i], pattern.block_columns()[i]});
  return pairs;
}

template <class T>
float only_value(const Stream& stream, const std::vector<double>& parts) {
  const Indices zeros(parts.size());
  return static_cast<float>(
      BlockSparse<T>::from_coo(stream, {1, 1}, zeros, zeros, parts).to_dense(stream)[0]);
}

void check_refused(std::initializer_list<std::string_view> words,
                   const std::function<void()>& call) {
  check_error(ErrorCode::invalid_argument, words, call);
}

}  // namespace

DEVICE_TEST("sparse format: every conversion keeps the matrix") {
  const Dims shape{150, 140};
  const Floats dense = random_sparse(150 * 140, 0.002);
  for (const int tile : {kAutomaticTile, 1, 16, 32, 64, 128}) {
    for (const TileOrder order : {TileOrder::row_major, TileOrder::morton}) {
      CAPTURE(tile);
      const auto a =
          Matrix::from_dense(stream, on_host(dense, shape), {.tile = tile, .order = order});
      const auto check_same = [&](const Matrix& other) {
        CHECK(other.to_dense(stream) == dense);
        CHECK(coordinates(other.pattern()) == coordinates(a.pattern()));
      };
      check_same(a.to(stream, stream));
      const Coo<float> coo = a.to_coo(stream);
      CHECK(std::ssize(coo.values) == std::ssize(dense) - std::ranges::count(dense, 0.0F));
      check_same(Matrix::from_coo(stream, shape, coo.rows, coo.columns, coo.values, {tile, order}));
      const Bsr<float> csr = a.to_csr(stream);
      check_same(Matrix::from_csr(stream, shape, csr.row_pointers, csr.columns, csr.values,
                                  {tile, order}));
      const Bsr<float> bsr = a.to_bsr(stream, {3, 7});
      CHECK(Matrix::from_bsr(stream, shape, {3, 7}, bsr.row_pointers, bsr.columns, bsr.values,
                             {tile, order})
                .to_dense(stream) == dense);
    }
  }
}

DEVICE_TEST("sparse format: a matrix moves to the CPU and back") {
  const auto cpu = stream_or_skip(DeviceKind::cpu);
  if (!cpu) return;
  const Floats dense = random_sparse(40 * 50, 0.1);
  const Matrix moved = Matrix::from_dense(stream, on_host(dense, {40, 50})).to(stream, *cpu);
  CHECK(moved.device() == Device::cpu());
  const Matrix back = moved.to(*cpu, stream);
  CHECK(back.device() == stream.device());
  CHECK(back.to_dense(stream) == dense);
}

DEVICE_TEST("sparse format: shapes with no rows or no columns") {
  for (const Dims& shape : {Dims{0, 0}, Dims{0, 5}, Dims{70, 0}}) {
    const auto a = Matrix::from_dense(stream, on_host(Floats(), shape));
    CHECK(a.shape() == shape);
    CHECK(a.to_dense(stream).empty());
    CHECK(a.to_csr(stream).row_pointers == Indices(shape[0] + 1));
    CHECK(a.report(stream).fill == 0);
  }
}

DEVICE_TEST("sparse format: BSR blocks may be rectangular, unsorted and repeated") {
  const std::vector<std::int32_t> pointers{0, 3};
  const auto a = Matrix::from_bsr(stream, {2, 6}, {2, 3}, pointers, Indices{1, 0, 1},
                                  std::vector<double>{1, 2, 3, 4, 5, 6, 7, 8, 9,  //
                                                      10, 11, 12, 10, 20, 30, 0, 0, 0});
  CHECK(a.to_dense(stream) == Floats{7, 8, 9, 11, 22, 33, 10, 11, 12, 4, 5, 6});
}

DEVICE_TEST("sparse format: duplicates add in double, and are rounded once") {
  CHECK(only_value<float>(stream, {1e8, 1, -1e8}) == 1);
  CHECK(only_value<f16>(stream, {60000, 60000, -100000}) == 20000);
  // By way of a float, each of these would become a tie, and then go the wrong way.
  CHECK(only_value<f16>(stream, {1 + 0x1p-11 + 0x1p-40}) == 1 + 0x1p-10F);
  CHECK(only_value<bf16>(stream, {-1 - 3 * 0x1p-8 + 0x1p-40}) == -1 - 0x1p-7F);
  CHECK(only_value<f16>(stream, {65519.9999999}) == 65504);
}

DEVICE_TEST("sparse format: a value that overflows is refused, but an infinity is kept") {
  check_refused({"70000", "overflows f16", "65504"}, [&] { only_value<f16>(stream, {4e4, 3e4}); });
  check_refused({"overflows f32"}, [&] { only_value<float>(stream, {1e39}); });
  check_refused({"overflows bf16"}, [&] { only_value<bf16>(stream, {-3.4e38}); });
  CHECK(std::isinf(only_value<f16>(stream, {INFINITY})));

  const Floats dense{0, 0, 0, 0, 0, -1e5};
  const auto a = Matrix::from_dense(stream, on_host(dense, {2, 3}));
  check_refused({"row 1, column 2", "overflows f16"}, [&] { (void)a.as<f16>(stream); });
  check_refused({"row 1, column 2"},
                [&] { BlockSparse<f16>::from_dense(stream, on_host(dense, {2, 3})); });
  CHECK(a.as<bf16>(stream).as<float>(stream).to_dense(stream)[5] == -99840);
}

DEVICE_TEST("sparse format: a stored zero keeps its tile") {
  const auto a = Matrix::from_coo(stream, {64, 64}, Indices{40}, Indices{3}, Floats{0});
  CHECK(coordinates(a.pattern()) == Indices{1, 0});
  CHECK(a.pattern().row_pointers() == Indices{0, 0, 1});
  CHECK(a.to_csr(stream).values.empty());
  CHECK(a.to_bsr(stream, {32, 32}).columns == Indices{0});
}

DEVICE_TEST("sparse format: pruning by threshold and by share") {
  // Five tiles in a row, read through a stride.
  std::vector<double> columns(2 * 80);
  for (const auto& [column, value] :
       std::map<int, double>{{0, -2}, {1, 1}, {16, 2}, {48, NAN}, {64, 3}})
    columns[2 * column] = value;
  const TensorView<const double> dense(Device::cpu(), columns.data(), {1, 80}, {0, 2});
  const auto kept = [&](double threshold, double keep) {
    const auto a = Matrix::from_dense(stream, dense, {16, threshold, keep});
    return Indices(a.pattern().block_columns().begin(), a.pattern().block_columns().end());
  };
  CHECK(kept(0, 1) == Indices{0, 1, 3, 4});
  CHECK(kept(-1, 1) == Indices{0, 1, 2, 3, 4});
  CHECK(kept(2, 1) == Indices{0, 3, 4});
  CHECK(kept(INFINITY, 1) == Indices{3});
  CHECK(kept(0, 0.4) == Indices{0, 3});
  CHECK(kept(0, 0).empty());
  CHECK(Matrix::from_dense(stream, dense, {16, 2}).to_dense(stream)[1] == 1);
  check_refused({"keep is 1.5"}, [&] { kept(0, 1.5); });
  check_refused({"threshold is NaN"}, [&] { kept(NAN, 1); });
  check_refused({"depends on the tile size"},
                [&] { Matrix::from_dense(stream, dense, {.tile = kAutomaticTile, .keep = 0.5}); });
}

DEVICE_TEST("sparse format: Morton order holds past 16 bits, at no cost in rows times columns") {
  using ops::block_sparse::morton_code;
  CHECK(morton_code({1, 0}) == 1);
  CHECK(morton_code({0, 1}) == 2);
  CHECK(morton_code({2, 3}) == 14);
  CHECK(morton_code({65536, 0}) == std::uint64_t{1} << 32);

  const auto a =
      Matrix::from_coo(stream, {1 << 21, 1 << 21}, Indices{65536 * 16, 256 * 16, 0, 16},
                       Indices{0, 0, 16, 0}, Floats{1, 2, 3, 4}, {16, TileOrder::morton});
  CHECK(coordinates(a.pattern()) == Indices{1, 0, 0, 1, 256, 0, 65536, 0});
  CHECK(a.pattern().order() == TileOrder::morton);
  CHECK(a.to_coo(stream).values == Floats{3, 4, 2, 1});
}

DEVICE_TEST("sparse format: wrong arrays are named") {
  const auto csr = [&](const Indices& pointers, const Indices& columns, int tile = 32) {
    Matrix::from_csr(stream, {3, 4}, pointers, columns, Floats{1, 2}, {tile});
  };
  check_refused({"decreases from 2 to 1 at element 2"}, [&] { csr({0, 2, 1, 2}, {0, 1}); });
  check_refused({"starts at 1"}, [&] { csr({1, 1, 2, 3}, {0, 1}); });
  check_refused({"ends at 3", "2 elements"}, [&] { csr({0, 1, 2, 3}, {0, 1}); });
  check_refused({"has 3 elements, but needs 4"}, [&] { csr({0, 1, 2}, {0, 1}); });
  check_refused({"values has 2 elements"}, [&] { csr({0, 1, 1, 1}, {0}); });
  check_refused({"columns[1] is 4", "out of range"}, [&] { csr({0, 1, 2, 2}, {0, 4}); });
  check_refused({"columns[0] is 4294967296"}, [&] { csr({0, 1, 2, 2}, {1LL << 32, 0}); });
  check_refused({"tile is 8", "1, 16, 32, 64, 128"}, [&] { csr({0, 1, 2, 2}, {0, 1}, 8); });

  const auto coo = [&](const Dims& shape, const Indices& rows) {
    Matrix::from_coo(stream, shape, rows, Indices{0}, Floats{1});
  };
  check_refused({"rows[0] is -1"}, [&] { coo({3, 4}, {-1}); });
  check_refused({"2, 1 and 1 elements"}, [&] { coo({3, 4}, {0, 0}); });
  check_refused({"shape [3]"}, [&] { coo({3}, {0}); });
  check_refused({"shape [3, 4294967296]"}, [&] { coo({3, 1LL << 32}, {0}); });
  check_refused({"[2, 2]", "must divide"},
                [&] { Matrix::from_bsr(stream, {3, 4}, {2, 2}, Indices{0}, Indices{}, Floats{}); });
  check_error(ErrorCode::invalid_type, {"values is c64"}, [&] {
    Matrix::from_coo(stream, {1, 1}, Indices{0}, Indices{0}, std::vector<c64>(1));
  });

  using Blocks = std::vector<std::int32_t>;
  const auto pattern = [&](const Blocks& rows, const Blocks& columns) {
    return SparsePattern(stream, {33, 64}, 32, rows, columns);
  };
  check_refused({"tile 1 is at [0, 2]", "2 by 2"}, [&] { pattern({1, 0}, {1, 2}); });
  check_refused({"[1, 1] is listed twice"}, [&] { pattern({1, 0, 1}, {1, 0, 1}); });
  check_refused({"2 block rows and 1 block columns"}, [&] { pattern({1, 0}, {1}); });
  CHECK_FALSE(pattern({1, 0}, {1, 0}).order());
}

DEVICE_TEST("sparse format: the report") {
  const Indices rows{0, 1, 2, 100};
  const auto a = Matrix::from_coo(stream, {128, 128}, rows, Indices{0, 32, 64, 0}, Floats(4, 1));
  CHECK(to_string(a.report(stream)) ==
        "4 tiles of 32, 25% of the grid\n"
        "4 non-zeros, which fill 0.1% of them\n"
        "longest block row: 3 tiles, 1.5 times the mean; 2 are empty\n"
        "route: rows; suggested tile: 1");
  const auto full = Matrix::from_dense(stream, on_host(Floats(1024, 1), {32, 32}));
  CHECK(full.report(stream).route == SparseRoute::tiles);
}

TEST_CASE("sparse format: the automatic tile is that of a matrix's own blocks") {
  using namespace ops::block_sparse;
  for (const int block : kTileSizes) {
    // One block in each block row and column, with none beside another.
    std::vector<Entry> list;
    const int count = 1024 / block;
    for (int row = 0; row < 1024; ++row) {
      for (int i = 0; i < block; ++i)
        list.push_back({row, row / block * 67 % count * block + i, 1});
    }
    const Entries entries({1024, 1024}, list);
    CHECK(choose_tile(entries, DType::f32, DeviceKind::cpu) == block);
    CHECK(choose_tile(entries, DType::f32, DeviceKind::cuda) == block);
    CHECK(choose_tile(entries, DType::f16, DeviceKind::cuda) == block);
  }
}
