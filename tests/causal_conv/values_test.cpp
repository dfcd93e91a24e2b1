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

/// A call's tensors, and its results by a plain loop.
class Scenario {
 public:
  Scenario(const Stream& stream, const Case& own) : stream_(stream), own_(own) {
    std::mt19937_64 random(own.shape[1]);
    for (Mirrored* input : {&x_, &grad_y_, &weight_}) input->draw(random);
    for (Mirrored* input : {&bias_, &initial_, &grad_final_})
      if (own.extras) input->draw(random);
    for (std::int64_t s = 0; s < std::ssize(sequences_); ++s) {
      for (std::int64_t channel = 0; channel < channels_; ++channel) solve(s, channel);
    }
  }

  void check_forward() {
    const auto call = [&](const Stream& on) {
      causal_conv1d(on, x_.input(), weight_.input(), y_.view(),
                    {in(bias_), own_.silu, in(initial_), offsets_.view(), out(final_)});
    };
    for_each_candidate(stream_, call, [&](const Stream& on) {
      for (Mirrored* output : {&y_, &final_}) output->poison();
      call(on);
      y_.check("y");
      if (own_.extras) final_.check("final_state");
    });
  }

  void check_backward() {
    const auto call = [&](const Stream& on) {
      causal_conv1d_backward(on, grad_y_.input(), x_.input(), weight_.input(), grad_x_.view(),
                             {in(bias_), own_.silu, in(initial_), offsets_.view(), in(grad_final_),
                              grad_weight_.view(), out(grad_bias_), out(grad_initial_)});
    };
    for_each_candidate(stream_, call, [&](const Stream& on) {
      for (Mirrored* output : {&grad_x_, &grad_weight_, &grad_bias_, &grad_initial_})
        output->poison();
      call(on);
      grad_x_.check("grad_x");
      grad_weight_.check("grad_weight");
      if (own_.extras) grad_bias_.check("grad_bias");
      if (own_.extras) grad_initial_.check("grad_initial");
      const Values first = grad_weight_.read();
      call(on);
      CHECK((grad_weight_.read() == first));
    });
  }

 private:
  void solve(std::int64_t s, std::int64_t c) {
    const auto [row, begin, end] = sequences_[s];
    const std::int64_t halo = own_.taps - 1;
    const auto at = [&](Mirrored& steps, Mirrored& before, std::int64_t t) -> double& {
      return t < begin ? before(s, halo + t - begin, c) : steps(row, t, c);
    };
    for (std::int64_t t = begin; t < end; ++t) {
      double sum = bias_(c);
      for (int i = 0; i <= halo; ++i) sum += weight_(c, i) * at(x_, initial_, t - halo + i);
      y_(row, t, c) = own_.silu ? exact_silu(sum) : sum;
      const double gradient = grad_y_(row, t, c) * (own_.silu ? exact_silu_slope(sum) : 1);
      grad_bias_(c) += gradient;
      for (int i = 0; i <= halo; ++i) {
        grad_weight_(c, i) += gradient * at(x_, initial_, t - halo + i);
        at(grad_x_, grad_initial_, t - halo + i) += gradient * weight_(c, i);
      }
    }
    for (int i = 0; i < halo; ++i) {
      final_(s, i, c) = at(x_, initial_, end - halo + i);
      at(grad_x_, grad_initial_, end - halo + i) += grad_final_(s, i, c);
    }
  }

  [[nodiscard]] StateView<const void> in(const Mirrored& tensor) const {
    return own_.extras ? StateView<const void>(tensor.input()) : StateView<const void>();
  }
  [[nodiscard]] StateView<void> out(const Mirrored& tensor) const {
    return own_.extras ? StateView<void>(tensor.view()) : StateView<void>();
  }

  [[nodiscard]] Mirrored data() const {
    return {stream_, own_.dtype, own_.shape, own_.placement, own_.time_last};
  }
  [[nodiscard]] Mirrored other(const Dims& shape) const {
    return {stream_, own_.wide ? DType::f32 : own_.dtype, shape, own_.placement};
  }
  [[nodiscard]] Mirrored state() const {
    return other({std::ssize(sequences_), own_.taps - 1, channels_});
  }

  Stream stream_;
  Case own_;
  std::int64_t channels_ = own_.shape[2];
  std::vector<std::array<std::int64_t, 3>> sequences_ =
      rows_and_ranges(own_.shape[0], own_.shape[1], own_.offsets);
  DeviceIndices offsets_{stream_, own_.offsets};
  Mirrored x_ = data(), y_ = data(), grad_x_ = data(), grad_y_ = data();
  Mirrored weight_ = other({channels_, own_.taps}), grad_weight_ = other({channels_, own_.taps});
  Mirrored bias_ = other({channels_}), grad_bias_ = other({channels_});
  Mirrored initial_ = state(), final_ = state(), grad_initial_ = state(), grad_final_ = state();
};

void check(const Stream& stream, const Case& own) {
  INFO(concat(own.dtype, " ", own.shape, ", taps ", own.taps, ", offsets ", own.offsets.size()));
  Scenario scenario(stream, own);
  scenario.check_forward();
  scenario.check_backward();
}

DEVICE_TEST("causal_conv: lengths on both sides of every span and tile") {
  for (const bool time_last : {false, true}) {
    for (const std::int64_t length : {0, 1, 2, 3, 15, 16, 17, 33, 127, 128, 129, 131, 300})
      check(stream, {.shape = {2, length, 36}, .extras = length != 33, .time_last = time_last});
  }
  check(stream, {.shape = {0, 5, 36}});
}

DEVICE_TEST("causal_conv: channels that fill no whole vector") {
  for (const bool time_last : {false, true}) {
    for (const std::int64_t channels : {1, 7, 8, 13, 16, 17, 31, 41}) {
      for (const std::int64_t length : {7, 8, 141})
        check(stream, {.shape = {2, length, channels}, .time_last = time_last});
    }
  }
}

DEVICE_TEST("causal_conv: short sequences with time innermost") {
  // A GPU walks these in place, until their tiles would hold 1 KiB, or 2 in the backward pass.
  for (const std::int64_t length : {8, 28, 29, 56, 57})
    check(stream, {.dtype = DType::f32, .shape = {70, length, 9}, .taps = 2, .time_last = true});
  check(stream, {.shape = {1, 40, 9}, .time_last = true, .offsets = {2, 3, 3, 20, 37}});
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
