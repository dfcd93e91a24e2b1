#include "runtime/engine/stream_state.hpp"
#include "tests/support/channelwise.hpp"

namespace structjit::testing {
namespace {

struct Case {
  DType dtype = DType::bf16;
  Dims shape;
  std::int64_t states = 16;
  std::int64_t groups = 1;
  /// D, z, the bias, softplus, both states and their gradients.
  bool extras = true;
  bool time_last = false;
  Placement placement = Placement::dense;
  std::vector<std::int32_t> offsets{};
  /// A GPU is expected to cut time into segments.
  bool split = false;
};

/// A call's tensors, and its results by a plain loop that keeps every state.
class Scenario {
 public:
  Scenario(const Stream& stream, const Case& own) : stream_(stream), own_(own) {
    std::mt19937_64 random(own.shape[1]);
    for (Mirrored* input : {&u_, &b_, &c_, &grad_y_}) input->draw(random);
    a_.draw(random, -1.01);
    delta_.draw(random, own.extras ? -2 : 1);
    for (Mirrored* input : {&d_, &z_, &bias_, &initial_, &grad_final_})
      if (own.extras) input->draw(random);
    for (std::int64_t s = 0; s < std::ssize(sequences_); ++s) {
      for (std::int64_t channel = 0; channel < channels_; ++channel) solve(s, channel);
    }
  }

  void check_forward() {
    const auto call = [&](const Stream& on) {
      selective_scan(on, inputs(), y_.view(), {in(initial_), offsets_.view(), out(final_)});
    };
    for (const CallInfo& info : prepare(stream_, call)) {
      CHECK((info.problem.find(R"("split":true)") != std::string::npos) ==
            (own_.split && stream_.device().kind == DeviceKind::cuda));
    }
    for_each_candidate(stream_, call, [&](const Stream& on) {
      for (Mirrored* output : {&y_, &final_}) output->poison();
      call(on);
      y_.check("y");
      if (own_.extras) final_.check("final_state");
    });
  }

  void check_backward() {
    const auto call = [&](const Stream& on) {
      selective_scan_backward(
          on, grad_y_.input(), inputs(),
          {grad_u_.view(), grad_delta_.view(), grad_a_.view(), grad_b_.view(), grad_c_.view(),
           out(grad_d_), out(grad_z_), out(grad_bias_), out(grad_initial_)},
          {in(initial_), offsets_.view(), in(grad_final_)});
    };
    std::map<std::string, Mirrored*> gradients{{"u", &grad_u_},
                                               {"delta", &grad_delta_},
                                               {"A", &grad_a_},
                                               {"B", &grad_b_},
                                               {"C", &grad_c_}};
    if (own_.extras) {
      gradients.insert(
          {{"D", &grad_d_}, {"z", &grad_z_}, {"bias", &grad_bias_}, {"initial", &grad_initial_}});
    }
    for_each_candidate(stream_, call, [&](const Stream& on) {
      for (const auto& [name, gradient] : gradients) gradient->poison();
      call(on);
      for (const auto& [name, gradient] : gradients) gradient->check(name);
      const std::array first{grad_a_.read(), grad_b_.read()};
      call(on);
      CHECK((std::array{grad_a_.read(), grad_b_.read()} == first));
    });
  }

  /// The final state replaces the initial one.
  void check_in_place() {
    selective_scan(stream_, inputs(), y_.view(), {in(initial_), offsets_.view(), out(initial_)});
    y_.check("y");
    initial_.expected() = final_.expected();
    initial_.check("state");
  }

  /// For a length of 1. Row i has the slot i, but for the second, which is padding.
  void check_step() {
    std::vector<std::int32_t> places{0, -1, 2, 3};
    // The CPU refuses a slot past the pool.
    if (stream_.device().kind == DeviceKind::cuda) places[3] = 4;
    for (std::int64_t at = 0; at < 4 * channels_; ++at) {
      const std::int64_t row = at / channels_;
      if (places[row] == row) continue;
      y_(row, 0, at % channels_) = 0;
      for (int n = 0; n < own_.states; ++n)
        final_(row, at % channels_, n) = initial_(row, at % channels_, n);
    }
    const auto first_step = []<class Void>(const TensorView<Void>& view) {
      Dims shape;
      Dims strides;
      for (int axis = 0; axis < view.rank(); axis += axis == 0 ? 2 : 1) {
        shape.push_back(view.shape()[axis]);
        strides.push_back(view.strides()[axis]);
      }
      return TensorView<Void>(view.device(), view.dtype(), view.data(), shape, strides);
    };
    SelectiveScanInputs<void> step = inputs();
    for (TensorView<const void>* view : {&step.u, &step.delta, &step.b, &step.c})
      *view = first_step(*view);
    step.z = first_step(z_.input());
    const DeviceIndices slots(stream_, places);
    selective_scan_step(stream_, initial_.view(), step, first_step(y_.view()), slots.view());
    y_.check("y");
    for (std::int64_t at = 0; at < 4 * channels_; ++at) {
      for (int n = 0; n < own_.states; ++n)
        initial_(at / channels_, at % channels_, n) = final_(at / channels_, at % channels_, n);
    }
    initial_.check("state");
  }

 private:
  void solve(std::int64_t s, std::int64_t channel) {
    const auto [row, begin, end] = sequences_[s];
    const std::int64_t group = channel / (channels_ / own_.groups);
    const auto raw = [&](std::int64_t t) { return delta_(row, t, channel) + bias_(channel); };
    const auto dt = [&](std::int64_t t) {
      return own_.extras ? std::log1p(std::exp(raw(t))) : raw(t);
    };
    const auto gate = [&](std::int64_t t) {
      return own_.extras ? exact_silu(z_(row, t, channel)) : 1;
    };
    const auto add_output = [&](std::int64_t t, double term) {
      y_(row, t, channel) += term * gate(t);
      grad_z_(row, t, channel) +=
          grad_y_(row, t, channel) * term * exact_silu_slope(z_(row, t, channel));
    };
    for (std::int64_t t = begin; t < end; ++t) {
      add_output(t, d_(channel) * u_(row, t, channel));
      grad_u_(row, t, channel) = grad_y_(row, t, channel) * gate(t) * d_(channel);
      grad_d_(channel) += grad_y_(row, t, channel) * gate(t) * u_(row, t, channel);
    }
    for (std::int64_t n = 0; n < own_.states; ++n) {
      const double rate = a_(channel, n);
      std::vector<double> h{initial_(s, channel, n)};
      for (std::int64_t t = begin; t < end; ++t) {
        h.push_back(std::exp(dt(t) * rate) * h.back() +
                    dt(t) * u_(row, t, channel) * b_(row, t, group, n));
        add_output(t, h.back() * c_(row, t, group, n));
      }
      final_(s, channel, n) = h.back();
      double grad_h = grad_final_(s, channel, n);
      for (std::int64_t t = end - 1; t >= begin; --t) {
        const double grad_sum = grad_y_(row, t, channel) * gate(t);
        grad_h += grad_sum * c_(row, t, group, n);
        grad_c_(row, t, group, n) += grad_sum * h[t - begin + 1];
        grad_b_(row, t, group, n) += grad_h * dt(t) * u_(row, t, channel);
        grad_u_(row, t, channel) += grad_h * dt(t) * b_(row, t, group, n);
        const double carried = std::exp(dt(t) * rate) * h[t - begin];
        grad_a_(channel, n) += grad_h * carried * dt(t);
        const double grad_raw = grad_h *
                                (carried * rate + u_(row, t, channel) * b_(row, t, group, n)) *
                                (own_.extras ? exact_sigmoid(raw(t)) : 1);
        grad_delta_(row, t, channel) += grad_raw;
        grad_bias_(channel) += grad_raw;
        grad_h *= std::exp(dt(t) * rate);
      }
      grad_initial_(s, channel, n) = grad_h;
    }
  }

  [[nodiscard]] std::optional<TensorView<const void>> in(const Mirrored& tensor) const {
    return own_.extras ? std::optional(tensor.input()) : std::nullopt;
  }
  [[nodiscard]] std::optional<TensorView<void>> out(const Mirrored& tensor) const {
    return own_.extras ? std::optional(tensor.view()) : std::nullopt;
  }
  [[nodiscard]] SelectiveScanInputs<void> inputs() const {
    return {u_.input(), delta_.input(), a_.input(), b_.input(), c_.input(),
            in(d_),     in(z_),         in(bias_),  own_.extras};
  }

  [[nodiscard]] Mirrored data() const {
    return {stream_, own_.dtype, own_.shape, own_.placement, own_.time_last};
  }
  [[nodiscard]] Mirrored projection() const {
    return {stream_,
            own_.dtype,
            {own_.shape[0], own_.shape[1], own_.groups, own_.states},
            own_.time_last ? Placement::transposed : own_.placement};
  }
  [[nodiscard]] Mirrored floats(const Dims& shape) const {
    return {stream_, DType::f32, shape, own_.placement};
  }
  [[nodiscard]] Mirrored state() const {
    return floats({std::ssize(sequences_), channels_, own_.states});
  }

  Stream stream_;
  Case own_;
  std::int64_t channels_ = own_.shape[2];
  std::vector<std::array<std::int64_t, 3>> sequences_ =
      rows_and_ranges(own_.shape[0], own_.shape[1], own_.offsets);
  DeviceIndices offsets_{stream_, own_.offsets};
  Mirrored u_ = data(), delta_ = data(), z_ = data(), y_ = data();
  Mirrored grad_u_ = data(), grad_delta_ = data(), grad_z_ = data(), grad_y_ = data();
  Mirrored b_ = projection(), c_ = projection(), grad_b_ = projection(), grad_c_ = projection();
  Mirrored a_ = floats({channels_, own_.states}), grad_a_ = floats({channels_, own_.states});
  Mirrored d_ = floats({channels_}), grad_d_ = floats({channels_});
  Mirrored bias_ = floats({channels_}), grad_bias_ = floats({channels_});
  Mirrored initial_ = state(), final_ = state(), grad_initial_ = state(), grad_final_ = state();
};

void check(const Stream& stream, const Case& own) {
  INFO(
      concat(own.dtype, " ", own.shape, ", states ", own.states, ", offsets ", own.offsets.size()));
  Scenario scenario(stream, own);
  scenario.check_forward();
  scenario.check_backward();
}

DEVICE_TEST("selective_scan: lengths on both sides of every chunk") {
  for (const bool time_last : {false, true}) {
    for (const std::int64_t length : {0, 1, 2, 15, 16, 17, 32, 33, 100})
      check(stream, {.shape = {time_last ? 1 : 2, length, 37},
                     .extras = length != 32,
                     .time_last = time_last});
  }
  check(stream, {.shape = {0, 5, 37}});
}

DEVICE_TEST("selective_scan: every type, groups, other sizes of state and any strides") {
  check(stream, {.dtype = DType::f32, .shape = {2, 300, 70}, .states = 5, .groups = 2});
  check(stream,
        {.dtype = DType::f16, .shape = {2, 35, 6}, .states = 40, .groups = 3, .time_last = true});
  check(stream, {.shape = {1, 18, 3}, .states = 256});
  for (const Placement placement : {Placement::padded, Placement::flipped})
    check(stream, {.shape = {2, 21, 64}, .placement = placement});
}

DEVICE_TEST("selective_scan: packed sequences, with empty ones and tokens in none") {
  for (const bool time_last : {false, true}) {
    check(stream, {.shape = {1, 100, 37},
                   .time_last = time_last,
                   .offsets = {0, 0, 1, 18, 18, 34, 47, 100, 100}});
    check(stream, {.shape = {1, 60, 37}, .time_last = time_last, .offsets = {7, 9, 42}});
  }
}

DEVICE_TEST("selective_scan: few channels in long sequences") {
  check(stream, {.shape = {1, 511, 5}});
  // A GPU's segments have 64 steps here, and are chained 16 at a time.
  for (const std::int64_t length : {512, 513, 1024, 1025, 2100})
    check(stream, {.shape = {2, length, 37}, .extras = length != 513, .split = true});
  Scenario(stream, {.shape = {2, 700, 37}}).check_in_place();
}

DEVICE_TEST("selective_scan: few channels of other types, groups and sizes of state") {
  check(
      stream,
      {.dtype = DType::f32, .shape = {3, 1100, 40}, .states = 7, .time_last = true, .split = true});
  check(stream, {.dtype = DType::f16,
                 .shape = {1, 600, 6},
                 .states = 40,
                 .groups = 3,
                 .placement = Placement::padded,
                 .split = true});
  // These blocks leave room for only four segments.
  check(stream, {.shape = {2, 530, 60}, .states = 3, .groups = 60, .split = true});
}

DEVICE_TEST("selective_scan: few channels in long packed sequences") {
  check(stream,
        {.shape = {1, 3100, 5}, .offsets = {0, 0, 64, 77, 2000, 3100, 3100}, .split = true});
  check(stream, {.shape = {1, 1300, 37}, .offsets = {135, 700, 1150}, .split = true});
}

DEVICE_TEST("selective_scan: the fallbacks of a call that is split in time") {
  for (const std::size_t steps : {2, 3})
    check(with_fallback(stream, steps), {.shape = {1, 600, 5}, .time_last = true, .split = true});
}

DEVICE_TEST("selective_scan: a step in a pool continues its slots, and leaves the others") {
  Scenario(stream, {.shape = {4, 1, 74}, .groups = 2}).check_step();
}

DEVICE_TEST("selective_scan: typed views, with the state passed on in place") {
  using Floats = std::vector<float>;
  const Buffer<float> ones(stream, {1, 3, 1}, Floats{1, 1, 1});
  const Buffer<float> rate(stream, {1, 1}, Floats{0});
  Buffer<float> state(stream, {1, 1, 1}, Floats{10});
  Buffer<float> result(stream.device(), ones.shape());
  const SelectiveScanInputs<float> inputs{ones.view(), ones.view(), rate.view(), ones.view(),
                                          ones.view()};
  selective_scan(stream, inputs, result.view(),
                 {.initial = state.view(), .final_state = state.view()});
  CHECK(result.download(stream) == Floats{11, 12, 13});
  CHECK(state.download(stream) == Floats{13});
  selective_scan_backward(stream, ones.view(), inputs, {.u = result.view()});
  CHECK(result.download(stream) == Floats{3, 2, 1});
}

}  // namespace
}  // namespace structjit::testing
