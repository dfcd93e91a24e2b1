// Every type, key width and variant is a kernel to compile, so most cases share bf16 and 64 keys.

#include <cmath>
#include <numbers>

#include "runtime/engine/stream_state.hpp"
#include "tests/linear_attention/scenario.hpp"

namespace structjit::testing::recurrence {
namespace {

VARIANT_TEST("linear_attention: lengths on both sides of every chunk") {
  for (const std::int64_t length : {0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129}) {
    check(stream, {.variant = variant,
                   .batch = length == 65 ? 2 : 1,
                   .length = length,
                   .extras = length % 48 != 31,
                   .wide_gates = length % 16 != 1});
  }
  check(stream, {.variant = variant, .batch = 0});
}

VARIANT_TEST("linear_attention: packed sequences, with empty ones and tokens in none") {
  check(stream, {.variant = variant,
                 .length = 230,
                 .key_heads = 2,
                 .offsets = {0, 0, 1, 18, 18, 82, 147, 230, 230}});
  check(stream, {.variant = variant, .length = 160, .offsets = {7, 9, 90}});
  check(stream, {.variant = variant, .length = 5, .offsets = {3, 3}});
}

VARIANT_TEST("linear_attention: a sequence of NaN leaves its neighbours alone") {
  check(stream, {.variant = variant, .length = 130, .offsets = {0, 37, 110, 130}},
        [](Scenario& scenario) {
          scenario.spoil(0, 37);
          scenario.spoil(110, 130);
        });
}

Case with_few_heads(const Variant& variant) {
  return {.variant = variant, .length = 3001, .values = 16, .memory = 1500};
}

VARIANT_TEST("linear_attention: few heads remember through thousands of steps") {
  check(stream, with_few_heads(variant));
}

VARIANT_TEST("linear_attention: few heads in long packed sequences") {
  Case own = with_few_heads(variant);
  own.heads = 1;
  own.length = 6100;
  own.offsets = {5, 2950, 6090};
  check(stream, own);
  own.length = 3100;
  own.offsets = {0, 70, 70, 3100};
  if (stream.device().kind == DeviceKind::cuda) check(stream, own);
}

DEVICE_TEST("linear_attention: the fallback of a call that is split in time") {
  Case own = with_few_heads({Gate::head, true});
  own.heads = 1;
  check(with_fallback(stream, 2), own);
}

DEVICE_TEST("linear_attention: no decay, and a constant one") {
  for (const bool delta : {false, true}) {
    check(stream, {.variant = {Gate::none, delta}, .extras = false});
    check(stream, {.variant = {Gate::constant, delta}, .batch = 2, .wide_gates = delta});
  }
}

DEVICE_TEST("linear_attention: the rounding of a slow constant decay does not add up") {
  Case own{.variant = {Gate::constant}, .dtype = DType::f32, .keys = 16, .values = 16};
  own.length = 4000;
  own.memory = 2000;
  Scenario(stream, own).check_forward();
}

DEVICE_TEST("linear_attention: many heads share their keys") {
  check(stream, {.variant = {Gate::ssd}, .length = 40, .key_heads = 2, .heads = 14, .values = 48});
  check(stream, {.variant = {Gate::channel, true}, .length = 40, .heads = 5});
}

DEVICE_TEST("linear_attention: heads that share their keys in f32, in few chunks and in many") {
  Case own{.variant = {Gate::ssd}, .dtype = DType::f32, .batch = 2, .key_heads = 2, .heads = 6};
  check(stream, own);
  check(stream, {.variant = {Gate::ssd}, .dtype = DType::f32, .offsets = {3, 3, 40, 61}});
  // From 264 blocks on, each sums over its heads itself.
  own.batch = 44;
  own.values = 16;
  check(stream, own);
}

DEVICE_TEST("linear_attention: heads that share their normalised keys in f32") {
  check(
      stream,
      {.variant = {Gate::head, true}, .dtype = DType::f32, .key_heads = 2, .heads = 4, .keys = 80});
}

void check_short(const Stream& stream, const Variant& variant) {
  Case own{.variant = variant, .dtype = DType::f32, .batch = 3, .values = 80};
  for (const std::int64_t length : {1, 9, 16, 17, 32, 33}) {
    for (const bool states : {false, true}) {
      own.length = length;
      own.states = states;
      check(stream, own);
    }
  }
  // Their mean length is short, but one has several chunks.
  own.batch = 1;
  own.length = 50;
  own.offsets = {1, 2, 2, 9, 48};
  own.states = false;
  check(stream, own);
}

DEVICE_TEST("linear_attention: short sequences in f32, ssd") { check_short(stream, {Gate::ssd}); }

DEVICE_TEST("linear_attention: short sequences in f32, delta by head") {
  check_short(stream, {Gate::head, true});
}

DEVICE_TEST("linear_attention: short sequences in f32, delta by channel") {
  check_short(stream, {Gate::channel, true});
}

DEVICE_TEST("linear_attention: one chunk with no states, in f32 and bf16") {
  for (const DType dtype : {DType::f32, DType::bf16})
    check(stream, {.dtype = dtype, .length = 11, .key_heads = 2, .states = false});
}

DEVICE_TEST("linear_attention: other widths of the values") {
  for (const std::int64_t values : {16, 80, 256}) {
    check(stream, {.variant = {Gate::head, true}, .values = values});
    check(stream, {.variant = {Gate::ssd}, .values = values, .skip_by_channel = true});
  }
}

DEVICE_TEST("linear_attention: 16 keys in f32, by channel") {
  check(stream, {.variant = {Gate::channel}, .dtype = DType::f32, .keys = 16, .values = 48});
}

DEVICE_TEST("linear_attention: 48 keys in f32, delta by channel") {
  check(stream, {.variant = {Gate::channel, true}, .dtype = DType::f32, .keys = 48, .values = 80});
}

DEVICE_TEST("linear_attention: 80 keys in f16, delta by head") {
  check(stream, {.variant = {Gate::head, true},
                 .dtype = DType::f16,
                 .keys = 80,
                 .values = 48,
                 .wide_gates = false});
}

DEVICE_TEST("linear_attention: 80 and 112 keys in f32, with states and with none") {
  for (const std::int64_t keys : {80, 112}) {
    for (const auto& [extras, length] : {std::pair{true, 37}, {false, 37}, {false, 5}}) {
      check(stream, {.variant = {Gate::head},
                     .dtype = DType::f32,
                     .length = length,
                     .keys = keys,
                     .values = 80,
                     .extras = extras});
    }
  }
}

DEVICE_TEST("linear_attention: 128 keys in bf16, delta by head") {
  check(stream, {.variant = {Gate::head, true}, .length = 130, .keys = 128, .values = 128});
}

DEVICE_TEST("linear_attention: 128 keys in f16, ssd") {
  check(stream, {.variant = {Gate::ssd}, .dtype = DType::f16, .length = 130, .keys = 128});
}

DEVICE_TEST("linear_attention: 256 keys in f32, ssd") {
  check(stream, {.variant = {Gate::ssd}, .dtype = DType::f32, .keys = 256, .values = 16});
}

DEVICE_TEST("linear_attention: 256 keys in bf16, delta by channel") {
  check(stream, {.variant = {Gate::channel, true}, .heads = 1, .keys = 256, .values = 256});
}

DEVICE_TEST("linear_attention: any strides and alignment") {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    for (const Gate gate : {Gate::channel, Gate::ssd}) {
      check(stream, {.variant = {gate},
                     .batch = 2,
                     .length = 21,
                     .skip_by_channel = true,
                     .placement = placement});
    }
  }
}

VARIANT_TEST("linear_attention: each gradient alone") {
  Scenario scenario(stream, {.variant = variant});
  std::vector<std::string> names{"q", "k", "v", "log_decay", "beta", "initial"};
  if (variant.gate == Gate::ssd) names.insert(names.end(), {"skip", "z", "bias"});
  for (const std::string& name : names) scenario.check_backward({name});
}

DEVICE_TEST("linear_attention: the delta rule with one key at every step returns each value") {
  for (const Gate gate : {Gate::none, Gate::channel}) {
    const Case own{.variant = {gate, true}, .length = 256, .heads = 1, .extras = false};
    Scenario scenario(stream, own, [&](Scenario& inputs) {
      std::ranges::fill(inputs.log_decay.expected(), 0);
      for (std::int64_t i = 0; i < own.length * own.keys; ++i) {
        const double sign = i % own.keys % 3 == 0 ? -1 : 1;
        inputs.k.expected()[i] = sign / 8;
        inputs.q.expected()[i] = sign;  // The default scale makes it the key.
      }
    });
    CHECK(error_of(scenario.y.expected(), scenario.v.expected()) < 1e-12);
    scenario.check_forward();
    scenario.check_backward({"q", "k", "v"});
  }
}

DEVICE_TEST("linear_attention: so it does with a key whose length is 1 only to within rounding") {
  for (const Gate gate : {Gate::none, Gate::channel}) {
    const Case own{.variant = {gate, true}, .length = 256, .heads = 1, .extras = false};
    Scenario scenario(stream, own, [&](Scenario& inputs) {
      std::ranges::fill(inputs.log_decay.expected(), 0);
      for (std::int64_t i = 0; i < own.length * own.keys; ++i) {
        // Over a whole turn, the squares of a cosine average one half.
        const double angle = 2 * std::numbers::pi * static_cast<double>(i % own.keys) / 64 + 1;
        inputs.k.expected()[i] = std::cos(angle) / std::sqrt(32);
        inputs.q.expected()[i] = 8.0 * inputs.k.expected()[i];
      }
    });
    scenario.check_forward();
    scenario.check_backward({"q", "k", "v"});
  }
}

VARIANT_TEST("linear_attention: a huge gate restarts the state, with finite gradients") {
  if (variant.gate == Gate::ssd) {
    check(stream, {.variant = variant}, [](Scenario& inputs) { inputs.log_decay(1) = -1e5; });
    return;
  }
  for (const double gate : {-1e4, -HUGE_VAL}) {
    const Case own{.variant = variant, .length = 150};
    check(stream, own, [&](Scenario& inputs) {
      Values& gates = inputs.log_decay.expected();
      const std::int64_t token = std::ssize(gates) / own.length;
      std::ranges::fill(gates, 0);
      std::fill_n(gates.begin() + 70 * token, token, gate);
      gates[101 * token + 1] = gate;
    });
  }
}

VARIANT_TEST("linear_attention: strong decays at every step") {
  check(stream, {.variant = variant, .memory = 0.2});
}

VARIANT_TEST("linear_attention: cut at any token and then stepped, it gives the uncut result") {
  Scenario scenario(stream, {.variant = variant, .batch = 2, .length = 90});
  for (const std::int64_t cut : {0, 1, 37, 64, 88}) scenario.check_streaming(cut);
}

}  // namespace
}  // namespace structjit::testing::recurrence
