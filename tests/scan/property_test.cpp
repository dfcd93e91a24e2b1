// Random data against float64, under every candidate.

#include "core/tensor_checks.hpp"
#include "tests/scan/scenario.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_regimes(const Stream& stream, DType dtype) {
  check_scenario(stream, {.dtype = dtype, .shape = {300, 100}, .states = true});
  check_scenario(stream, {.dtype = dtype, .shape = {3, 70001}, .reverse = true, .states = true});
  check_scenario(stream, {.dtype = dtype, .shape = {2, 1100, 72}, .axis = 1, .states = true});
}

void check_options(const Stream& stream, DType dtype) {
  const bool wide = is_16_bit(dtype);
  check_scenario(stream,
                 {.dtype = dtype, .shape = {9, 2501}, .wide = wide, .log = true, .states = true});
  check_scenario(stream, {.dtype = dtype,
                          .shape = {2, 300, 40},
                          .axis = 1,
                          .c_shape = Dims{40},
                          .wide = wide,
                          .reverse = true,
                          .log = true,
                          .states = true});
  check_scenario(
      stream,
      {.dtype = dtype, .shape = {9, 333}, .in_place = true, .placement = Placement::offset});
}

/// A policy sees only powers of two, so these are both sides of every threshold.
void check_lengths(const Stream& stream, std::int64_t rows, std::int64_t channels) {
  for (std::int64_t power = 1; power * rows * channels <= 1 << 19; power *= 2) {
    for (const std::int64_t length : {power, power + 1}) {
      check_scenario(stream,
                     {.shape = {rows, length, channels}, .axis = 1, .states = length % 2 == 1});
    }
  }
}

}  // namespace

DEVICE_TEST("scan: every regime in f32") { check_regimes(stream, DType::f32); }
DEVICE_TEST("scan: every regime in f64") { check_regimes(stream, DType::f64); }
DEVICE_TEST("scan: every regime in f16") { check_regimes(stream, DType::f16); }
DEVICE_TEST("scan: every regime in bf16") { check_regimes(stream, DType::bf16); }
DEVICE_TEST("scan: every regime in c64") { check_regimes(stream, DType::c64); }
DEVICE_TEST("scan: every regime in c128") { check_regimes(stream, DType::c128); }

DEVICE_TEST("scan: options in f32") { check_options(stream, DType::f32); }
DEVICE_TEST("scan: options in f64") { check_options(stream, DType::f64); }
DEVICE_TEST("scan: options in f16") { check_options(stream, DType::f16); }
DEVICE_TEST("scan: options in bf16") { check_options(stream, DType::bf16); }
DEVICE_TEST("scan: options in c64") { check_options(stream, DType::c64); }
DEVICE_TEST("scan: options in c128") { check_options(stream, DType::c128); }

DEVICE_TEST("scan: lengths of one row") { check_lengths(stream, 1, 1); }
DEVICE_TEST("scan: lengths of many rows") { check_lengths(stream, 1030, 1); }
DEVICE_TEST("scan: lengths of two channels") { check_lengths(stream, 1, 2); }
DEVICE_TEST("scan: lengths of many channels") { check_lengths(stream, 2, 140); }

DEVICE_TEST("scan: numbers of rows") {
  for (std::int64_t rows = 2; rows <= 1 << 11; rows *= 4) {
    check_scenario(stream, {.shape = {rows + 1, (1 << 20) / rows - 3}, .reverse = true});
  }
}

DEVICE_TEST("scan: numbers of channels") {
  for (const std::int64_t channels : {3, 4, 5, 8, 12, 17, 32, 33, 64, 516, 5000}) {
    check_scenario(stream, {.shape = {(1 << 18) / channels, channels}, .axis = 0, .states = true});
  }
}

DEVICE_TEST("scan: every axis and placement") {
  for (const Placement placement : {Placement::dense, Placement::padded, Placement::offset,
                                    Placement::transposed, Placement::flipped, Placement::sparse}) {
    for (const int axis : {0, 1, -1}) {
      check_scenario(stream,
                     {.shape = {36, 40, 44}, .axis = axis, .states = true, .placement = placement});
    }
    check_scenario(stream, {.shape = {36, 40, 44}, .c_placement = placement});
  }
}

DEVICE_TEST("scan: coefficients and states that broadcast") {
  for (const Dims& c_shape : {Dims{}, Dims{44}, Dims{40, 1}, Dims{36, 1, 44}, Dims{36, 40, 1},
                              Dims{1, 40, 44}, Dims{36, 1, 1}}) {
    for (const int axis : {1, 2}) {
      check_scenario(stream, {.shape = {36, 40, 44},
                              .axis = axis,
                              .c_shape = c_shape,
                              .states = true,
                              .state_shape = Dims{36, 1}});
    }
  }
  check_scenario(stream, {.shape = {3, 2, 3, 2, 50}, .c_shape = Dims{3, 1, 3, 1, 50}});
  check_scenario(stream,
                 {.shape = {5, 1}, .c_shape = Dims{}, .states = true, .state_shape = Dims{}});
}

DEVICE_TEST("scan: long sums of a coefficient's gradient") {
  check_scenario(stream, {.shape = {2, 150001}, .c_shape = Dims{2, 1}, .states = true});
  check_scenario(stream, {.shape = {20000, 8}, .axis = 0, .c_shape = Dims{8}});
  check_scenario(stream, {.shape = {40000, 8}, .c_shape = Dims{8}});
  check_scenario(stream, {.dtype = DType::bf16, .shape = {40000, 8}, .c_shape = Dims{8}});
}

DEVICE_TEST("scan: in place, and with no gradient for c") {
  for (const bool grad_c : {true, false}) {
    check_scenario(stream, {.shape = {3, 70001}, .in_place = true, .grad_c = grad_c});
    check_scenario(stream, {.shape = {2, 1100, 72}, .axis = 1, .in_place = true, .grad_c = grad_c});
  }
  check_scenario(stream,
                 {.shape = {3, 70001}, .c_shape = Dims{3, 1}, .states = true, .grad_c = false});
}

DEVICE_TEST("scan: rows that compete for a set of the cache") {
  for (const DType dtype : {DType::f32, DType::f16, DType::c64}) {
    for (const bool reverse : {false, true}) {
      const std::int64_t length = reverse ? 4097 : 4096;
      check_scenario(stream,
                     {.dtype = dtype, .shape = {19, length}, .reverse = reverse, .states = true});
      check_scenario(stream,
                     {.dtype = dtype, .shape = {19, length}, .reverse = reverse, .in_place = true});
    }
  }
  check_scenario(stream, {.shape = {19, 2048}, .c_shape = Dims{19, 1}, .states = true});
  check_scenario(stream, {.shape = {19, 2048}, .c_shape = Dims{2048}, .log = true});
  check_scenario(stream, {.shape = {19, 4096}, .offsets = {0, 1900, 1900, 4090}});
}

DEVICE_TEST("scan: empty tensors") {
  for (const Dims& shape : {Dims{0}, Dims{3, 0}, Dims{0, 5}, Dims{0, 0}, Dims{2, 0, 4}}) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      check_scenario(stream, {.shape = shape, .axis = axis, .states = true});
      check_scenario(stream, {.shape = shape, .axis = axis, .c_shape = Dims{}, .reverse = true});
    }
  }
}

DEVICE_TEST("scan: coefficients near 1") {
  for (const double c : {0.9998, 0.99999, 1.0, -0.9998}) {
    const auto constant = [=](std::int64_t) { return c; };
    check_scenario(stream, {.shape = {1, 300000}, .c_at = constant, .ill_conditioned = true});
    check_scenario(stream,
                   {.shape = {40000, 8}, .axis = 0, .c_at = constant, .ill_conditioned = true});
  }
  check_scenario(stream, {.dtype = DType::c64,
                          .shape = {1, 300000},
                          .c_at = [](std::int64_t) { return std::polar(0.9999, 0.3); },
                          .ill_conditioned = true});
  check_scenario(stream, {.shape = {1, 300000},
                          .log = true,
                          .c_at = [](std::int64_t) { return -2e-4; },
                          .ill_conditioned = true});
  check_scenario(
      stream, {.dtype = DType::f16, .shape = {1, 300000}, .wide = true, .c_at = [](std::int64_t) {
                 return 0.9998;
               }});
}
