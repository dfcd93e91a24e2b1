#include <cmath>
#include <limits>

#include "tests/monarch/scenario.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/testing.hpp"
#include "tests/support/vector_file.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::monarch;

namespace {

/// Enough for a GPU's blocks to take several turns each. The CPU has no such turns.
std::int64_t many_rows(const Stream& stream, std::int64_t on_gpu) {
  return stream.device().kind == DeviceKind::cuda ? on_gpu : on_gpu / 40;
}

void check_placements(const Stream& stream, Scenario scenario) {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    scenario.placement = placement;
    check(stream, scenario);
  }
}

void check_random_shapes(const Stream& stream, DType dtype, int seed) {
  std::mt19937_64 random(seed);
  const auto up_to = [&](int most) {
    return std::uniform_int_distribution<std::int64_t>(1, most)(random);
  };
  for (int round = 0; round < 2; ++round) {
    const Dims first{up_to(9), up_to(40), up_to(70)};
    std::int64_t blocks = up_to(24);
    while (first[0] * first[1] % blocks != 0) --blocks;
    check(stream, {dtype,
                   up_to(round == 0 ? 30 : 200),
                   first,
                   {blocks, up_to(50), first[0] * first[1] / blocks}});
  }
}

}  // namespace

DEVICE_TEST("monarch: 32 blocks of 32") {
  check(stream, {DType::bf16, 75, {32, 32, 32}, {32, 32, 32}});
}
DEVICE_TEST("monarch: 64 blocks of 64") {
  check(stream, {DType::f16, 19, {64, 64, 64}, {64, 64, 64}});
}
DEVICE_TEST("monarch: square blocks of two sizes") {
  check(stream, {DType::f16, 41, {16, 32, 32}, {32, 16, 16}});
  check(stream, {DType::bf16, 41, {64, 32, 32}, {32, 64, 64}});
}
DEVICE_TEST("monarch: many rows of square blocks") {
  check(stream, {DType::f16, many_rows(stream, 3203), {32, 32, 32}, {32, 32, 32}});
}
DEVICE_TEST("monarch: square blocks in every placement, and with no rows") {
  check_placements(stream, {DType::bf16, 19, {16, 16, 16}, {16, 16, 16}});
  check(stream, {DType::bf16, 0, {16, 16, 16}, {16, 16, 16}});
}
DEVICE_TEST("monarch: 4 large blocks") {
  check(stream, {DType::bf16, many_rows(stream, 1100), {4, 136, 144}, {4, 264, 136}});
}
DEVICE_TEST("monarch: a series of the largest jobs") {
  check(stream, {DType::bf16, many_rows(stream, 2060), {4, 256, 8}, {4, 136, 256}});
}
DEVICE_TEST("monarch: 2 blocks of an odd size") {
  check(stream, {DType::f16, 70, {2, 35, 35}, {2, 131, 35}});
}
DEVICE_TEST("monarch: one block") { check(stream, {DType::f16, 9, {1, 24, 40}, {1, 16, 24}}); }
DEVICE_TEST("monarch: rectangular slices") {
  check(stream, {DType::f16, 150, {24, 48, 20}, {48, 40, 24}});
}
DEVICE_TEST("monarch: many rows") {
  check(stream, {DType::f16, many_rows(stream, 70001), {8, 8, 8}, {8, 8, 8}});
}
DEVICE_TEST("monarch: many long rows") {
  check(stream, {DType::bf16, many_rows(stream, 3301), {64, 16, 16}, {64, 16, 16}});
  check(stream, {DType::f16, many_rows(stream, 2051), {45, 13, 12}, {39, 14, 15}});
}
DEVICE_TEST("monarch: many rows of slices") {
  check(stream, {DType::bf16, many_rows(stream, 3001), {64, 8, 2}, {64, 3, 8}});
}
DEVICE_TEST("monarch: many rows of floats") {
  check(stream, {DType::f32, many_rows(stream, 30001), {3, 4, 5}, {4, 7, 3}});
}
DEVICE_TEST("monarch: random shapes in f16") { check_random_shapes(stream, DType::f16, 1); }
DEVICE_TEST("monarch: random shapes in bf16") { check_random_shapes(stream, DType::bf16, 2); }
DEVICE_TEST("monarch: random shapes in f32") { check_random_shapes(stream, DType::f32, 3); }

DEVICE_TEST("monarch: doubles and complex numbers") {
  for (const DType dtype : {DType::f64, DType::c64, DType::c128}) {
    for (const std::int64_t rows : {3, 290}) check(stream, {dtype, rows, {3, 70, 9}, {5, 11, 42}});
  }
}

DEVICE_TEST("monarch: several tiles down and across, and a batch that is summed in parts") {
  for (const DType dtype : {DType::bf16, DType::f32, DType::c64}) {
    check(stream, {dtype, 67, {2, 261, 70}, {3, 259, 174}});
    check(stream, {dtype, 4200, {3, 6, 5}, {2, 7, 9}});
  }
}

DEVICE_TEST("monarch: every placement") {
  check_placements(stream, {DType::f16, 21, {8, 16, 24}, {16, 12, 8}});
  check_placements(stream, {DType::c64, 21, {2, 6, 5}, {3, 4, 4}});
}

DEVICE_TEST("monarch: no rows and few rows") {
  for (const std::int64_t rows : {0, 1, 8, 16})
    check(stream, {DType::bf16, rows, {2, 16, 600}, {4, 20, 8}});
}

DEVICE_TEST("monarch: no rows and few rows of floats") {
  for (const std::int64_t rows : {0, 1, 16})
    check(stream, {DType::f32, rows, {2, 16, 1100}, {4, 20, 8}});
}

DEVICE_TEST("monarch: few rows and odd blocks") {
  check(stream, {DType::f16, 1, {2, 1203, 1101}, {3, 67, 802}});
  check(stream, {DType::c128, 7, {3, 301, 45}, {7, 150, 129}});
  check(stream, {DType::f32, 2, {5, 3, 3}, {3, 1, 5}});
}

DEVICE_TEST("monarch: few rows in every placement") {
  check_placements(stream, {DType::bf16, 3, {4, 37, 70}, {2, 41, 74}});
  check_placements(stream, {DType::c64, 1, {3, 20, 17}});
}

DEVICE_TEST(
    "monarch: few complex rows conjugate the right side, along either axis of the weights") {
  check_placements(stream, {DType::c64, 3, {2, 77, 150}, {2, 270, 77}});
}

DEVICE_TEST("monarch: a long depth is summed in parts, and gets its bias once") {
  check(stream, {DType::f32, 11, {1, 9, 9001}});
  check(stream, {DType::f64, 20, {2, 3001, 3}, {2, 5, 3001}});
}

DEVICE_TEST("monarch: blocks so large that they are taken one at a time") {
  check(stream, {DType::bf16, many_rows(stream, 1030), {2, 1032, 8}, {2, 8, 1032}});
}

DEVICE_TEST("blockdiag: small blocks") { check(stream, {DType::bf16, 130, {48, 32, 32}}); }
DEVICE_TEST("blockdiag: rectangular blocks") { check(stream, {DType::f16, 31, {20, 50, 12}}); }
DEVICE_TEST("blockdiag: large blocks") { check(stream, {DType::f16, 140, {3, 130, 200}}); }
DEVICE_TEST("blockdiag: several of the largest jobs for each multiprocessor") {
  check(stream, {DType::f16, many_rows(stream, 6000), {8, 136, 72}});
}
DEVICE_TEST("blockdiag: blocks of one weight") { check(stream, {DType::f16, 5, {37, 1, 1}}); }
DEVICE_TEST("blockdiag: every placement") {
  check_placements(stream, {DType::f32, 70, {3, 20, 17}});
}

DEVICE_TEST("blockdiag: NaN stays in its own block and its own row") {
  constexpr std::int64_t kRows = 3;
  constexpr std::int64_t kFeatures = 32;
  TestTensor x(stream, DType::f16, {kRows, kFeatures});
  TestTensor weight(stream, DType::f16, {4, 8, 8});
  TestTensor y(stream, DType::f16, {kRows, kFeatures});
  Values values(x.size(), 1);
  values[kFeatures + 8] = std::numeric_limits<double>::quiet_NaN();
  x.write(values);
  weight.write(Values(weight.size(), 1));
  const auto call = [&](const Stream& own) {
    detail::call(own, "blockdiag_multiply",
                 {{"x", x.input()}, {"weight", weight.input()}, {"y", y.view()}});
  };
  for_each_candidate(stream, call, [&](const Stream& own) {
    y.poison();
    call(own);
    const Values result = y.read();
    for (std::size_t i = 0; i < result.size(); ++i)
      CHECK((i / 8 == 5 ? std::isnan(result[i].real()) : result[i].real() == 8));
  });
}

DEVICE_TEST("monarch: it is recorded, tuned and preseeded") {
  const auto with_rows = [](std::int64_t rows) {
    return [=](const Stream& own) { check_once(own, {DType::bf16, rows, {4, 8, 8}, {4, 8, 8}}); };
  };
  check_deployment(stream, 2, with_rows(100), with_rows(3));
}

DEVICE_TEST("monarch: the reference vectors") {
  for (const std::string name : {"blockdiag_multiply", "monarch_square", "monarch_rect_complex"}) {
    INFO(name);
    auto file = VectorFile::open_or_skip(stream, name);
    if (!file) return;
    const bool is_monarch = name.starts_with("monarch");
    const std::string first = is_monarch ? "w1" : "weight";
    const auto* second = is_monarch ? &file->input("param.w2") : nullptr;
    detail::call(stream, is_monarch ? "blockdiag_butterfly_multiply" : "blockdiag_multiply",
                 {{"x", file->input("input")},
                  {is_monarch ? "w1" : "weight", file->input("param." + first)},
                  {"w2", second},
                  {"y", file->output("output")}});
    detail::call(
        stream,
        is_monarch ? "blockdiag_butterfly_multiply_backward" : "blockdiag_multiply_backward",
        {{"x", file->input("input")},
         {is_monarch ? "w1" : "weight", file->input("param." + first)},
         {"w2", second},
         {"grad_y", file->input("grad_output")},
         {"grad_x", file->output("grad.input")},
         {is_monarch ? "grad_w1" : "grad_weight", &file->output("grad." + first)},
         {"grad_w2", is_monarch ? &file->output("grad.w2") : nullptr}});
    file->check_outputs();
  }
}

DEVICE_TEST("monarch: typed calls") {
  const auto buffer = [&](const Dims& shape, const std::vector<float>& values) {
    return Buffer<float>(stream, shape, values);
  };
  const auto x = buffer({4}, {1, 2, 3, 4});
  const auto w = buffer({2, 2, 2}, {1, 1, 1, -1, 1, 1, 1, -1});
  auto y = buffer({4}, {0, 0, 0, 0});
  blockdiag_multiply(stream, x.view(), w.view(), y.view(), {.bias = x.view()});
  CHECK(y.download(stream) == std::vector<float>{4, 1, 10, 3});
  blockdiag_multiply_backward(stream, x.view(), x.view(), w.view(), {.x = y.view()});
  CHECK(y.download(stream) == std::vector<float>{3, -1, 7, -1});
  auto middle = buffer({4, 1}, {0, 0, 0, 0});
  blockdiag_butterfly_multiply_with_middle(stream, x.view(), w.view(), w.view(), y.view(),
                                           middle.view());
  CHECK(middle.download(stream) == std::vector<float>{3, -1, 7, -1});
  blockdiag_butterfly_multiply_backward(stream, x.view(), x.view(), w.view(), w.view(),
                                        {.x = y.view()}, middle.view());
  CHECK(y.download(stream) == std::vector<float>{10, -2, -4, 0});
  blockdiag_butterfly_multiply(stream, x.view(), w.view(), w.view(), y.view());
  CHECK(y.download(stream) == std::vector<float>{10, -2, -4, 0});
  blockdiag_butterfly_multiply_backward(stream, x.view(), x.view(), w.view(), w.view(),
                                        {.x = y.view()});
  CHECK(y.download(stream) == std::vector<float>{10, -2, -4, 0});
}

DEVICE_TEST("monarch: bad shapes are shown, and nothing is written") {
  const auto refuses = [&](const Dims& x, const Dims& w1, const Dims& w2, const Dims& y,
                           std::initializer_list<std::string_view> words) {
    const std::array tensors{TestTensor(stream, DType::f32, x), TestTensor(stream, DType::f32, w1),
                             TestTensor(stream, DType::f32, w2)};
    TestTensor result(stream, DType::f32, y);
    const Values before = result.write(Values(result.size(), 5));
    check_error(ErrorCode::invalid_argument, words, [&] {
      detail::call(stream, "blockdiag_butterfly_multiply",
                   {{"x", tensors[0].input()},
                    {"w1", tensors[1].input()},
                    {"w2", &tensors[2].input()},
                    {"y", result.view()}});
    });
    CHECK(result.read() == before);
  };
  refuses({2, 6}, {2, 4, 3}, {3, 5, 3}, {2, 15}, {"[2, 4, 3]", "gives 8", "[3, 5, 3]", "takes 9"});
  refuses({2, 7}, {2, 4, 3}, {4, 5, 2}, {2, 20}, {"[2, 7]", "[2, 4, 3]", "takes 6"});
  refuses({}, {2, 4, 3}, {4, 5, 2}, {20}, {"x has shape []"});
  refuses({2, 6}, {2, 4, 3}, {4, 5, 2}, {2, 21}, {"y", "[2, 21]", "[2, 20]"});
  refuses({2, 6}, {8, 3}, {4, 5, 2}, {2, 20}, {"w1", "[blocks, outputs, inputs]"});
  refuses({2, 6}, {2, 4, 3}, {4, 0, 2}, {2, 0}, {"w2", "none of them 0"});
}
