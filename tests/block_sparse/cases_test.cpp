// Inputs on which sparse libraries have failed, and the promises that do not depend on a shape.

#include <cmath>
#include <limits>

#include "tests/block_sparse/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::sparse;

namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

using Formula = std::function<double(std::int64_t row, std::int64_t column)>;

Values tabulate(const Dims& shape, const Formula& formula) {
  Values values;
  for (std::int64_t i = 0; i < shape[0] * shape[1]; ++i)
    values.emplace_back(formula(i / shape[1], i % shape[1]));
  return values;
}

double one(std::int64_t /*row*/, std::int64_t /*column*/) { return 1; }

/// Checks that every candidate gives exactly `expected`, in which NaN stands for any NaN.
void check_exactly(const Stream& stream, const Dims& shape, int tile, const Formula& a,
                   std::int64_t n, const Formula& b, const Formula& expected,
                   const SpmmOptions<float>& options = {}, Placement output = Placement::dense) {
  std::vector<double> dense;
  for (const Exact value : tabulate(shape, a)) dense.push_back(value.real());
  const auto matrix = BlockSparse<float>::from_dense(
      stream, TensorView<double>(Device::cpu(), dense.data(), shape), {.tile = tile});
  TestTensor input(stream, DType::f32, {shape[1], n});
  TestTensor result(stream, DType::f32, {shape[0], n}, output);
  input.write(tabulate({shape[1], n}, b));
  const auto typed = [](const TestTensor& tensor) {
    const TensorView<void>& view = tensor.view();
    return TensorView<float>(view.device(), static_cast<float*>(view.data()), view.shape(),
                             view.strides());
  };
  const auto call = [&](const Stream& on) {
    spmm(on, matrix, typed(input), typed(result), options);
  };
  for_each_candidate(stream, call, [&](const Stream& forced) {
    result.poison();
    call(forced);
    CHECK(std::ranges::equal(
        result.read(), tabulate({shape[0], n}, expected),
        [](Exact x, Exact y) { return x == y || (std::isnan(x.real()) && std::isnan(y.real())); }));
  });
}

}  // namespace

DEVICE_TEST("spmm cases: a column-major output") {
  check_exactly(
      stream, {16, 16}, 16, one, 16, [](auto, auto n) { return n; },
      [](auto, auto n) { return 16 * n; }, {}, Placement::transposed);
}

DEVICE_TEST("spmm cases: an empty block row is written") {
  check_exactly(
      stream, {64, 64}, 32, [](auto m, auto k) { return m < 32 && k < 32; }, 64, one,
      [](auto m, auto) { return m < 32 ? 32 : 0; });
}

DEVICE_TEST("spmm cases: the result does not depend on the Config, and reaches every column") {
  for (const StreamK stream_k : {StreamK::on, StreamK::off}) {
    check_exactly(
        stream, {256, 256}, 16, one, 200, [](auto k, auto) { return k / 256.0; },
        [](auto, auto) { return 127.5; }, {.stream_k = stream_k});
  }
}

DEVICE_TEST("spmm cases: float32 is not rounded to TF32") {
  const auto fine = [](auto, auto) { return 1 + 0x1p-20; };
  check_exactly(stream, {32, 32}, 32, [](auto m, auto k) { return m == k; }, 32, fine, fine,
                {.route = SparseRoute::tiles});
}

DEVICE_TEST("spmm cases: a stored zero meets a NaN only on the tile route") {
  const auto diagonal = [](auto m, auto k) { return m == k; };
  const auto b = [](auto k, auto) { return k == 3 ? kNaN : 1; };
  for (const std::int64_t n : {1, 16}) {
    check_exactly(stream, {32, 32}, 16, diagonal, n, b,
                  [](auto m, auto) { return m < 16 ? kNaN : 1; }, {.route = SparseRoute::tiles});
    check_exactly(stream, {32, 32}, 16, diagonal, n, b, b,
                  {.activation = Activation::relu, .route = SparseRoute::rows});
  }
}

DEVICE_TEST("spmm cases: the pieces of a long row are added in float32") {
  // In f16, nothing of the later pieces would be left beside the first one's 4096.
  constexpr std::int64_t kInner = 4096;
  std::vector<f16> values(16 * kInner, f16(1.0F / 256));
  for (int row = 0; row < 16; ++row) values[row * kInner] = f16(4096.0F);
  const auto a = BlockSparse<f16>::from_dense(
      stream, TensorView<f16>(Device::cpu(), values.data(), {16, kInner}), {.tile = 16});
  const Buffer<f16> b(stream, {kInner, 8}, std::vector(kInner * 8, f16(1.0F)));
  Buffer<f16> c(stream.device(), {16, 8});
  const auto call = [&](const Stream& on) {
    spmm(on, a, b.view(), c.view(), {.stream_k = StreamK::on});
  };
  for_each_candidate(stream, call, [&](const Stream& forced) {
    for (int run = 0; run < 100; ++run) {
      c.upload(stream, std::vector(c.size(), f16(0.0F)));
      call(forced);
      REQUIRE(std::ranges::all_of(c.download(stream),
                                  [](f16 sum) { return static_cast<float>(sum) == 4112; }));
    }
  });
}

SPARSE_TEST("spmm cases: a NaN reaches only the block rows that have its tile") {
  std::mt19937_64 random(1);
  scenario.units_down = 9;
  const RandomMatrix a(stream, scenario, random);
  const Dims shape = a.pattern.shape();
  TestTensor b(stream, scenario.dtype, {shape[1], scenario.n});
  TestTensor c(stream, scenario.dtype, {shape[0], scenario.n});
  const std::int64_t spoilt = std::int64_t{a.pattern.block_columns()[0]} * scenario.tile;
  const Values expected = a.times(
      b.write(tabulate(b.view().shape(), [&](auto k, auto) { return k == spoilt ? kNaN : 1; })),
      scenario.n, false);
  const auto call = [&](const Stream& on) {
    detail::call(on, "spmm",
                 {{"b", b.input()},
                  {"values", a.tensor.input()},
                  detail::arg_of(a.pattern),
                  {"c", c.view()}});
  };
  const auto is_nan = [](Exact value) { return std::isnan(value.real()); };
  for_each_candidate(stream, call, [&](const Stream& forced) {
    call(forced);
    CHECK(std::ranges::equal(c.read(), expected, {}, is_nan, is_nan));
  });
}

DEVICE_TEST("spmm cases: offsets past 32 bits") {
  // b and c are the first 16 columns of rows that are far apart. Only those are ever touched.
  constexpr std::int64_t kSize = 64;
  constexpr std::int64_t kStride = 33 << 20;
  Buffer<f16> memory(stream.device(), {kSize, kStride});
  const TensorView<f16> b(stream.device(), memory.data(), {kSize, 8}, {kStride, 1});
  const TensorView<f16> c(stream.device(), memory.data() + 8, {kSize, 8}, {kStride, 1});
  const auto both_at = [&](std::int64_t row) {
    return TensorView<f16>(stream.device(), memory.data() + row * kStride, {16}).untyped();
  };
  std::vector<float> reversal(kSize * kSize);
  for (std::int64_t row = 0; row < kSize; ++row) reversal[row * kSize + kSize - 1 - row] = 1;

  for (const int tile : {1, 64}) {
    for (std::int64_t row = 0; row < kSize; ++row) {
      detail::upload(stream, std::vector(16, f16(static_cast<float>(row))).data(), 16,
                     both_at(row));
    }
    auto a = BlockSparse<f16>::from_dense(
        stream, TensorView<float>(Device::cpu(), reversal.data(), {kSize, kSize}), {.tile = tile});
    spmm(stream, a, b, c, {.route = SparseRoute::tiles});
    for (std::int64_t row = 0; row < kSize; ++row) {
      std::vector<f16> found(16);
      detail::download(stream, both_at(row), found.data(), found.size());
      CHECK(static_cast<float>(found.back()) == static_cast<float>(kSize - 1 - row));
    }
    sampled_product(stream, a.pattern(), b, c, a.values());
    CHECK(static_cast<float>(a.to_dense(stream)[(kSize - 1) * kSize]) ==
          static_cast<float>(f16(8.0F * 63 * 63)));
  }
}

DEVICE_TEST("sampled product cases: padding stays zero beside a NaN") {
  const std::vector<std::int32_t> origin{0};
  const SparsePattern pattern(stream, {3, 2}, 16, origin, origin);
  const Buffer<float> left(stream, {3, 4}, std::vector<float>(12, kNaN));
  const Buffer<float> right(stream, {2, 4}, std::vector<float>(8, kNaN));
  Buffer<float> values(stream.device(), pattern.values_shape());
  const auto call = [&](const Stream& on) {
    sampled_product(on, pattern, left.view(), right.view(), values.view());
  };
  for_each_candidate(stream, call, [&](const Stream& forced) {
    values.upload(stream, std::vector<float>(256, 1));
    call(forced);
    CHECK(std::ranges::count(values.download(stream), 0.0F) == 256 - 6);
  });
}

DEVICE_TEST("spmm cases: values change in place, and a new pattern costs no compile") {
  for (const SparseRoute route : {SparseRoute::tiles, SparseRoute::rows}) {
    std::mt19937_64 random(1);
    const Scenario scenario{.units_down = 12, .units_across = 12, .fill = 0.05};
    TestTensor b(stream, DType::f32, {384, 32});
    const TestTensor c(stream, DType::f32, {384, 32});
    const Values input = b.write(random_values(b.size(), random));
    const auto check = [&](const RandomMatrix& a) {
      detail::call(stream, "spmm",
                   {{"b", b.input()},
                    {"values", a.tensor.input()},
                    detail::arg_of(a.pattern),
                    {"c", c.view()},
                    {"route", route}});
      CHECK(error_of(c.read(), a.times(input, 32, false)) <= 1e-5);
    };
    RandomMatrix a(stream, scenario, random);
    check(a);
    const auto kernels_made = [] { return stats().compiles + stats().disk_hits; };
    const auto before = kernels_made();
    a.refill(0.5, random);
    check(a);
    for (int pattern = 0; pattern < 10; ++pattern) check(RandomMatrix(stream, scenario, random));
    CHECK(kernels_made() == before);
  }
}

TEST_CASE("spmm cases: the bits do not depend on the number of threads") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  for (const int tile : {1, 32}) {
    std::mt19937_64 random(1);
    const RandomMatrix a(*stream, {.tile = tile, .units_down = 20, .units_across = 20}, random);
    const Dims shape{a.pattern.shape()[0], 584};
    TestTensor b(*stream, DType::f32, shape);
    b.write(random_values(b.size(), random));
    const auto results_with = [&](int threads) {
      Settings changed = settings();
      changed.num_threads = threads;
      const Stream on = stream->with_settings(changed);
      const TestTensor c(*stream, DType::f32, shape);
      const TestTensor tiles(*stream, DType::f32, a.pattern.values_shape());
      const detail::Arg pattern = detail::arg_of(a.pattern);
      detail::call(on, "spmm",
                   {{"b", b.input()}, {"values", a.tensor.input()}, pattern, {"c", c.view()}});
      detail::call(on, "sampled_product",
                   {{"left", c.input()}, {"right", b.input()}, pattern, {"values", tiles.view()}});
      return std::pair(c.read(), tiles.read());
    };
    // A few threads take whole panels, and many share each.
    const auto shared = results_with(100);
    CHECK((results_with(1) == shared));
    CHECK((results_with(2) == shared));
  }
}

DEVICE_TEST("spmm cases: wrong arguments are named, and nothing is written") {
  const std::vector<std::int32_t> origin{0};
  const BlockSparse<float> a(stream, {stream, {20, 30}, 32, origin, origin},
                             std::vector<float>(1024));
  const Buffer<float> b(stream, {30, 2}, std::vector<float>(60));
  const Buffer<float> longer(stream, {31, 2}, std::vector<float>(62));
  Buffer<float> c(stream, {20, 2}, std::vector<float>(40, 7));
  const auto refused = [&](std::initializer_list<std::string_view> words, const auto& call) {
    check_error(ErrorCode::invalid_argument, words, call);
  };
  refused({"b has shape [31, 2]", "[30, n]"}, [&] { spmm(stream, a, longer.view(), c.view()); });
  refused({"b has shape [30, 2]", "[20, n]"},
          [&] { spmm(stream, a, b.view(), c.view(), {.transpose = true}); });
  refused({"bias has shape [30, 2]"},
          [&] { spmm(stream, a, b.view(), c.view(), {.bias = b.view()}); });
  refused({"activation is 9"},
          [&] { spmm(stream, a, b.view(), c.view(), {.activation = Activation{9}}); });
  refused({"values has shape [30, 2]", "[1, 32, 32]"},
          [&] { spmm(stream, a.pattern(), b.view(), b.view(), c.view()); });
  refused({"values has shape [20, 2]"},
          [&] { sampled_product(stream, a.pattern(), b.view(), b.view(), c.view()); });
  CHECK(c.download(stream) == std::vector<float>(40, 7));
}

DEVICE_TEST("spmm cases: the typed calls take a float bias beside 16-bit data") {
  const std::vector<std::int64_t> indices{0, 1};
  const auto a = BlockSparse<bf16>::from_coo(stream, {2, 2}, indices, indices, std::vector{2., 3.});
  const Buffer<bf16> x(stream, {2}, std::vector{bf16(1.0F), bf16(2.0F)});
  const Buffer<float> bias(stream, {2}, std::vector<float>{10, 20});
  Buffer<bf16> y(stream.device(), {2});
  spmv(stream, a, x.view(), y.view(), SpmmOptions<float>{.bias = bias.view()});
  CHECK(static_cast<float>(y.download(stream)[1]) == 26);
  spmv(stream, a.pattern(), a.values(), x.view(), y.view(), {.bias = x.view()});
  CHECK(static_cast<float>(y.download(stream)[1]) == 8);
}
