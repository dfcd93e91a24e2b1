#include <numeric>

#include "core/tensor_checks.hpp"
#include "runtime/engine/bench.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/linear_attention/scenario.hpp"
#include "tests/support/deployment.hpp"

namespace structjit::testing::recurrence {
namespace {

using Floats = std::vector<float>;

DEVICE_TEST("linear_attention: typed views, with gates of either type") {
  const auto all = [&]<class T>(T value, const Dims& shape) {
    return Buffer<T>(stream, shape, std::vector<T>(element_count(shape), value));
  };
  const Buffer<bf16> ones = all(bf16(1.0F), {1, 2, 1, 64});
  const Buffer<bf16> halves = all(bf16(0.5F), {1, 2, 1});
  const Buffer<float> zero = all(0.0F, {1});
  Buffer<bf16> y(stream.device(), ones.shape());
  Buffer<float> state(stream.device(), {1, 1, 64, 64});
  const LinearAttentionInputs<bf16> inputs{ones.view(), ones.view(), ones.view(), zero.view(),
                                           halves.view()};
  linear_attention(stream, inputs, y.view(), {.final_state = state.view()});
  CHECK(static_cast<float>(y.download(stream).back()) == 8);
  CHECK(state.download(stream) == Floats(4096, 1));

  Buffer<float> grad_decay(stream.device(), {1});
  linear_attention_backward(stream, ones.view(), inputs, {.log_decay = grad_decay.view()});
  CHECK(grad_decay.download(stream) == Floats{256});
  ssd(stream, {ones.view(), halves.view(), zero.view(), ones.view(), ones.view()}, y.view());
  CHECK(static_cast<float>(y.download(stream).back()) == 64);
}

DEVICE_TEST("linear_attention: bad arguments are named, and nothing is written") {
  const auto tensor = [&](const Dims& shape, DType dtype = DType::bf16) {
    return TestTensor(stream, dtype, shape);
  };
  const TestTensor keys = tensor({1, 3, 2, 64});
  const TestTensor values = tensor({1, 3, 4, 32});
  const auto refuses = [&](std::initializer_list<std::string_view> words,
                           const LinearAttentionInputs<void>& inputs,
                           const LinearAttentionOptions<void>& options = {},
                           ErrorCode code = ErrorCode::invalid_argument) {
    TestTensor y = tensor(inputs.v.shape());
    const Values before = y.write(Values(y.size(), 7));
    check_error(code, words, [&] { linear_attention(stream, inputs, y.view(), options); });
    CHECK(y.read() == before);
  };
  const LinearAttentionInputs<void> good{keys.input(), keys.input(), values.input()};
  for (const std::int64_t width : {0, 8, 24, 272}) {
    const TestTensor odd = tensor({1, 3, 2, width});
    refuses({"v has a width", "multiples of 16", "256"}, {good.q, good.k, odd.input()});
    refuses({"k has a width", "multiples of 16", "256"}, {odd.input(), odd.input(), good.v});
  }
  refuses({"2 heads", "divide the 3 heads"}, {good.q, good.k, tensor({1, 3, 3, 32}).input()});
  refuses({"log_decay", "each key channel"}, {good.q, good.k, good.v, tensor({1, 3, 2}).input()});
  refuses({"beta", "f16"}, {good.q, good.k, good.v, {}, tensor({1, 3, 4}, DType::f16).input()}, {},
          ErrorCode::invalid_type);
  refuses({"scale", "finite"}, {.q = good.q, .k = good.k, .v = good.v, .scale = NAN});
  const TestTensor state = tensor({1, 4, 64, 32}, DType::f32);
  refuses({"initial", "width of k, width of v"}, good,
          {.initial = tensor({1, 4, 32, 64}, DType::f32).input()});
  refuses({"final_state", "initial"}, good,
          {.initial = state.input(), .final_state = state.view()});
  if (stream.device().kind == DeviceKind::cpu)
    refuses({"offsets[1] is 4"}, good, {.offsets = DeviceIndices(stream, {0, 4}).view()});

  const TestTensor row = tensor({2, 1, 16});
  const TestTensor y = tensor({2, 1, 16});
  const auto step = [&](const Dims& pool, const std::vector<std::int32_t>& slots) {
    return [&, pool, slots] {
      linear_attention_step(stream, tensor(pool).view(), {row.input(), row.input(), row.input()},
                            y.view(), DeviceIndices(stream, slots).view());
    };
  };
  check_error(ErrorCode::invalid_argument, {"state", "width of k"}, step({2, 1, 16, 32}, {}));
  check_error(ErrorCode::invalid_argument, {"state", "no slots"}, step({3, 1, 16, 16}, {}));
  if (stream.device().kind != DeviceKind::cpu) return;
  check_error(ErrorCode::invalid_argument, {"only 3 slots"}, step({3, 1, 16, 16}, {0, 3}));
  check_error(ErrorCode::invalid_argument, {"twice"}, step({3, 1, 16, 16}, {1, 1}));
}

TEST_CASE("linear_attention: the CPU's bits do not depend on the number of threads") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  Scenario scenario(*stream, {.variant = {Gate::ssd}, .length = 100, .heads = 6});
  const auto results_with = [&](int threads) {
    Settings own = settings();
    own.num_threads = threads;
    scenario.forward(stream->with_settings(own));
    scenario.backward(stream->with_settings(own));
    return std::array{scenario.y.read(), scenario.grad_k.read(), scenario.grad_log_decay.read(),
                      scenario.grad_skip.read()};
  };
  CHECK((results_with(1) == results_with(3)));
}

TEST_CASE("linear_attention: the CPU's scratch is at most four times the data") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  std::vector<std::int32_t> single_tokens(65);
  std::iota(single_tokens.begin(), single_tokens.end(), 0);
  for (const Case& own :
       {Case{.variant = {Gate::channel, true}, .length = 64, .heads = 1, .values = 16},
        Case{.variant = {Gate::ssd}, .length = 64, .heads = 16, .values = 16},
        Case{.length = 64, .heads = 1, .extras = false, .offsets = single_tokens}}) {
    Scenario scenario(*stream, own);
    const std::int64_t inputs = 2 * own.key_heads * own.keys + own.heads * own.values;
    const auto data = static_cast<std::size_t>(own.length * (2 * inputs + own.heads * own.values) *
                                               size_of(own.dtype));
    CHECK(prepare(*stream, [&](const Stream& on) { scenario.forward(on); }).at(0).scratch_bytes ==
          0);
    CHECK(prepare(*stream, [&](const Stream& on) { scenario.backward(on); }).at(0).scratch_bytes <=
          4 * data);
  }
}

DEVICE_TEST("linear_attention: the tuner's trials agree with the kernels") {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  for (const char* fields :
       {R"("backward": true, "decay": "channel", "delta": true, "length": 150)",
        R"("backward": true, "split": true, "length": 3000)",
        R"("delta": true, "split": true, "length": 3000)"}) {
    INFO(fields);
    const Problem problem = problem_from_json(
        concat(R"({"op": "linear_attention", "dtype": "bf16", "key_dim": 64, "value_dim": 32, )",
               R"("heads": 2, )", fields, "}"),
        operations());
    const Problem bucket = bucket_of(problem);
    const Config first = bucket.operation->candidates(bucket, state.backend->target()).front();
    Bench bench(stream, problem, CacheState::warm);
    CHECK(bench.check(build(state, state.session(), bucket, first).value()) == "");
  }
}

DEVICE_TEST("linear_attention: a program is recorded, tuned, preseeded and run with no JIT") {
  const auto program = [](std::int64_t length, std::int64_t values) {
    return [=](const Stream& on) {
      const Variant variant{Gate::head, true};
      Scenario scenario(on, {.variant = variant, .length = length, .values = values});
      scenario.forward(on);
      scenario.backward(on);
      scenario.y.check("y");
      scenario.grad_k.check("grad_k");
      Scenario(on, {.variant = variant, .length = 1, .values = values}).check_step({}, {2});
    };
  };
  check_deployment(stream, 3, program(70, 64), program(300, 48));
}

}  // namespace
}  // namespace structjit::testing::recurrence
