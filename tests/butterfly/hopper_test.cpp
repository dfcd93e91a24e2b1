// The buckets for which an H100 is offered clusters, or dense blocks on tensor cores.

#include "tests/butterfly/scenario.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// The fewest for which those kernels are offered, and a last tile that is not full.
std::int64_t rows_for(const Stream& stream, int bits) {
  return stream.device().kind == DeviceKind::cuda ? (1 << (20 - bits)) + 5 : 21;
}

void check_both_orders(const Stream& stream, DType dtype, int bits) {
  for (const bool increasing : {true, false}) {
    check_butterfly(stream, {.dtype = dtype,
                             .bits = bits,
                             .rows = rows_for(stream, bits),
                             .increasing = increasing,
                             .bias_shape = Dims{1 << bits},
                             .wide = dtype == DType::bf16 && !increasing});
  }
}

}  // namespace

DEVICE_TEST("butterfly: dense blocks of 16") { check_both_orders(stream, DType::bf16, 8); }
DEVICE_TEST("butterfly: dense blocks of 16 and 32") { check_both_orders(stream, DType::bf16, 9); }
DEVICE_TEST("butterfly: dense blocks of 32") { check_both_orders(stream, DType::bf16, 10); }
DEVICE_TEST("butterfly: dense blocks of 32 and 64") { check_both_orders(stream, DType::bf16, 11); }
DEVICE_TEST("butterfly: dense blocks of 64") { check_both_orders(stream, DType::bf16, 12); }

DEVICE_TEST("butterfly: dense blocks in stacks, padded, cut and in place") {
  const ButterflyScenario usual{
      .dtype = DType::bf16, .bits = 10, .rows = rows_for(stream, 11), .stacks = 3};
  for (const bool increasing : {true, false}) {
    ButterflyScenario scenario = usual;
    scenario.increasing = increasing;
    scenario.input_size = increasing ? 776 : 1040;
    scenario.output_size = 1000;
    scenario.bias_shape = Dims{3, increasing ? 1000 : 1};
    scenario.placement = Placement::padded;
    check_butterfly(stream, scenario);
  }
  ButterflyScenario scenario = usual;
  scenario.in_place = scenario.singular = true;
  check_butterfly(stream, scenario);
  scenario = usual;
  scenario.grad_x = false;
  check_butterfly(stream, scenario);
}

DEVICE_TEST("butterfly: a cluster for 2048 floats") { check_both_orders(stream, DType::f32, 11); }
DEVICE_TEST("butterfly: a cluster for 4096 floats") { check_both_orders(stream, DType::f32, 12); }
DEVICE_TEST("butterfly: a cluster for complex numbers") {
  check_both_orders(stream, DType::c64, 10);
}
DEVICE_TEST("butterfly: a cluster for doubles") { check_both_orders(stream, DType::f64, 10); }

DEVICE_TEST("butterfly: a cluster for each of three blocks") {
  check_butterfly(stream, {.bits = 11, .rows = rows_for(stream, 11), .blocks = 3});
}

DEVICE_TEST("butterfly: a cluster for stacks, strides and only some gradients") {
  check_butterfly(stream, {.dtype = DType::f16,
                           .bits = 12,
                           .rows = rows_for(stream, 13),
                           .stacks = 2,
                           .input_size = 3001,
                           .shared_input = true,
                           .placement = Placement::offset});
  check_butterfly(
      stream, {.bits = 12, .rows = rows_for(stream, 12), .in_place = true, .grad_twiddle = false});
}
