#include "runtime/engine/stream_state.hpp"
#include "tests/linear_attention/scenario.hpp"

namespace structjit::testing::recurrence {
namespace {

void check_step(const Stream& stream, Case own, const Scenario::Pool& pool = {}) {
  INFO(concat(own.dtype, " on ", pool.dtype, " ", Dims{own.keys, own.values}, ", placement ",
              static_cast<int>(pool.placement), pool.swapped ? ", swapped" : ""));
  own.batch = 4;
  own.length = 1;
  // The CPU refuses a slot past the pool.
  const std::int32_t last = stream.device().kind == DeviceKind::cuda ? 6 : -7;
  Scenario(stream, own).check_step(pool, {5, -1, 1, last});
}

VARIANT_TEST("linear_attention_step: it continues its slots, and leaves padding and the others") {
  for (const bool swapped : {false, true}) {
    check_step(stream, {.variant = variant, .key_heads = 2, .heads = 6}, {.swapped = swapped});
    check_step(stream,
               {.variant = variant, .values = 80, .wide_gates = false, .skip_by_channel = true},
               {.swapped = swapped});
    check_step(stream, {.variant = variant, .values = 16, .extras = false}, {.swapped = swapped});
  }
}

DEVICE_TEST("linear_attention_step: no decay, a constant one, and inputs of any strides") {
  check_step(stream, {.variant = {Gate::none, true}});
  for (const Placement placement : {Placement::transposed, Placement::flipped}) {
    for (const Gate gate : {Gate::constant, Gate::channel, Gate::ssd})
      check_step(stream, {.variant = {gate}, .key_heads = 2, .placement = placement});
  }
}

DEVICE_TEST("linear_attention_step: every type and other widths") {
  const Variant variant{Gate::channel, true};
  for (const bool swapped : {false, true}) {
    check_step(stream, {.variant = variant, .dtype = DType::f32, .keys = 48, .values = 256},
               {.swapped = swapped});
    check_step(stream, {.variant = variant, .dtype = DType::f16, .keys = 144, .values = 48},
               {.dtype = DType::f16, .swapped = swapped});
    check_step(stream, {.variant = variant, .keys = swapped ? 16 : 256, .values = 80},
               {.dtype = DType::bf16, .swapped = swapped});
  }
}

DEVICE_TEST("linear_attention_step: pools of any strides and alignment") {
  const Case own{.variant = {Gate::head, true}, .values = 48};
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    for (const bool swapped : {false, true})
      check_step(stream, own, {DType::f32, placement, swapped});
  }
  check_step(stream, own, {DType::bf16, Placement::padded});
  for (const std::size_t steps : {1, 2, 3})
    check_step(with_fallback(stream, steps), own, {.swapped = true});
}

}  // namespace
}  // namespace structjit::testing::recurrence
