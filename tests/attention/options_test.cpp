// Head widths, a bias, dropout, sinks and padding, against float64: alone, and in mixtures.

#include "runtime/engine/stream_state.hpp"
#include "tests/attention/call.hpp"
#include "tests/attention/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// Two queries of each head, and enough keys to be split.
AttentionScenario as_decoding(AttentionScenario scenario) {
  scenario.queries = 2;
  scenario.keys = 2200;
  scenario.backward = false;
  return scenario;
}

void check_widths(const Stream& stream, DType dtype, std::int64_t d, std::int64_t value_d,
                  Placement placement = Placement::dense) {
  const AttentionScenario scenario{.dtype = dtype,
                                   .d = d,
                                   .value_d = value_d,
                                   .batch = 2,
                                   .group = 2,
                                   .queries = 140,
                                   .keys = 200,
                                   .causal = true,
                                   .key_lengths = {200, 151},
                                   .placement = placement};
  check_attention(stream, scenario);
  check_attention(stream, as_decoding(scenario));
}

void check_bias(const Stream& stream, DType dtype, std::int64_t d, DType bias_dtype,
                int broadcasts) {
  AttentionScenario scenario{.dtype = dtype,
                             .d = d,
                             .batch = 2,
                             .key_heads = 1,
                             .group = 2,
                             .queries = 70,
                             .grad_lse = true};
  // Rows of 144 keys start at multiples of 16 bytes, and those of 131 do not.
  for (int broadcast = 0; broadcast < broadcasts; ++broadcast) {
    for (const std::int64_t keys : {144, 131}) {
      scenario.keys = keys;
      scenario.causal = broadcast % 3 == 1;
      scenario.bias = {bias_dtype, broadcast};
      check_attention(stream, scenario);
    }
  }
  scenario.queries = 200;
  scenario.keys = 272;
  for (const Placement placement :
       {Placement::dense, Placement::offset, Placement::transposed, Placement::flipped}) {
    scenario.bias = {bias_dtype, 0, placement};
    check_attention(stream, scenario);
  }
  scenario.bias = {bias_dtype, 2};
  check_attention(stream, as_decoding(scenario));
}

/// Every score of every second row vanishes in the bias, so its weights are equal.
template <class T>
void check_rows_under_a_huge_bias(const Stream& stream, std::int64_t d) {
  constexpr std::int64_t kTokens = 160;
  const auto wavy = [](std::int64_t row) { return std::sin(static_cast<float>(row)) / 4; };
  RowsCall<T> call(stream, {1, 1, kTokens, d}, kTokens, [](std::int64_t row) { return row; });
  call.q =
      call.filled(call.q.shape(), [&](std::int64_t row) { return row % 2 == 0 ? wavy(row) : 0; });
  call.k = call.filled(call.k.shape(), wavy);
  const double tolerance = tolerance_of(dtype_of<T>);
  for (const float huge : {-1e9F, std::numeric_limits<float>::lowest()}) {
    INFO(huge);
    std::vector<float> values(kTokens * kTokens);
    for (std::int64_t i = 0; float& value : values) value = i++ / kTokens % 2 == 0 ? huge : 0;
    const Buffer<float> bias(stream, {kTokens, kTokens}, values);
    call.check_passes(
        {.bias = bias.view().untyped()},
        [&] {
          CHECK(call.wrong_in(
                    call.out, [](std::int64_t) { return (kTokens - 1) / 2.0; }, tolerance) == 0);
        },
        [&] { CHECK(call.wrong_in(call.grad_v, [](std::int64_t) { return 1; }, tolerance) == 0); });
  }
}

void check_dropout(const Stream& stream, DType dtype, std::int64_t d) {
  AttentionScenario scenario{
      .dtype = dtype, .d = d, .batch = 2, .key_heads = 2, .group = 2, .keys = 210, .dropout = 0.1};
  check_attention(stream, scenario);
  check_attention(stream, as_decoding(scenario));
  scenario.causal = true;
  scenario.dropout = 0.7;
  check_attention(stream, scenario);
  scenario.packed = {{150, 210}, {0, 3}, {65, 65}, {9, 130}};
  check_attention(stream, scenario);
}

void check_sinks(const Stream& stream, DType dtype, std::int64_t d) {
  // The first queries see no key.
  AttentionScenario scenario{.dtype = dtype,
                             .d = d,
                             .batch = 3,
                             .key_heads = 2,
                             .group = 3,
                             .keys = 140,
                             .causal = true,
                             .grad_lse = true,
                             .sinks = true};
  check_attention(stream, scenario);
  scenario.window = {20, 0};
  scenario.repeatable = true;
  check_attention(stream, scenario);
  scenario.window = {};
  scenario.repeatable = false;
  scenario.key_lengths = {2200, 0, 1030};
  check_attention(stream, as_decoding(scenario));
  scenario.key_lengths = {};
  scenario.keys = 0;
  check_attention(stream, scenario);
}

void check_padding(const Stream& stream, DType dtype) {
  // Numbers out of range are clamped.
  AttentionScenario scenario{
      .dtype = dtype, .batch = 7, .group = 2, .queries = 200, .keys = 270, .grad_lse = true};
  const std::vector<std::int32_t> starts{0, 1, 128, 77, 270, -4, 1 << 30};
  const std::vector<std::int32_t> lengths{1 << 30, 64, 129, 1, 199, 0, -3};
  for (const bool causal : {false, true}) {
    scenario.causal = causal;
    scenario.key_starts = starts;
    scenario.query_lengths = {};
    check_attention(stream, scenario);
    scenario.key_starts = {};
    scenario.query_lengths = lengths;
    check_attention(stream, scenario);
  }
  scenario.key_starts = starts;
  scenario.key_lengths = {270, 64, 250, 78, 199, 5, 100};
  scenario.window = {90, 0};
  check_attention(stream, scenario);
  scenario.window = {};
  scenario.key_starts = {0, 2199, 1024, 77, 2200, 1500, 3};
  scenario.key_lengths = {2200, 2200, 2190, 2150, 2200, 1600, 9};
  check_attention(stream, as_decoding(scenario));
}

/// `base` has what the kernels are compiled for. The rest is drawn.
void check_mixtures(const Stream& stream, const AttentionScenario& base, int rounds = 8) {
  std::mt19937_64 random(base.d + base.value_d);
  const auto up_to = [&](std::int64_t most) {
    return static_cast<std::int32_t>(random() % (most + 1));
  };
  const auto most_of = [&](std::int64_t count) {
    return static_cast<std::int32_t>(count - up_to(count / 2));
  };
  for (int round = 0; round < rounds; ++round) {
    AttentionScenario s = base;
    s.batch = 2 + up_to(1);
    s.key_heads = 2;
    s.group = 2 + up_to(1);
    s.queries = 129 + up_to(60);
    s.keys = 129 + up_to(120);
    s.causal = up_to(1) == 0;
    s.heads_last = up_to(1) == 0;
    s.scope = static_cast<MaskScope>(up_to(3));
    s.grad_lse = true;
    if (up_to(2) == 0) s.window = {65 + up_to(70), up_to(40) - 1};
    if (s.bias) s.bias->broadcast = up_to(7);
    s.packed.clear();
    for (std::int64_t n = 0; n < s.batch; ++n) {
      if (!base.packed.empty()) s.packed.emplace_back(s.queries - up_to(100), s.keys - up_to(100));
      s.key_lengths.push_back(most_of(s.keys));
      if (round % 4 != 1) s.key_starts.push_back(up_to(s.keys / 2));
      if (round % 4 != 2) s.query_lengths.push_back(most_of(s.queries));
    }
    check_attention(stream, s);
  }
}

}  // namespace

DEVICE_TEST("attention: a head width of 1") { check_widths(stream, DType::f32, 1, 1); }
DEVICE_TEST("attention: a head width of 20") {
  check_widths(stream, DType::f16, 20, 20);
  check_widths(stream, DType::f16, 17, 24, Placement::transposed);
}
DEVICE_TEST("attention: a head width of 100") { check_widths(stream, DType::bf16, 100, 100); }
DEVICE_TEST("attention: keys of 192 and values of 128") {
  check_widths(stream, DType::bf16, 192, 128);
}
DEVICE_TEST("attention: keys of 64 and values of 256") {
  check_widths(stream, DType::f16, 64, 256);
}
DEVICE_TEST("attention: keys of 192 and values of 32 in f32") {
  check_widths(stream, DType::f32, 192, 32);
}
DEVICE_TEST("attention: keys of 32 and values of 256 in f32") {
  check_widths(stream, DType::f32, 32, 256);
}
DEVICE_TEST("attention: keys of 43 and values of 12") { check_widths(stream, DType::f32, 43, 12); }

DEVICE_TEST("attention: a boolean bias, with every broadcast") {
  check_bias(stream, DType::f16, 64, DType::boolean, 16);
}
DEVICE_TEST("attention: a bias in bf16, with every broadcast") {
  check_bias(stream, DType::bf16, 128, DType::bf16, 16);
}
DEVICE_TEST("attention: a bias in f32 for f16") {
  check_bias(stream, DType::f16, 64, DType::f32, 4);
  check_rows_under_a_huge_bias<f16>(stream, 64);
}
DEVICE_TEST("attention: a bias in f32, with every broadcast") {
  check_bias(stream, DType::f32, 32, DType::f32, 16);
  check_rows_under_a_huge_bias<float>(stream, 32);
}

DEVICE_TEST("attention: the gradients of a bias and of sinks need no others") {
  // All the weights are 1 / 4, with the sink's, and each weight's gradient is 32 times its value.
  RowsCall<float> call(stream, {1, 1, 100, 32}, 3, [](std::int64_t row) { return row + 1; });
  const Buffer<float> bias(stream, {3}, std::vector(3, 0.F));
  const Buffer<float> sinks(stream, {1}, std::vector(1, 0.F));
  const AttentionOptions options{.bias = bias.view().untyped(), .sinks = sinks.view()};
  call.forward(stream, options);
  const auto check = [&](Buffer<float>& gradient, const AttentionGradients<float>& wanted,
                         const Values& expected) {
    const auto backward = [&](const Stream& on) {
      attention_backward(on, call.grad_out.view(), call.q.view(), call.k.view(), call.v.view(),
                         call.out.view(), call.lse.view(), wanted, options);
    };
    for_each_candidate(stream, backward, [&](const Stream& on) {
      gradient.upload(stream, std::vector(expected.size(), std::nanf("")));
      backward(on);
      const std::vector<float> actual = gradient.download(stream);
      CHECK(error_of({actual.begin(), actual.end()}, expected) <= tolerance_of(DType::f32));
    });
  };
  Buffer<float> grad_bias(stream.device(), {3});
  Buffer<float> grad_sinks(stream.device(), {1});
  check(grad_bias, {.bias = grad_bias.view().untyped()}, {-400, 400, 1200});
  check(grad_sinks, {.sinks = grad_sinks.view()}, {-1200});
}

DEVICE_TEST("attention: dropout in bf16") { check_dropout(stream, DType::bf16, 128); }
DEVICE_TEST("attention: dropout in f32") { check_dropout(stream, DType::f32, 32); }

DEVICE_TEST("attention: dropout has its rate, and no pattern") {
  // With equal weights and V the identity, the output shows which weights were kept.
  constexpr std::int64_t kKeys = 128;
  constexpr std::int64_t kQueries = 512;
  RowsCall<bf16> call(stream, {2, 2, kQueries, kKeys}, kKeys, [](std::int64_t) { return 0; });
  std::vector identity(call.v.size(), bf16(0.F));
  for (std::int64_t row = 0; row < 4 * kKeys; ++row)
    identity[row * kKeys + row % kKeys] = bf16(1.F);
  call.v.upload(stream, identity);
  const auto kept_with = [&](double rate, std::int64_t seed) {
    const Buffer<std::int64_t> own(stream, {1}, std::vector{seed});
    call.forward(stream, {.dropout = {{rate, own.view()}}});
    std::vector<double> kept;
    for (const bf16 value : call.out.download(stream))
      kept.push_back(static_cast<float>(value) != 0 ? 1 : 0);
    return kept;
  };
  CHECK(std::ranges::count(kept_with(0, 5), 0) == 0);
  CHECK(std::ranges::count(kept_with(1, 5), 1) == 0);
  for (const double rate : {0.1, 0.5}) {
    const std::vector<double> kept = kept_with(rate, 5);
    const std::vector<double> next_seed = kept_with(rate, 6);
    CHECK(kept == kept_with(rate, 5));
    const auto standard = [&](double bit) {
      return (bit - (1 - rate)) / std::sqrt(rate * (1 - rate));
    };
    // A mean of products of independent, standardised bits, in standard deviations.
    const auto deviations = [&](std::initializer_list<std::int64_t> lags,
                                bool with_next_seed = false) {
      const std::int64_t count = std::ssize(kept) - std::max(lags);
      double sum = 0;
      for (std::int64_t i = 0; i < count; ++i) {
        double product = with_next_seed ? standard(next_seed[i]) : 1;
        for (const std::int64_t lag : lags) product *= standard(kept[i + lag]);
        sum += product;
      }
      return std::abs(sum) / std::sqrt(count);
    };
    CHECK(deviations({0}) < 4.5);
    CHECK(deviations({0}, true) < 4.5);
    // The next key, query, diagonal, head and sequence.
    for (const std::int64_t lag :
         {std::int64_t{1}, kKeys, kKeys + 1, kQueries * kKeys, 2 * kQueries * kKeys})
      CHECK_MESSAGE(deviations({0, lag}) < 4.5, lag);
    CHECK(deviations({0, 1, kKeys, kKeys + 1}) < 4.5);
  }
}

DEVICE_TEST("attention: sinks in f16") { check_sinks(stream, DType::f16, 64); }
DEVICE_TEST("attention: sinks in f32") { check_sinks(stream, DType::f32, 32); }
DEVICE_TEST("attention: padding on either side in f16") { check_padding(stream, DType::f16); }
DEVICE_TEST("attention: padding on either side in f32") { check_padding(stream, DType::f32); }

DEVICE_TEST("attention: padding under a block mask") {
  check_mixtures(stream, {.dtype = DType::f16, .block = 64});
}
DEVICE_TEST("attention: mixtures of dropout, sinks and padding in a packed batch") {
  check_mixtures(stream, {.dtype = DType::f16,
                          .d = 52,
                          .value_d = 90,
                          .packed = {{0, 0}},
                          .dropout = 0.2,
                          .sinks = true});
}
DEVICE_TEST("attention: mixtures of a bias, dropout and padding") {
  check_mixtures(
      stream, {.dtype = DType::bf16, .repeatable = true, .bias = {{DType::bf16}}, .dropout = 0.2});
}
DEVICE_TEST("attention: mixtures of every option in f16") {
  check_mixtures(stream,
                 {.dtype = DType::f16,
                  .d = 128,
                  .value_d = 64,
                  .block = 64,
                  .softcap = 4,
                  .alibi = true,
                  .score_mod = true,
                  .bias = {{DType::f16}},
                  .dropout = 0.3,
                  .sinks = true},
                 5);
}
DEVICE_TEST("attention: mixtures of every option in f32") {
  check_mixtures(stream,
                 {.d = 21,
                  .value_d = 40,
                  .block = 32,
                  .softcap = 4,
                  .alibi = true,
                  .score_mod = true,
                  .mask_mod = true,
                  .bias = {{DType::boolean}},
                  .dropout = 0.3,
                  .sinks = true},
                 5);
}

DEVICE_TEST("attention: a fallback takes any width") {
  check_attention(with_fallback(stream, 1),
                  {.dtype = DType::f16, .d = 61, .value_d = 58, .group = 2});
}
