// Users' score and mask functions.

#include <structjit/diagnostics.hpp>

#include "tests/attention/call.hpp"
#include "tests/attention/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_score_mod(const Stream& stream, DType dtype, std::int64_t d) {
  for (const auto& [queries, keys] : {std::pair{256, 256}, {130, 257}, {193, 70}}) {
    check_attention(stream, {.dtype = dtype,
                             .d = d,
                             .batch = 2,
                             .group = 2,
                             .queries = queries,
                             .keys = keys,
                             .causal = queries != 130,
                             .score_mod = true});
  }
}

void check_mask_mod(const Stream& stream, DType dtype, std::int64_t d, int block) {
  for (const auto& [queries, keys] :
       {std::pair{4 * block, 4 * block}, {3 * block + 5, 4 * block - 19}}) {
    check_attention(stream, {.dtype = dtype,
                             .d = d,
                             .batch = 2,
                             .group = 2,
                             .queries = queries,
                             .keys = keys,
                             .block = block,
                             .mask_mod = true});
  }
}

void check_everything(const Stream& stream, DType dtype) {
  check_attention(stream, {.dtype = dtype,
                           .d = 40,
                           .key_heads = 2,
                           .queries = 300,
                           .keys = 400,
                           .window = {200, 30},
                           .block = 128,
                           .softcap = 4,
                           .alibi = true,
                           .packed = {{300, 400}, {0, 7}, {131, 129}, {40, 0}, {17, 260}},
                           .placement = Placement::flipped,
                           .grad_lse = true,
                           .score_mod = true,
                           .mask_mod = true,
                           .repeatable = true});
}

/// Two queries and four keys, with scores of 0 and values 0 to 3.
RowsCall<float> small_call(const Stream& stream) {
  return {stream, {1, 1, 2, 8}, 4, [](std::int64_t row) { return static_cast<float>(row); }};
}

/// 900 keys share the same huge score, and a third of them have the value 3.
template <class T>
void check_ties(const Stream& stream, std::int64_t queries, double tolerance) {
  RowsCall<T> call(stream, {1, 1, queries, 64}, 1100,
                   [](std::int64_t row) { return row < 300 ? 3.0F : 0.0F; });
  for (const double fill : {-1e9, double{std::numeric_limits<float>::lowest()}}) {
    const UserFunction tied("return j < 900 ? fill : -infinity();", {{"fill", fill}});
    const double share = static_cast<double>(queries) / 900;
    call.check_passes(
        {.score_mod = &tied},
        [&] { CHECK(call.wrong_in(call.out, [](std::int64_t) { return 1; }, tolerance) == 0); },
        [&] {
          const auto expected = [&](std::int64_t row) { return row < 900 ? share : 0; };
          CHECK(call.wrong_in(call.grad_v, expected, tolerance * share) == 0);
        });
  }
}

}  // namespace

DEVICE_TEST("attention: a function's huge scores that tie share the weight, in both passes") {
  check_ties<float>(stream, 3, 1e-5);
  check_ties<bf16>(stream, 130, 1e-2);
}

DEVICE_TEST("attention: a score function and its captures' gradients, in f32") {
  check_score_mod(stream, DType::f32, 32);
}

DEVICE_TEST("attention: a score function and its captures' gradients, in bf16") {
  check_score_mod(stream, DType::bf16, 128);
}

DEVICE_TEST("attention: a mask function in blocks of 16 and 64") {
  check_mask_mod(stream, DType::f32, 16, 16);
  check_mask_mod(stream, DType::f16, 64, 64);
}

DEVICE_TEST("attention: a mask function in blocks of 128") {
  check_mask_mod(stream, DType::bf16, 64, 128);
}

DEVICE_TEST("attention: both functions with every other option, in f32") {
  check_everything(stream, DType::f32);
}

DEVICE_TEST("attention: both functions with every other option, in f16") {
  check_everything(stream, DType::f16);
}

DEVICE_TEST("attention: both functions while decoding") {
  check_attention(stream, {.dtype = DType::bf16,
                           .batch = 2,
                           .group = 4,
                           .queries = 1,
                           .keys = 1500,
                           .key_lengths = {1500, 333},
                           .backward = false,
                           .score_mod = true});
  check_attention(stream, {.dtype = DType::bf16,
                           .batch = 2,
                           .group = 3,
                           .queries = 3,
                           .keys = 700,
                           .block = 32,
                           .backward = false,
                           .mask_mod = true});
}

DEVICE_TEST("attention: no index reads outside a capture, and new captures cost no compile") {
  RowsCall<float> call = small_call(stream);
  const auto mean_with = [&](const std::vector<float>& weights, int step) {
    const Buffer<float> table(stream, {std::ssize(weights)}, weights);
    const UserFunction function("return log(table[step * j]);",
                                {{"table", table.view()}, {"step", step}});
    call.forward(stream, {.score_mod = &function});
    return call.out.download(stream)[0];
  };
  CHECK(mean_with({1, 1, 1, 5}, 1) == doctest::Approx(18.0 / 8));
  const auto compiles = stats().compiles;
  // Past either end it reads the last element.
  CHECK(mean_with({1, 3}, 1 << 29) == doctest::Approx(18.0 / 10));
  CHECK(mean_with({1, 2, 4}, -2) == doctest::Approx((2 + 2 * 4 + 3 * 4) / 11.0));
  CHECK(stats().compiles == compiles);
}

DEVICE_TEST("attention: a function that reads a capture in a loop gets every read's gradient") {
  RowsCall<float> call = small_call(stream);
  const Buffer<float> terms(stream, {6}, std::vector<float>(6));
  Buffer<float> gradient(stream.device(), {6});
  const UserFunction polynomial(R"(Real sum = score;
                                   for (int n = 0; n < terms.size(0); ++n) sum += terms[n] * j * n;
                                   return sum;)",
                                {{"terms", terms.view()}});
  const AttentionOptions options{.score_mod = &polynomial};
  call.forward(stream, options);
  attention_backward(stream, call.grad_out.view(), call.q.view(), call.k.view(), call.v.view(),
                     call.out.view(), call.lse.view(), {.score_mod = {{"terms", gradient.view()}}},
                     options);
  // Two queries, eight columns, and the variance of 0 to 3.
  for (int n = 0; const float value : gradient.download(stream))
    CHECK(value == doctest::Approx(2 * 8 * 1.25 * n++));
}

DEVICE_TEST("attention: code that does not compile is shown at its own line") {
  RowsCall<float> call = small_call(stream);
  const auto message_for = [&](const char* code) {
    const UserFunction function(code);
    try {
      call.forward(stream, {.score_mod = &function});
    } catch (const Error& error) {
      CHECK(error.code() == ErrorCode::compile_failed);
      return std::string(error.what());
    }
    return std::string();
  };
  const auto compiles = stats().compiles;
  const std::string message = message_for("auto twice = 2 * score;\nreturn twice + unknown;");
  INFO(message);
  CHECK((message.find("score_mod:2:") != std::string::npos ||
         message.find("score_mod(2)") != std::string::npos));
  CHECK(message.find("unknown") != std::string::npos);
  CHECK(message_for("if (i > 0) return score;").find("return") != std::string::npos);
  CHECK(stats().compiles == compiles);
}

DEVICE_TEST("attention: a function's captures are checked") {
  RowsCall<float> call = small_call(stream);
  Buffer<float> table(stream, {2}, std::vector<float>(2));
  const auto run = [&](std::vector<Capture> captures, const std::string& code = "return score;") {
    const UserFunction function(code, std::move(captures));
    call.forward(stream, {.score_mod = &function});
  };
  const auto shaped = [&](const Dims& shape) {
    return TensorView(stream.device(), table.data(), shape);
  };
  check_error(ErrorCode::invalid_argument, {"C++ identifier"}, [&] { run({{"a b", 1}}); });
  check_error(ErrorCode::invalid_argument, {"two captures named a"},
              [&] { run({{"a", 1}, {"a", 2.0}}); });
  check_error(ErrorCode::invalid_argument, {"must fit an int"},
              [&] { run({{"a", std::int64_t{1} << 31}}); });
  check_error(ErrorCode::invalid_argument, {"no element to read"},
              [&] { run({{"a", shaped({0})}}); });
  check_error(ErrorCode::invalid_type, {"at most 4 axes"},
              [&] { run({{"a", shaped({1, 1, 1, 1, 2})}}); });
  check_error(ErrorCode::invalid_argument, {"overlap"}, [&] { run({{"a", call.out.view()}}); });
  check_error(ErrorCode::invalid_argument, {"the most is 65536"},
              [&] { run({}, std::string(1 << 16, ' ')); });
  check_error(ErrorCode::invalid_argument, {"UTF-8"}, [&] { run({}, "return score; // \xff"); });
  std::vector<Capture> many;
  for (char name = 'k'; name < 't'; ++name) many.emplace_back(std::string{name}, table.view());
  check_error(ErrorCode::invalid_argument, {"9 tensors, but the most is 8"}, [&] { run(many); });

  const UserFunction function("return score + a[0];", {{"a", table.view()}});
  Buffer<float> gradient(stream.device(), {3});
  const auto backward = [&](const char* name) {
    attention_backward(stream, call.grad_out.view(), call.q.view(), call.k.view(), call.v.view(),
                       call.out.view(), call.lse.view(), {.score_mod = {{name, gradient.view()}}},
                       {.score_mod = &function});
  };
  check_error(ErrorCode::invalid_argument, {"grad_score_mod has \"other\""},
              [&] { backward("other"); });
  check_error(ErrorCode::invalid_argument, {"that of the captured tensor"}, [&] { backward("a"); });
}

DEVICE_TEST("attention: a mask's function serves only what it was evaluated for") {
  RowsCall<float> call(stream, {2, 1, 2, 8}, 4, [](std::int64_t) { return 1; });
  const auto run = [&](const char* code, std::int64_t keys) {
    const BlockMask mask = BlockMask::from_function(stream, UserFunction(code), 1, 1, 2, keys);
    call.forward(stream, {.mask = &mask});
    stream.synchronize();
  };
  check_error(ErrorCode::invalid_argument, {"reads b"}, [&] { run("return j > b;", 4); });
  check_error(ErrorCode::invalid_argument, {"was made for 2 and 3"},
              [&] { run("return j > h;  // b", 3); });
  run("return j > h;  // b", 4);
  CHECK(call.wrong_in(call.out, [](std::int64_t) { return 1; }, 1e-6) == 0);
}
