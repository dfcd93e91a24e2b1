// Random data against float64, under every candidate.

#include "tests/butterfly/scenario.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

/// With a few rows, and with enough for a worker to take several groups where that is quick.
void check_sizes(const Stream& stream, std::initializer_list<int> sizes) {
  for (const int bits : sizes) {
    check_butterfly(stream, {.bits = bits, .rows = bits > 16 ? 1 : 3, .increasing = bits % 2 == 0});
    if (bits > 14) continue;
    check_butterfly(stream, {.bits = bits,
                             .rows = bits > 12 ? 259 : (1 << std::min(21 - bits, 16)) + 3,
                             .increasing = bits % 2 == 1});
  }
}

void check_type(const Stream& stream, DType dtype) {
  check_butterfly(stream, {.dtype = dtype, .bits = 10, .rows = 700, .bias_shape = Dims{1024}});
  check_butterfly(
      stream,
      {.dtype = dtype, .bits = 12, .rows = 5, .increasing = false, .wide = dtype == DType::bf16});
}

}  // namespace

DEVICE_TEST("butterfly: sizes 1 to 8") { check_sizes(stream, {0, 1, 2, 3}); }
DEVICE_TEST("butterfly: sizes 16 to 64") { check_sizes(stream, {4, 5, 6}); }
DEVICE_TEST("butterfly: sizes 128 to 512") { check_sizes(stream, {7, 8, 9}); }
DEVICE_TEST("butterfly: sizes 1024 and 2048") { check_sizes(stream, {10, 11}); }
DEVICE_TEST("butterfly: sizes 4096 and 8192") { check_sizes(stream, {12, 13}); }
DEVICE_TEST("butterfly: sizes 2^14 and 2^17") { check_sizes(stream, {14, 17}); }
DEVICE_TEST("butterfly: size 2^20") { check_sizes(stream, {20}); }

DEVICE_TEST("butterfly: f64") { check_type(stream, DType::f64); }
DEVICE_TEST("butterfly: f16") { check_type(stream, DType::f16); }
DEVICE_TEST("butterfly: bf16") { check_type(stream, DType::bf16); }
DEVICE_TEST("butterfly: c64") { check_type(stream, DType::c64); }
DEVICE_TEST("butterfly: c128") { check_type(stream, DType::c128); }

DEVICE_TEST("butterfly: several blocks and stacks") {
  for (const int blocks : {2, 3, 4, 5}) {
    check_butterfly(
        stream,
        {.bits = 7, .rows = 150, .stacks = 3, .blocks = blocks, .bias_shape = Dims{3, 128}});
  }
}

DEVICE_TEST("butterfly: several blocks of 16-bit data") {
  for (const int blocks : {3, 4}) {
    check_butterfly(
        stream,
        {.dtype = DType::bf16, .bits = 5, .rows = 9, .blocks = blocks, .increasing = false});
  }
}

DEVICE_TEST("butterfly: several blocks in several passes") {
  check_butterfly(stream, {.bits = 14,
                           .rows = 3,
                           .stacks = 2,
                           .blocks = 2,
                           .input_size = 9000,
                           .output_size = 16000,
                           .shared_input = true,
                           .bias_shape = Dims{2, 16000}});
}

DEVICE_TEST("butterfly: base 4") {
  for (const int bits : {1, 2, 5, 10}) {
    check_butterfly(
        stream,
        {.bits = bits, .rows = 300, .stacks = 2, .blocks = bits == 5 ? 2 : 1, .base4 = true});
  }
}

DEVICE_TEST("butterfly: base 4 in several passes") {
  check_butterfly(stream, {.bits = 15, .rows = 3, .increasing = false, .base4 = true});
  check_butterfly(stream, {.dtype = DType::c64, .bits = 11, .rows = 9, .base4 = true});
}

DEVICE_TEST("butterfly: padding, cutting and a shared input") {
  for (const auto& [input, output] :
       {std::pair{52, 64}, {70, 33}, {72, 8}, {1, 1}, {0, 5}, {64, 0}}) {
    for (const bool shared : {false, true}) {
      check_butterfly(stream, {.bits = 6,
                               .rows = 21,
                               .stacks = 3,
                               .input_size = input,
                               .output_size = output,
                               .shared_input = shared,
                               .bias_shape = shared ? Dims{output} : Dims{3, 1}});
    }
  }
  check_butterfly(stream, {.dtype = DType::f16,
                           .bits = 6,
                           .rows = 21,
                           .stacks = 3,
                           .input_size = 70,
                           .shared_input = true,
                           .bias_shape = Dims{},
                           .wide = true});
  check_butterfly(
      stream, {.bits = 0, .rows = 21, .stacks = 3, .shared_input = true, .bias_shape = Dims{3, 1}});
}

DEVICE_TEST("butterfly: every placement, and in place") {
  for (const Placement placement : {Placement::dense, Placement::padded, Placement::offset,
                                    Placement::transposed, Placement::flipped, Placement::sparse}) {
    check_butterfly(stream, {.bits = 8,
                             .rows = 300,
                             .stacks = 2,
                             .bias_shape = Dims{2, 256},
                             .in_place = true,
                             .placement = placement});
  }
  check_butterfly(stream,
                  {.bits = 8, .rows = 300, .stacks = 2, .twiddle_placement = Placement::offset});
  check_butterfly(stream, {.bits = 14, .rows = 3, .in_place = true});
}

DEVICE_TEST("butterfly: singular twiddles, and only some gradients") {
  check_butterfly(stream, {.bits = 8, .rows = 40, .singular = true});
  check_butterfly(stream, {.bits = 8, .rows = 40, .grad_x = false});
  check_butterfly(stream,
                  {.bits = 9, .rows = 3000, .bias_shape = Dims{512}, .grad_twiddle = false});
  check_butterfly(stream, {.bits = 14, .rows = 2, .blocks = 2, .grad_twiddle = false});
}

DEVICE_TEST("butterfly: fewer rows than a vector has lanes") {
  for (std::int64_t rows = 1; rows <= 9; ++rows) {
    check_butterfly(stream, {.bits = 6, .rows = rows, .blocks = 3, .bias_shape = Dims{64}});
  }
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64, DType::c64, DType::c128}) {
    check_butterfly(stream, {.dtype = dtype,
                             .bits = 7,
                             .rows = 2,
                             .stacks = 3,
                             .blocks = 2,
                             .increasing = false,
                             .input_size = 75,
                             .output_size = 101,
                             .shared_input = true,
                             .bias_shape = Dims{3, 101},
                             .wide = dtype == DType::bf16});
  }
}

DEVICE_TEST("butterfly: few rows in every placement, and with only some gradients") {
  for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    check_butterfly(stream, {.bits = 6,
                             .rows = 3,
                             .stacks = 2,
                             .bias_shape = Dims{2, 1},
                             .in_place = true,
                             .placement = placement,
                             .twiddle_placement = Placement::offset});
  }
  for (const auto& [input, output] : {std::pair{70, 33}, {1, 1}, {0, 5}, {64, 0}}) {
    check_butterfly(stream, {.bits = 6, .rows = 3, .input_size = input, .output_size = output});
  }
  check_butterfly(stream, {.bits = 6, .rows = 0, .bias_shape = Dims{64}});
  check_butterfly(stream, {.bits = 6, .rows = 3, .singular = true, .grad_x = false});
  check_butterfly(stream, {.bits = 16, .rows = 11, .bias_shape = Dims{}, .grad_twiddle = false});
}

DEVICE_TEST("butterfly: a constant gradient over many rows and stacks") {
  constexpr std::int64_t kRows = 1 << 18;
  constexpr std::int64_t kStacks = 2048;
  const std::int64_t stacks = stream.device() == Device::cpu() ? kStacks / 32 : kStacks;
  const Buffer<float> tenth(stream, {}, std::vector{0.1F});
  const TensorView<const float> data(stream.device(), tenth.data(), {kRows, stacks, 2}, {0, 0, 0});
  const Buffer<float> twiddle(stream, {stacks, 1, 1, 1, 2, 2}, std::vector<float>(4 * stacks, 1));
  Buffer<float> grad_twiddle(stream.device(), twiddle.shape());
  Buffer<float> grad_bias(stream.device(), {stacks, 2});
  butterfly_multiply_backward(stream, data, twiddle.view(), data,
                              {.twiddle = grad_twiddle.view(), .bias = grad_bias.view()});
  CHECK(error_of({grad_twiddle.download(stream).back()}, {0.01 * kRows}) <= 1e-5);
  CHECK(error_of({grad_bias.download(stream).back()}, {0.1 * kRows}) <= 1e-5);
}

DEVICE_TEST("butterfly: no rows and no stacks") {
  check_butterfly(stream, {.bits = 4, .rows = 0, .bias_shape = Dims{16}});
  check_butterfly(
      stream, {.bits = 4, .rows = 3, .stacks = 0, .shared_input = true, .bias_shape = Dims{16}});
}
