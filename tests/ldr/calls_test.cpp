// The typed calls, what they refuse, and their deployment.

#include <cmath>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/ldr/scenario.hpp"
#include "tests/support/process.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::testing::krylov;

namespace {

template <class T = float>
Buffer<T> holding(const Stream& stream, const Dims& shape, const std::vector<T>& values) {
  return {stream, shape, values};
}

void check_holds(const Stream& stream, const Buffer<float>& buffer, const Values& expected) {
  const std::vector<float> values = buffer.download(stream);
  CHECK(error_of({values.begin(), values.end()}, expected) <= tolerance_of(DType::f32));
}

struct EmptyAllocator final : Allocator {
  void* allocate(std::size_t /*bytes*/, const Stream& /*stream*/) override { return nullptr; }
  void deallocate(void* /*data*/, std::size_t /*bytes*/,
                  const Stream& /*stream*/) noexcept override {}
};

}  // namespace

DEVICE_TEST("ldr: the typed Krylov calls") {
  const auto s = holding(stream, {1}, {3});
  const auto v = holding(stream, {1, 2}, {1, 2});
  const auto u = holding(stream, {2}, {5, 7});
  Buffer<float> y(stream.device(), {2});
  Buffer<float> w(stream.device(), {1, 2});
  Buffer<float> grad_s(stream.device(), {1});
  const Bands<const float> a{.subdiag = s.view()};

  // Kr(a, v) is [[1, 0], [2, 3]], and Kr(Shift{-1}, v) is [[1, -2], [2, 1]].
  krylov_transpose_multiply(stream, a, v.view(), u.view(), w.view());
  check_holds(stream, w, {19, 21});
  krylov_multiply(stream, Shift{-1}, v.view(), w.view(), y.view());
  check_holds(stream, y, {-23, 59});
  krylov_multiply_backward(stream, u.view(), a, v.view(), w.view(), {.a = {grad_s.view()}});
  check_holds(stream, grad_s, {147});
  krylov_transpose_multiply_backward(stream, w.view(), a, v.view(), u.view(), {.input = y.view()});
  check_holds(stream, y, {19, 101});
}

DEVICE_TEST("ldr: the typed products") {
  const auto g = holding(stream, {1, 2}, {1, 2});
  const auto h = holding(stream, {1, 2}, {3, 1});
  const auto x = holding(stream, {2}, {5, 7});
  const auto line = holding(stream, {2}, {2, -1});
  Buffer<float> y(stream.device(), {2});

  // Kr(Shift{}, h)^T x is (22, 21), and Kr(Shift{-1}, h)^T x is (22, 16).
  ldr_multiply(stream, toeplitz_like(g.view(), h.view()), x.view(), y.view(), {line.view()});
  check_holds(stream, y, {24, 64});
  ldr_multiply(stream, toeplitz_like(g.view(), h.view(), true), x.view(), y.view());
  check_holds(stream, y, {54, 60});
  ldr_multiply(stream, hankel_like(g.view(), h.view()), x.view(), y.view());
  check_holds(stream, y, {60, 54});
  ldr_multiply(stream, vandermonde_like(line.view(), g.view(), h.view()), x.view(), y.view());
  check_holds(stream, y, {64, 2});
  ldr_multiply_backward(stream, x.view(), toeplitz_like(g.view(), h.view()), x.view(), {y.view()});
  check_holds(stream, y, {57, 40});

  const auto swap = holding<std::int32_t>(stream, {2}, {1, 0});
  const FastfoodMatrix<float> fastfood{line.view(), line.view(), line.view(), swap.view()};
  fastfood_multiply(stream, fastfood, x.view(), y.view());
  check_holds(stream, y, {62, -37});
  fastfood_multiply_backward(stream, x.view(), fastfood, x.view(), {.s = y.view()});
  check_holds(stream, y, {155, 259});
}

DEVICE_TEST("ldr: bad arguments are named") {
  const auto tensor = [&](const Dims& shape, DType dtype = DType::f32) {
    return TestTensor(stream, dtype, shape);
  };
  const TestTensor v = tensor({2, 8});
  const TestTensor u = tensor({3, 8});
  const TestTensor w = tensor({3, 2, 8});
  const auto refuses = [&](ErrorCode code, std::initializer_list<std::string_view> words,
                           const Displacement<void>& a, const TestTensor& vectors,
                           const TestTensor& x, const TestTensor& y) {
    check_error(code, words,
                [&] { krylov::multiply(stream, false, a, vectors.input(), x.input(), y.view()); });
  };
  constexpr ErrorCode kArgument = ErrorCode::invalid_argument;
  refuses(kArgument, {"subdiag", "[8]", "[7]"}, Bands<const void>{tensor({8}).input()}, v, w, u);
  refuses(kArgument, {"top_right", "[1]", "single"},
          Bands<const void>{.top_right = tensor({1}).input()}, v, w, u);
  refuses(kArgument, {"v has", "[3, 8]", "[2, 8]"}, Shift{}, tensor({3, 8}), w, u);
  refuses(kArgument, {"v has", "[r, 8]"}, Shift{}, tensor({8}), w, u);
  refuses(kArgument, {"w has", "[..., r, n]"}, Shift{}, v, tensor({8}), u);
  refuses(kArgument, {"y has", "[2, 8]", "[3, 8]"}, Shift{}, v, w, tensor({2, 8}));
  refuses(kArgument, {"y overlaps v"}, Shift{}, v, tensor({2, 2, 8}), v);
  refuses(ErrorCode::invalid_type, {"f16", "f32 or f64"}, Shift{}, tensor({2, 8}, DType::f16), w,
          u);
  refuses(ErrorCode::invalid_type, {"w is f32", "f64 like v"}, Shift{}, tensor({2, 8}, DType::f64),
          w, u);
  check_error(kArgument, {"grad_a_diag is given, but a_diag is not"}, [&] {
    krylov::multiply_backward(stream, false, u.input(), Shift{}, v.input(), w.input(),
                              {.a = {.diag = tensor({8}).view()}});
  });
}

DEVICE_TEST("ldr: Fastfood needs a power of two, and the CPU checks its permutation") {
  const auto multiply = [&](const std::vector<std::int32_t>& order) {
    const Dims shape{std::ssize(order)};
    const auto permutation = holding(stream, shape, order);
    const auto x = holding(stream, shape, std::vector<float>(order.size(), 1));
    Buffer<float> y(stream.device(), shape);
    fastfood_multiply(stream, {x.view(), x.view(), x.view(), permutation.view()}, x.view(),
                      y.view());
  };
  check_error(ErrorCode::invalid_argument, {"3", "power of two"}, [&] { multiply({0, 1, 2}); });
  if (stream.device().kind != DeviceKind::cpu) return;
  for (const std::int32_t last : {0, 2, -1})
    check_error(ErrorCode::invalid_argument, {"permutation[1]"}, [&] { multiply({0, last}); });
}

TEST_CASE("ldr: an index out of range in Fastfood's permutation gives NaN on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  const auto ones = holding<float>(*stream, {4}, {1, 1, 1, 1});
  const auto is_nan = [](float value) { return std::isnan(value); };
  for (const std::int32_t last : {7, -1, 1 << 30}) {
    const auto order = holding<std::int32_t>(*stream, {4}, {0, 1, 2, last});
    const FastfoodMatrix<float> matrix{ones.view(), ones.view(), ones.view(), order.view()};
    auto y = holding<float>(*stream, {4}, {0, 0, 0, 0});
    auto grad_x = holding<float>(*stream, {4}, {0, 0, 0, 0});
    fastfood_multiply(*stream, matrix, ones.view(), y.view());
    fastfood_multiply_backward(*stream, ones.view(), matrix, ones.view(), {.x = grad_x.view()});
    CHECK(std::ranges::all_of(y.download(*stream), is_nan));
    CHECK(std::ranges::all_of(grad_x.download(*stream), is_nan));
  }
}

DEVICE_TEST("ldr: a call that runs out of memory writes nothing") {
  TestTensor s(stream, DType::f32, {199});
  TestTensor v(stream, DType::f32, {2, 200});
  for (TestTensor* input : {&s, &v}) input->write(Values(input->size(), 1));
  const Bands<const void> a{s.input()};
  const TestTensor grad_x(stream, DType::f32, {2, 200});
  const TestTensor grad_s(stream, DType::f32, {199});
  const auto is_written = [](const TestTensor& output) {
    return std::ranges::any_of(output.read(),
                               [](Exact value) { return !std::isnan(value.real()); });
  };
  const auto call = [&](const Stream& on) {
    krylov::multiply_backward(on, v.input(), {a, v.input(), a, v.input()}, v.input(),
                              {.x = grad_x.view(), .a = {grad_s.view()}});
  };
  check_error(ErrorCode::out_of_memory, {"scratch"},
              [&] { call(stream.with_allocator(std::make_shared<EmptyAllocator>())); });
  CHECK_FALSE((is_written(grad_x) || is_written(grad_s)));
  call(stream);
  CHECK((is_written(grad_x) && is_written(grad_s)));
}

DEVICE_TEST("ldr: every step is recorded, checked by the tuner, and preseeded") {
  const auto multiply = [](const Stream& own, std::int64_t batch) {
    check_ldr(own, {"d"}, {"l"}, false, {130, batch});
    check_fastfood(own, {64, batch});
  };
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  const std::string bundle = folder.path() / "bundle";
  Settings recording = folder.fresh_settings();
  recording.record_file = workload;
  multiply(stream.with_settings(recording), 3);

  // The other families' problems have tests of their own, and take long to tune.
  const std::string steps = folder.path() / "steps.json";
  write_file(steps, R"({"format": 1, "problems": [{"op": "ldr_steps", "step":
      ["multiply", "multiply_spectra", "matmul", "walk", "powers", "permute", "balance"]}]})");
  expect(tool(concat("tune ", steps, " --device ", stream.device()), folder.path()), 0,
         {"[7/7] tuned"});

  preseed(workload, bundle,
          {{named_targets_for(backend_of(stream.device()).target()).at(0).architecture}});
  const TemporaryFolder empty_cache;
  Settings deployed = empty_cache.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {bundle};
  for (const std::int64_t batch : {3, 1, 70}) multiply(stream.with_settings(deployed), batch);
}

DEVICE_TEST("ldr: a bundle from a small batch serves one for which the matrix is formed") {
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  Settings recording = settings();
  recording.record_file = workload;
  check_ldr(stream.with_settings(recording), {}, {}, false, {20, 3});

  Settings deployed = folder.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {folder.path() / "bundle"};
  preseed(workload, deployed.bundles.front(),
          {{named_targets_for(backend_of(stream.device()).target()).at(0).architecture}});
  check_ldr(stream.with_settings(deployed), {}, {}, false, {20, 100});
}
