// Sequences between offsets.

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/scan/scenario.hpp"
#include "tests/support/channelwise.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

using Floats = std::vector<float>;
using Offsets = std::vector<std::int32_t>;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// With empty and one-step sequences, every phase in a pack, and unused steps at both ends.
Offsets ragged(std::int32_t length) {
  return {3, 3, 4, 6, 13, 13, 32, 97, length / 2, length - 5, length - 5};
}

}  // namespace

DEVICE_TEST("scan: packed rows in both directions") {
  for (const bool reverse : {false, true}) {
    for (const bool states : {false, true}) {
      const auto check = [&](const Dims& shape, const Offsets& offsets) {
        check_scenario(stream,
                       {.shape = shape, .reverse = reverse, .states = states, .offsets = offsets});
      };
      check({3, 30001}, ragged(30001));
      check({203}, ragged(203));
    }
  }
}

DEVICE_TEST("scan: packed channels in both directions") {
  for (const bool reverse : {false, true}) {
    check_scenario(stream, {.shape = {2, 1100, 72},
                            .axis = 1,
                            .reverse = reverse,
                            .states = !reverse,
                            .offsets = ragged(1100),
                            .in_place = reverse});
  }
}

DEVICE_TEST("scan: packed sequences with coefficients and states that broadcast") {
  for (const Dims& c_shape : {Dims{40}, Dims{300, 1}}) {
    check_scenario(stream, {.dtype = DType::bf16,
                            .shape = {300, 40},
                            .axis = 0,
                            .c_shape = c_shape,
                            .wide = true,
                            .log = true,
                            .states = true,
                            .state_shape = Dims{40},
                            .offsets = ragged(300)});
  }
  for (const Dims& c_shape : {Dims{5, 1}, Dims{300}}) {
    check_scenario(stream, {.dtype = DType::c64,
                            .shape = {5, 300},
                            .c_shape = c_shape,
                            .reverse = true,
                            .states = true,
                            .state_shape = Dims{10, 1},
                            .offsets = ragged(300),
                            .placement = Placement::flipped});
  }
}

DEVICE_TEST("scan: packed sequences of no steps, one step and no rows") {
  check_scenario(stream, {.shape = {3, 0}, .states = true, .offsets = {0, 0, 0}});
  check_scenario(stream, {.shape = {0, 4}, .states = true, .offsets = {0, 1, 4}});
  check_scenario(stream, {.shape = {3, 1}, .states = true, .offsets = {0, 0, 1}});
  check_scenario(stream, {.shape = {3, 4}, .states = true, .offsets = {2, 2}});
}

DEVICE_TEST("scan: a packed sequence of NaN leaves its neighbours alone") {
  const Buffer<std::int32_t> offsets(stream, {4}, Offsets{1, 3, 5, 7});
  const Buffer<float> x(stream, {8}, Floats{kNan, 1, 2, kNan, kNan, 3, 4, kNan});
  const Buffer<float> c(stream, {8}, Floats{kNan, 2, 2, kNan, kNan, 2, 2, kNan});
  const Buffer<float> state(stream, {3}, Floats{1, kNan, 1});
  Buffer<float> y(stream.device(), x.shape());
  Buffer<float> grad_x(stream.device(), x.shape());
  Buffer<float> grad_c(stream.device(), x.shape());
  Buffer<float> leaving(stream.device(), state.shape());
  const auto marked = [&](const Buffer<float>& buffer) {
    Floats values = buffer.download(stream);
    std::ranges::replace_if(values, [](float value) { return std::isnan(value); }, -1);
    return values;
  };
  const auto forward = [&](const Stream& on) {
    linear_recurrence(
        on, x.view(), c.view(), y.view(),
        {.initial = state.view(), .final_state = leaving.view(), .offsets = offsets.view()});
  };
  for_each_candidate(stream, forward, [&](const Stream& on) {
    forward(on);
    CHECK(marked(y) == Floats{0, 3, 8, -1, -1, 5, 14, 0});
    CHECK(marked(leaving) == Floats{8, -1, 14});
  });
  const auto backward = [&](const Stream& on) {
    linear_recurrence_backward(
        on, x.view(), c.view(), y.view(), grad_x.view(), grad_c.view(),
        {.initial = state.view(), .grad_initial = leaving.view(), .offsets = offsets.view()});
  };
  for_each_candidate(stream, backward, [&](const Stream& on) {
    backward(on);
    CHECK(marked(grad_x) == Floats{0, 5, 2, -1, -1, 11, 4, 0});
    CHECK(marked(grad_c) == Floats{0, 5, 6, -1, -1, 11, 20, 0});
    CHECK(marked(leaving) == Floats{10, -1, 22});
  });
}

DEVICE_TEST("scan: bad offsets are refused on the CPU, and clamped on a GPU") {
  constexpr std::int32_t kFar = std::numeric_limits<std::int32_t>::max();
  TestTensor x(stream, DType::f32, {4, 50});
  TestTensor y(stream, DType::f32, {4, 50});
  x.write(Values(x.size(), 1));
  for (const Offsets& bad : {Offsets{-kFar, 9, kFar}, Offsets{40, 10, 51}, Offsets{kFar, 7, -1}}) {
    const DeviceIndices offsets(stream, bad);
    for (const bool reverse : {false, true}) {
      const auto call = [&] {
        detail::call(stream, "linear_recurrence",
                     {{"x", x.input()},
                      {"c", x.input()},
                      {"offsets", offsets.view()},
                      {"y", y.view()},
                      {"reverse", reverse}});
      };
      const bool is_refused = stream.device().kind == DeviceKind::cpu;
      y.poison();
      if (is_refused) {
        CHECK_THROWS_WITH(call(), doctest::Contains("offsets["));
      } else {
        call();
      }
      // Reading checks the margins, whose NaN would also show a read outside x.
      CHECK(std::ranges::all_of(
          y.read(), [&](Exact value) { return std::isnan(value.real()) == is_refused; }));
    }
  }
}
