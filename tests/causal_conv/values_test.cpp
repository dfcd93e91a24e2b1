#include "tests/support/channelwise.hpp"

namespace structjit::testing {
namespace {

struct Case {
  DType dtype = DType::bf16;
  Dims shape;
  std::int64_t taps = 4;
  bool silu = true;
  /// A bias, both states and their gradients.
  bool extras = true;
  bool wide = false;
  bool time_last = false;
  Placement placement = Placement::dense;
  std::vector<std::int32_t> offsets{};
};

/// Both passes against a plain loop, under every Config, and twice for the same bits.
void check(const Stream& stream, const Case& own) {
  INFO(concat(own.dtype, " ", own.shape, ", taps ", own.taps, ", offsets ", own.offsets.size()));
  const std::int64_t channels = own.shape[2];
  const std::int64_t halo = own.taps - 1;
  const auto sequences = rows_and_ranges(own.shape[0], own.shape[1], own.offsets);
  const DType other = own.wide ? DType::f32 : own.dtype;
  const auto data = [&] {
    return Mirrored(stream, own.dtype, own.shape, own.placement, own.time_last);
  };
  const auto small = [&](const Dims& shape) {
    return Mirrored(stream, other, shape, own.placement);
  };
  const Dims state_shape{std::ssize(sequences), halo, channels};
  Mirrored x = data();
  Mirrored y = data();
  Mirrored grad_x = data();
  Mirrored grad_y = data();
  Mirrored weight = small({channels, own.taps});
  Mirrored grad_weight = small({channels, own.taps});
  Mirrored bias = small({channels});
  Mirrored grad_bias = small({channels});
  Mirrored initial = small(state_shape);
  Mirrored grad_initial = small(state_shape);
  Mirrored final_state = small(state_shape);
  Mirrored grad_final = small(state_shape);
  std::mt19937_64 random(own.shape[1]);
  for (Mirrored* input : {&x, &grad_y, &weight}) input->draw(random);
  for (Mirrored* input : {&bias, &initial, &grad_final})
    if (own.extras) input->draw(random);

  for (std::int64_t s = 0; s < std::ssize(sequences); ++s) {
    const auto [row, begin, end] = sequences[s];
    for (std::int64_t c = 0; c < channels; ++c) {
      const auto at = [&](Mirrored& steps, Mirrored& before, std::int64_t t) -> double& {
        return t < begin ? before(s, halo + t - begin, c) : steps(row, t, c);
      };
      for (std::int64_t t = begin; t < end; ++t) {
        double sum = bias(c);
        for (int i = 0; i <= halo; ++i) sum += weight(c, i) * at(x, initial, t - halo + i);
        y(row, t, c) = own.silu ? exact_silu(sum) : sum;
        const double gradient = grad_y(row, t, c) * (own.silu ? exact_silu_slope(sum) : 1);
        grad_bias(c) += gradient;
        for (int i = 0; i <= halo; ++i) {
          grad_weight(c, i) += gradient * at(x, initial, t - halo + i);
          at(grad_x, grad_initial, t - halo + i) += gradient * weight(c, i);
        }
      }
      for (int i = 0; i < halo; ++i) {
        final_state(s, i, c) = at(x, initial, end - halo + i);
        at(grad_x, grad_initial, end - halo + i) += grad_final(s, i, c);
      }
    }
  }

  const DeviceIndices offsets(stream, own.offsets);
  const auto in = [&](const Mirrored& tensor) {
    return own.extras ? StateView<const void>(tensor.input()) : StateView<const void>();
  };
  const auto out = [&](const Mirrored& tensor) {
    return own.extras ? StateView<void>(tensor.view()) : StateView<void>();
  };
  const auto forward = [&](const Stream& on) {
    causal_conv1d(on, x.input(), weight.input(), y.view(),
                  {in(bias), own.silu, in(initial), offsets.view(), out(final_state)});
  };
  const auto backward = [&](const Stream& on) {
    causal_conv1d_backward(on, grad_y.input(), x.input(), weight.input(), grad_x.view(),
                           {in(bias), own.silu, in(initial), offsets.view(), in(grad_final),
                            grad_weight.view(), out(grad_bias), out(grad_initial)});
  };
  for_each_candidate(stream, forward, [&](const Stream& on) {
    for (Mirrored* output : {&y, &final_state}) output->poison();
    forward(on);
    y.check("y");
    if (own.extras) final_state.check("final_state");
  });
  for_each_candidate(stream, backward, [&](const Stream& on) {
    for (Mirrored* output : {&grad_x, &grad_weight, &grad_bias, &grad_initial}) output->poison();
    backward(on);
    grad_x.check("grad_x");
    grad_weight.check("grad_weight");
    if (own.extras) grad_bias.check("grad_bias");
    if (own.extras) grad_initial.check("grad_initial");
    const Values first = grad_weight.read();
    backward(on);
    CHECK((grad_weight.read() == first));
  });
}

DEVICE_TEST("causal_conv: lengths on both sides of every span and tile") {
  for (const bool time_last : {false, true}) {
    for (const std::int64_t length : {0, 1, 2, 3, 15, 16, 17, 33, 127, 128, 129, 131, 300})
      check(stream, {.shape = {2, length, 36}, .extras = length != 33, .time_last = time_last});
  }
  check(stream, {.shape = {0, 5, 36}});
}

DEVICE_TEST("causal_conv: enough work for spans of several tiles") {
  // A GPU shortens its spans until it has 65536 threads.
  check(stream, {.shape = {512, 300, 2}, .extras = false, .time_last = true});
}

DEVICE_TEST("causal_conv: every type, other numbers of taps and any strides") {
  check(stream, {.dtype = DType::f32, .shape = {2, 70, 132}, .taps = 3});
  check(stream, {.dtype = DType::f32, .shape = {2, 200, 33}, .taps = 8, .time_last = true});
  check(stream, {.dtype = DType::f16, .shape = {3, 41, 8}, .taps = 7, .silu = false, .wide = true});
  check(stream, {.shape = {1, 20, 5}, .taps = 1});
  for (const Placement placement : {Placement::offset, Placement::flipped, Placement::transposed})
    check(stream, {.shape = {2, 37, 40}, .wide = true, .placement = placement});
}

DEVICE_TEST("causal_conv: packed sequences, with empty ones and tokens in none") {
  for (const bool time_last : {false, true}) {
    check(stream, {.shape = {1, 300, 36},
                   .time_last = time_last,
                   .offsets = {0, 0, 1, 3, 3, 16, 31, 128, 129, 257, 300, 300}});
    check(stream, {.shape = {1, 300, 36}, .time_last = time_last, .offsets = {35, 37, 150}});
  }
}

DEVICE_TEST("causal_conv: steps in a pool continue their slots, and leave the others") {
  constexpr std::int64_t kChannels = 37;
  constexpr std::int64_t kHistory = 5;
  std::vector<std::int32_t> places{3, -1, 0};
  // The CPU refuses a slot past the pool.
  if (stream.device().kind == DeviceKind::cuda) places.push_back(4);
  const DeviceIndices slots(stream, places);
  std::mt19937_64 random(1);
  Mirrored state(stream, DType::f32, {4, kHistory, kChannels}, Placement::padded);
  Mirrored weight(stream, DType::bf16, {kChannels, 4});
  state.draw(random);
  weight.draw(random);
  for (const std::int64_t length : {1, 2, 7}) {
    Mirrored x(stream, DType::bf16, {std::ssize(places), length, kChannels});
    Mirrored y(stream, DType::bf16, x.view().shape());
    x.draw(random);
    causal_conv1d_step(stream, state.view(), x.input(), weight.input(), y.view(),
                       {.silu = true, .slots = slots.view()});
    for (const int row : {0, 2}) {
      for (std::int64_t at = 0; at < length * kChannels; ++at) {
        const std::int64_t c = at % kChannels;
        double sum = weight(c, 3) * x(row, at / kChannels, c);
        for (int i = 0; i < 3; ++i) sum += weight(c, i) * state(places[row], kHistory - 3 + i, c);
        y(row, at / kChannels, c) = exact_silu(sum);
        for (int i = 1; i < kHistory; ++i) state(places[row], i - 1, c) = state(places[row], i, c);
        state(places[row], kHistory - 1, c) = x(row, at / kChannels, c);
      }
    }
    y.check("y");
    state.check("state");
  }
}

DEVICE_TEST("causal_conv: typed views, with the state passed on in place") {
  using Floats = std::vector<float>;
  const Buffer<float> x(stream, {1, 1, 1}, Floats{2});
  const Buffer<float> weight(stream, {1, 3}, Floats{100, 10, 1});
  Buffer<float> state(stream, {1, 2, 1}, Floats{4, 3});
  Buffer<float> y(stream.device(), x.shape());
  causal_conv1d(stream, x.view(), weight.view(), y.view(),
                {.initial = state.view(), .final_state = state.view()});
  CHECK(y.download(stream) == Floats{432});
  causal_conv1d_step(stream, state.view(), x.view(), weight.view(), y.view());
  CHECK(y.download(stream) == Floats{322});
}

}  // namespace
}  // namespace structjit::testing
