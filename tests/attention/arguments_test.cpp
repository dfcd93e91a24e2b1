#include "tests/attention/call.hpp"
#include "tests/support/test_tensor.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Words = std::initializer_list<std::string_view>;

float one(std::int64_t /*row*/) { return 1; }

bool is_untouched(const RowsCall<float>& call, const Buffer<float>& output) {
  return std::ranges::all_of(output.download(call.stream), [](float x) { return std::isnan(x); });
}

}  // namespace

DEVICE_TEST("attention: bad shapes and types are explained") {
  const auto check = [&](Words words, const Dims& q_shape, const Dims& k_shape,
                         DType dtype = DType::f32) {
    const TestTensor q(stream, dtype, q_shape);
    const TestTensor k(stream, dtype, k_shape);
    const TestTensor out(stream, dtype, q_shape);
    check_error(
        dtype == DType::f32 ? ErrorCode::invalid_argument : ErrorCode::invalid_type, words, [&] {
          detail::call(stream, "attention",
                       {{"q", q.input()}, {"k", k.input()}, {"v", k.input()}, {"out", out.view()}});
        });
  };
  check({"q has 6 heads and k has 4", "multiple"}, {1, 6, 5, 8}, {1, 4, 5, 8});
  check({"q has 2 heads and k has 0"}, {1, 2, 5, 8}, {1, 0, 5, 8});
  check({"head dimension of 257", "from 1 to 256"}, {1, 1, 5, 257}, {1, 1, 5, 257});
  check({"head dimension of 0"}, {1, 1, 5, 0}, {1, 1, 5, 0});
  check({"q has shape [1, 5, 8]", "[batch, heads, length, d]"}, {1, 5, 8}, {1, 5, 8});
  check({"k has shape [2, 1, 7, 8]", "needs [1, 1, 7, 8]"}, {1, 1, 5, 8}, {2, 1, 7, 8});
  check({"k has shape [1, 1, 7, 16]", "needs [1, 1, 7, 8]"}, {1, 1, 5, 8}, {1, 1, 7, 16});
  check({"q is f64", "f32, f16 or bf16"}, {1, 1, 5, 8}, {1, 1, 5, 8}, DType::f64);
}

DEVICE_TEST("attention: bad options are explained, and nothing is written") {
  RowsCall<float> call(stream, {2, 2, 100, 8}, 200, one);
  const auto check = [&](Words words, const AttentionOptions& options) {
    check_error(ErrorCode::invalid_argument, words, [&] { call.forward(stream, options); });
    check_error(ErrorCode::invalid_argument, words, [&] { call.backward(stream, options); });
  };
  const BlockMask square = BlockMask::local(stream, 100, 10);
  check({"2 by 2 blocks of 64", "100 queries and 200 keys need 2 by 4"}, {.mask = &square});
  const std::array<bool, 24> keep{};
  const BlockMask of_three =
      BlockMask::from_blocks(stream, {Device::cpu(), keep.data(), {3, 2, 4}});
  check({"batch and heads are [1, 3]", "[2, 2]"}, {.mask = &of_three});
  check({"window is (-2, 0)", "-1 for no bound"}, {.window = {-2, 0}});
  check({"scale is", "finite"}, {.scale = std::nan("")});
  check({"softcap is -1", "0 for no cap"}, {.softcap = -1});

  const Buffer<float> slopes(stream.device(), {3});
  check({"alibi_slopes has shape [3]", "[2, 2]"}, {.alibi_slopes = slopes.view()});
  const Buffer<std::int32_t> three(stream.device(), {3});
  check({"key_lengths has shape [3]", "needs [2]"}, {.key_lengths = three.view()});
  check({"[tokens, heads, d] in a packed batch"}, {.packed = {{three.view(), three.view(), 9, 9}}});
  const Buffer<std::int32_t> none(stream.device(), {0});
  check({"query_offsets has shape [0]", "[batch + 1]"},
        {.packed = {{none.view(), none.view(), 9, 9}}});
  check({"key_offsets has shape [0]"}, {.packed = {{three.view(), none.view(), 9, 9}}});

  check({"key_starts has shape [3]", "needs [2]"}, {.key_starts = three.view()});
  check({"query_lengths has shape [3]", "needs [2]"}, {.query_lengths = three.view()});
  check({"sinks has shape [3]", "one for each head"}, {.sinks = slopes.view()});
  const Buffer<bool> seen(stream.device(), {100, 199});
  check({"bias has shape [100, 199]", "[2, 2, 100, 200]"}, {.bias = seen.view().untyped()});
  const Buffer<std::int64_t> seed(stream.device(), {1});
  const Buffer<std::int64_t> seeds(stream.device(), {2});
  for (const double rate : {-0.1, 1.5, std::nan("")})
    check({"dropout is", "from 0 to 1"}, {.dropout = {{rate, seed.view()}}});
  check({"dropout_seed has shape [2]"}, {.dropout = {{0.5, seeds.view()}}});
  const std::array<bool, 8> some{};
  const BlockMask fitting = BlockMask::from_blocks(stream, {Device::cpu(), some.data(), {2, 4}});
  check({"batch_invariant", "block mask"}, {.mask = &fitting, .batch_invariant = true});
  for (const Buffer<float>* output : {&call.out, &call.grad_q, &call.grad_k, &call.grad_v}) {
    CHECK(is_untouched(call, *output));
  }
}

DEVICE_TEST("attention: outputs need their own shape and memory") {
  RowsCall<float> call(stream, {1, 2, 10, 8}, 20, one);
  const auto q = call.q.view();
  const auto k = call.k.view();
  const auto v = call.v.view();
  const auto check = [](Words words, const auto& run) {
    check_error(ErrorCode::invalid_argument, words, run);
  };
  check({"out overlaps q"}, [&] { attention(stream, q, k, v, q); });
  check({"out has shape [1, 2, 20, 8]", "shape of q"},
        [&] { attention(stream, q, k, v, call.grad_k.view()); });
  check({"lse has shape", "needs [1, 2, 10]"},
        [&] { attention(stream, q, k, v, call.out.view(), call.grad_q.view()); });
  const auto backward = [&](const AttentionGradients<float>& gradients) {
    attention_backward(stream, call.grad_out.view(), q, k, v, call.out.view(), call.lse.view(),
                       gradients);
  };
  check({"grad_k overlaps grad_v"},
        [&] { backward({.k = call.grad_k.view(), .v = call.grad_k.view()}); });
  check({"grad_q overlaps grad_out"}, [&] { backward({.q = call.grad_out.view()}); });
  check({"grad_v has shape", "shape of v"}, [&] { backward({.v = call.grad_q.view()}); });
}

DEVICE_TEST("attention: the untyped call checks the types of its other tensors") {
  const TestTensor data(stream, DType::f16, {1, 1, 4, 8});
  const TestTensor out(stream, DType::f16, {1, 1, 4, 8});
  const TestTensor halves(stream, DType::f16, {1});
  const auto check = [&](Words words, const char* name) {
    check_error(ErrorCode::invalid_type, words, [&] {
      detail::call(stream, "attention",
                   {{"q", data.input()},
                    {"k", data.input()},
                    {"v", data.input()},
                    {"out", out.view()},
                    {name, halves.input()}});
    });
  };
  check({"key_lengths is f16", "int32"}, "key_lengths");
  check({"alibi_slopes is f16", "f32"}, "alibi_slopes");
}

DEVICE_TEST("attention: a bias, dropout or a value width that does not fit is explained") {
  const TestTensor data(stream, DType::f16, {1, 1, 4, 8});
  const TestTensor wide(stream, DType::f16, {1, 1, 4, 16});
  const TestTensor out(stream, DType::f16, {1, 1, 4, 8});
  const TestTensor lse(stream, DType::f32, {1, 1, 4});
  const auto check = [&](ErrorCode code, Words words, const TestTensor& v,
                         std::initializer_list<detail::Arg> own, const char* pass = "attention") {
    check_error(code, words, [&] {
      detail::call(stream, pass,
                   {{"q", data.input()},
                    {"k", data.input()},
                    {"v", v.input()},
                    {"out", out.view()},
                    {"lse", lse.view()},
                    detail::Arg::group(own)});
    });
  };
  constexpr ErrorCode kInvalid = ErrorCode::invalid_argument;
  check(kInvalid, {"out has shape [1, 1, 4, 8]", "needs [1, 1, 4, 16]"}, wide, {});
  check(kInvalid, {"dropout is 0.5", "no dropout_seed"}, data, {{"dropout", 0.5}});
  const TestTensor halves(stream, DType::f16, {4, 4});
  check(kInvalid, {"lse has shape [1, 1, 4]", "remainder"}, data, {{"bias", halves.input()}});
  const TestTensor half(stream, DType::f16, {1});
  check(ErrorCode::invalid_type, {"dropout_seed is f16", "int64"}, data,
        {{"dropout_seed", half.input()}});
  const TestTensor seen(stream, DType::boolean, {4, 4});
  const TestTensor grad_seen(stream, DType::boolean, {4, 4});
  check(kInvalid, {"a boolean bias has no gradient"}, data,
        {{"bias", seen.input()}, {"grad_out", data.input()}, {"grad_bias", grad_seen.view()}},
        "attention_backward");

  const TestTensor other(stream, DType::bf16, {4, 4});
  check_error(ErrorCode::invalid_type, {"bias is bf16", "f16", "f32"}, [&] {
    detail::call(stream, "attention",
                 {{"q", data.input()},
                  {"k", data.input()},
                  {"v", data.input()},
                  {"out", out.view()},
                  {"bias", other.input()}});
  });
  const TestTensor tokens(stream, DType::f16, {4, 1, 8});
  const TestTensor packed_out(stream, DType::f16, {4, 1, 8});
  const TestTensor offsets(stream, DType::i32, {2});
  check_error(kInvalid, {"a packed batch takes no bias", "score_mod"}, [&] {
    detail::call(stream, "attention",
                 {{"q", tokens.input()},
                  {"k", tokens.input()},
                  {"v", tokens.input()},
                  {"out", packed_out.view()},
                  {"query_offsets", offsets.input()},
                  {"key_offsets", offsets.input()},
                  {"bias", seen.input()}});
  });
}
