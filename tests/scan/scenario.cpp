#include "tests/scan/scenario.hpp"

#include "core/tensor_checks.hpp"
#include "tests/scan/reference.hpp"
#include "tests/support/channelwise.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {
namespace {

Values gather(const Values& values, const std::vector<std::int64_t>& indices) {
  Values result;
  result.reserve(indices.size());
  for (const std::int64_t index : indices) result.push_back(values[index]);
  return result;
}

Dims state_shape(const Scenario& scenario, int axis) {
  const Dims& shape = scenario.shape;
  Dims result;
  if (!scenario.offsets.empty()) result.push_back(std::ssize(scenario.offsets) - 1);
  for (int other = 0; other < shape.size(); ++other) {
    if (other != axis) result.push_back(shape[other]);
  }
  return result;
}

class ScenarioRun {
 public:
  ScenarioRun(const Stream& stream, const Scenario& scenario)
      : stream_(stream),
        s_(scenario),
        axis_((s_.axis + s_.shape.size()) % s_.shape.size()),
        batch_(state_shape(s_, axis_)),
        c_(coefficient_tensor()),
        y_(data_tensor()),
        initial_(stream, side_dtype(), s_.state_shape.value_or(batch_)),
        c_indices_(broadcast_indices(c_.view().shape(), s_.shape)),
        state_indices_(broadcast_indices(initial_.view().shape(), batch_)) {
    plain_ = {1, s_.shape[axis_], 1, s_.reverse, s_.log, {}, {}, s_.offsets};
    for (int axis = 0; axis < s_.shape.size(); ++axis) {
      if (axis != axis_) (axis < axis_ ? plain_.outer : plain_.inner) *= s_.shape[axis];
    }
    const auto draw_c = [&](std::int64_t) { return draw_coefficient(); };
    plain_.c = gather(c_.write(make(c_.size(), s_.c_at ? s_.c_at : draw_c)), c_indices_);
    if (s_.states) plain_.initial = gather(initial_.write(make(initial_.size())), state_indices_);
  }

  void check_forward() {
    TestTensor x = data_tensor();
    TestTensor final_state(stream_, side_dtype(), batch_);
    const Values x_values = x.write(make(x.size(), s_.x_at));
    const auto expected = plain_.forward(x_values);
    const auto loop = s_.ill_conditioned ? plain_.forward<c64>(x_values) : expected;
    const auto call = [&](const Stream& stream) {
      detail::call(stream, "linear_recurrence",
                   {{"x", s_.in_place ? y_.input() : x.input()},
                    {"c", c_.input()},
                    {"initial", if_states(initial_.input())},
                    {"offsets", offsets_.view()},
                    {"y", y_.view()},
                    {"final_state", if_states(final_state.view())},
                    {"reverse", s_.reverse},
                    {"axis", s_.axis},
                    {"log_coefficients", s_.log}});
    };
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      reset(y_, x_values);
      final_state.poison();
      call(stream);
      compare("y", y_, expected.y, loop.y);
      if (s_.states) compare("final", final_state, expected.final_state, loop.final_state);
    });
    y_values_ = y_.write(expected.y);
  }

  void check_backward() {
    TestTensor grad_y = data_tensor();
    TestTensor grad_x = data_tensor();
    TestTensor grad_c = coefficient_tensor();
    TestTensor grad_final(stream_, side_dtype(), initial_.view().shape());
    TestTensor grad_initial(stream_, side_dtype(), batch_);
    const Values grad_y_values = grad_y.write(make(grad_y.size()));
    Values from_final;
    if (s_.states) from_final = gather(grad_final.write(make(grad_final.size())), state_indices_);
    const auto expected = plain_.backward(grad_y_values, y_values_, from_final);
    const auto loop =
        s_.ill_conditioned ? plain_.backward<c64>(grad_y_values, y_values_, from_final) : expected;

    const auto call = [&](const Stream& stream) {
      detail::call(stream, "linear_recurrence_backward",
                   {{"c", c_.input()},
                    {"initial", if_states(initial_.input())},
                    {"offsets", offsets_.view()},
                    {"y", y_.input()},
                    {"reverse", s_.reverse},
                    {"axis", s_.axis},
                    {"log_coefficients", s_.log},
                    {"grad_x", grad_x.view()},
                    {"grad_c", s_.grad_c ? &grad_c.view() : nullptr},
                    {"grad_initial", if_states(grad_initial.view())},
                    {"grad_y", s_.in_place ? grad_x.input() : grad_y.input()},
                    {"grad_final_state", if_states(grad_final.input())}});
    };
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      reset(grad_x, grad_y_values);
      grad_c.poison();
      grad_initial.poison();
      call(stream);
      compare("grad_x", grad_x, expected.grad_x, loop.grad_x);
      if (s_.grad_c) compare_sums(grad_c, expected.grad_c, loop.grad_c);
      if (s_.states)
        compare("grad_initial", grad_initial, expected.grad_initial, loop.grad_initial);
    });
  }

 private:
  [[nodiscard]] DType side_dtype() const { return s_.wide ? accumulator_of(s_.dtype) : s_.dtype; }
  [[nodiscard]] TestTensor data_tensor() const {
    return {stream_, s_.dtype, s_.shape, s_.placement};
  }
  [[nodiscard]] TestTensor coefficient_tensor() const {
    return {stream_, side_dtype(), s_.c_shape.value_or(s_.shape),
            s_.c_placement.value_or(s_.placement)};
  }

  template <class View>
  [[nodiscard]] const View* if_states(const View& view) const {
    return s_.states ? &view : nullptr;
  }

  double uniform(double low, double high) {
    return std::uniform_real_distribution<double>(low, high)(random_);
  }

  Exact draw_coefficient() {
    const Exact logarithm(uniform(-0.03, -0.008), is_complex(s_.dtype) ? uniform(-3, 3) : 0);
    if (s_.log) return logarithm;
    return std::exp(logarithm) * (uniform(0, 1) < 0.2 ? -1.0 : 1.0);
  }

  Values make(std::size_t count, const std::function<Exact(std::int64_t)>& at = {}) {
    Values values(count);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = at ? at(i) : Exact(uniform(-1, 1), uniform(-1, 1));
    }
    return values;
  }

  void reset(TestTensor& output, const Values& input) const {
    if (s_.in_place) {
      output.write(input);
    } else {
      output.poison();
    }
  }

  void compare(const std::string& name, const TestTensor& actual, const Values& expected,
               const Values& plain_loop) const {
    INFO(name);
    CHECK(error_of(actual.read(), expected) <=
          std::max(tolerance_of(s_.dtype), 2 * error_of(plain_loop, expected)));
  }

  void compare_sums(const TestTensor& actual, const Values& terms, const Values& loop_terms) const {
    const auto sum = [&](const Values& values) {
      Values sums(c_.size());
      for (std::size_t i = 0; i < values.size(); ++i) sums[c_indices_[i]] += values[i];
      return sums;
    };
    compare("grad_c", actual, sum(terms), sum(loop_terms));
  }

  const Stream& stream_;
  const Scenario& s_;
  int axis_;
  Dims batch_;
  TestTensor c_;
  TestTensor y_;
  TestTensor initial_;
  std::vector<std::int64_t> c_indices_;
  std::vector<std::int64_t> state_indices_;
  DeviceIndices offsets_{stream_, s_.offsets};
  PlainRecurrence plain_{};
  Values y_values_;
  std::mt19937_64 random_{7};
};

}  // namespace

void check_scenario(const Stream& stream, const Scenario& scenario) {
  INFO(concat(scenario.dtype, " ", scenario.shape, " axis ", scenario.axis, " c ",
              scenario.c_shape.value_or(scenario.shape), " placement ",
              static_cast<int>(scenario.placement), scenario.states ? " with states" : "",
              scenario.in_place ? " in place" : "", ", offsets ", scenario.offsets.size()));
  ScenarioRun run(stream, scenario);
  run.check_forward();
  if (scenario.backward) run.check_backward();
}

}  // namespace structjit::testing
