#include <random>

#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/ldr/schema.hpp"
#include "tests/ldr/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::krylov;

namespace {

/// One for each method.
constexpr std::array<Kind, 5> kKinds{{{}, {.corner = -0.5}, {"l"}, {"d"}, {"ldutb"}}};

}  // namespace

DEVICE_TEST("ldr: shifts with any corner") {
  for (const double corner : {0.0, 1.0, -1.0, -2.5, 1e-3}) {
    for (const std::int64_t n : {1, 2, 100, 128}) check_krylov(stream, {.corner = corner}, {n});
  }
}

DEVICE_TEST("ldr: subdiagonals on both sides of each halving") {
  for (const std::int64_t n : {1, 2, 37, 128, 129, 256, 257, 385, 512, 513, 700, 1025})
    check_krylov(stream, {"l"}, {n});
}

DEVICE_TEST("ldr: zeros in a subdiagonal leave values and gradients right") {
  // These fall on a middle, on either side of one, far from all, and everywhere.
  for (const std::size_t period : {256, 255, 257, 90, 1}) {
    for (const std::int64_t n : {300, 520}) check_krylov(stream, {"l", 0, period}, {n});
  }
  check_krylov(stream, {"lt", 0, 7}, {20});
}

DEVICE_TEST("ldr: one subdiagonal's products may grow while the other's shrink") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const auto& [a, b] : {std::pair{0.98, 1.02}, {1.03, 0.96}, {0.8, 1.26}}) {
      for (const std::size_t period : {0, 700})
        check_ldr(stream, {"l", 0, period, a}, {"l", 0, 0, b}, false, {1030, 2, 1, dtype});
    }
  }
}

DEVICE_TEST("ldr: diagonals whose powers underflow, and those whose powers do not") {
  for (const std::int64_t n : {1, 2, 65, 400, 401}) check_krylov(stream, {"d"}, {n});
  for (const std::size_t period : {1, 3}) check_krylov(stream, {"d", 0, period}, {9});
}

DEVICE_TEST("ldr: every set of bands and corners") {
  for (const char* bands : {"lt", "u", "ub", "du", "ldu", "ldutb", "t"}) {
    for (const std::int64_t n : {1, 2, 3, 24}) check_krylov(stream, {bands}, {n});
  }
  // Several blocks, and several launches of the walk.
  check_krylov(stream, {"ldutb"}, {800, 2, 1});
}

DEVICE_TEST("ldr: float64, long batches, high ranks and empty tensors") {
  for (const Kind& kind : kKinds) {
    check_krylov(stream, kind, {.n = 200, .dtype = DType::f64});
    check_krylov(stream, kind, {130, 70, 1});
    check_krylov(stream, kind, {5, 1, 66});
    for (const Scenario& empty : {Scenario{0}, {5, 0}, {5, 3, 0}}) {
      check_krylov(stream, kind, empty);
      check_ldr(stream, kind, kind, true, empty);
    }
  }
}

DEVICE_TEST("ldr: any strides") {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    for (const Kind& kind : kKinds) check_krylov(stream, kind, {.n = 131, .placement = placement});
    check_ldr(stream, {"l"}, {.corner = 1}, true, {.n = 131, .placement = placement});
    check_krylov(stream, {"l"}, {.n = 515, .placement = placement});
    check_fastfood(stream, {.n = 64, .placement = placement});
  }
}

DEVICE_TEST("ldr: batches on both sides of the one from which the matrix is formed") {
  for (const Kind& kind : kKinds) {
    for (const std::int64_t batch : {39, 40, 79, 80, 150})
      check_ldr(stream, kind, kind, batch == 80, {20, batch});
    check_ldr(stream, kind, {}, false, {1, 5});
    check_ldr(stream, {}, kind, true, {70, 281, 3, DType::f64});
    check_ldr(stream, kind, kind, false, {5, 21, 0});
  }
  for (const Placement placement : {Placement::padded, Placement::transposed, Placement::flipped})
    check_ldr(stream, {"l"}, {.corner = 1}, true, {.n = 9, .batch = 70, .placement = placement});
}

DEVICE_TEST("ldr: either Config serves any batch") {
  for (const char* kernel : {"factors", "dense"}) {
    const Stream forced = with_config(stream, {kernel}, &ops::ldr::kMultiply);
    for (const Kind& kind : kKinds) {
      for (const std::int64_t batch : {0, 3, 200})
        check_ldr(forced, kind, kind, batch == 3, {20, batch});
    }
  }
}

DEVICE_TEST("ldr: the tuner checks and times both Configs, for every kind of operator") {
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  write_file(workload, R"({"format": 1, "problems": [
      {"op": "ldr_multiply", "a": "shift", "b": "subdiagonal", "backward": [false, true], "size": 20, "rank": 3, "rows": 99},
      {"op": "ldr_multiply", "a": "diagonal", "b": "bands", "backward": [false, true], "size": 20, "rank": 3, "rows": 99}]})");
  const auto results = tune_workload(stream.device(), workload, {.again = true});
  CHECK(results.size() == 4);
  for (const TuneResult& result : results) {
    CHECK_MESSAGE(result.faults.empty(), join(result.faults, "\n"));
    CHECK((result.config == "factors" || result.config == "dense"));
  }
}

DEVICE_TEST("ldr: a large batch goes in slices, and takes at most four times its size in scratch") {
  const bool gpu = stream.device().kind == DeviceKind::cuda;
  check_ldr(stream, {.corner = 1}, {}, true, {520, gpu ? 3501 : 111, 3});

  Buffer<float> x(stream.device(), {gpu ? 2048 : 128, 4000});
  Buffer<float> y(stream.device(), x.shape());
  const Buffer<float> g(stream.device(), {8, 4000});
  const auto calls = prepare(stream, [&](const Stream& on) {
    ldr_multiply(on, toeplitz_like(g.view(), g.view()), x.view(), y.view());
  });
  CHECK(calls.at(0).scratch_bytes <= 4 * (x.size() + y.size()) * sizeof(float));
}

DEVICE_TEST("ldr: a call that is repeated, and so not rehearsed, computes afresh") {
  constexpr std::int64_t kSize = 131;
  std::mt19937 random(1);
  std::vector<float> values(2 * kSize);
  for (float& value : values) value = std::uniform_real_distribution<float>(-0.4F, 0.4F)(random);
  const Buffer<float> g(stream, {2, kSize}, values);
  const Buffer<float> diag(stream, {kSize}, std::span(values).first(kSize));
  std::vector<float> negated(values.size());
  std::ranges::transform(values, negated.begin(), std::negate());

  for (const LdrMatrix<float>& matrix :
       {toeplitz_like(g.view(), g.view()), vandermonde_like(diag.view(), g.view(), g.view())}) {
    Buffer<float> x(stream, g.shape(), values);
    Buffer<float> y(stream.device(), g.shape());
    ldr_multiply(stream, matrix, x.view(), y.view());
    std::vector<float> expected = y.download(stream);
    std::ranges::transform(expected, expected.begin(), std::negate());
    CHECK(std::ranges::count(expected, 0) == 0);
    x.upload(stream, negated);
    ldr_multiply(stream, matrix, x.view(), y.view());
    CHECK((y.download(stream) == expected));
  }
}

DEVICE_TEST("ldr: thousands of short rows") {
  for (const Kind& kind : kKinds) {
    check_krylov(stream, kind, {9, 30'001});
    check_ldr(stream, kind, kind, true, {9, 30'001});
  }
  check_ldr(stream, {"l"}, {}, false, {67, 1003, 4, DType::f64, Placement::transposed});
  check_fastfood(stream, {16, 20'002});
}

DEVICE_TEST("ldr: each class of matrix") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Scenario scenario{.n = 150, .dtype = dtype};
    check_ldr(stream, {}, {}, false, scenario);
    check_ldr(stream, {.corner = 1}, {.corner = -1}, true, scenario);
    check_ldr(stream, {"d"}, {}, false, scenario);
    for (const char* bands : {"l", "lt", "ldutb"})
      check_ldr(stream, {bands}, {bands}, false, scenario);
    check_fastfood(stream, {64, 70, 1, dtype});
  }
  for (const Scenario& small : {Scenario{1}, {64, 0}}) check_fastfood(stream, small);
}
