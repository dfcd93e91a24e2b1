#include "tests/monarch/scenario.hpp"

#include "tests/support/testing.hpp"

namespace structjit::testing::monarch {
namespace {

/// Calls `visit` with a weight's number, and with the numbers of its output and its input in a row.
template <class Visit>
void for_each_term(const Factor& factor, std::int64_t rows, const Visit& visit) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < factor.entries.size(); ++i) {
      visit(i, row * factor.outputs + factor.entries[i].output,
            row * factor.inputs + factor.entries[i].input);
    }
  }
}

class Products {
 public:
  Products(const Stream& stream, const Scenario& scenario)
      : scenario_(scenario),
        is_monarch_(scenario.second.size() > 0),
        first_(scenario.first, false),
        second_(is_monarch_ ? scenario.second : Dims{first_.outputs, 1, 1}, true),
        stream_(stream) {
    std::mt19937_64 random(7);
    const auto fill = [&](TestTensor& tensor) {
      return tensor.write(random_values(tensor.size(), random));
    };
    const Values x = fill(x_);
    const Values w1 = fill(w1_);
    const Values w2 = is_monarch_ ? fill(w2_) : Values(w2_.size(), 1);
    const Values grad_y = fill(grad_y_);
    bias_values_ = fill(bias_);
    const Values middle = first_.times(w1, x);
    const Values grad_middle = second_.adjoint_times(w2, grad_y);
    for (std::int64_t i = 0; i < std::ssize(middle); ++i)
      middle_values_.push_back(middle[i % scenario.rows * first_.outputs + i / scenario.rows]);
    y_values_ = second_.times(w2, middle);
    gradient_values_ = {first_.adjoint_times(w1, grad_middle),
                        first_.weight_gradient(grad_middle, x),
                        second_.weight_gradient(grad_y, middle)};
  }

  void forward(const Stream& stream, bool with_bias, bool keeps = false) const {
    detail::call(stream, is_monarch_ ? "blockdiag_butterfly_multiply" : "blockdiag_multiply",
                 {{"x", x_.input()},
                  {is_monarch_ ? "w1" : "weight", w1_.input()},
                  {"w2", is_monarch_ ? &w2_.input() : nullptr},
                  {"bias", with_bias ? &bias_.input() : nullptr},
                  {"y", y_.view()},
                  {"middle", keeps ? &middle_.view() : nullptr}});
  }

  /// `wanted` has a bit for each gradient.
  void backward(const Stream& stream, int wanted, bool keeps = false) const {
    const auto view = [&](int i) {
      return is_wanted(wanted, i) ? &gradients_.at(i).view() : nullptr;
    };
    detail::call(
        stream,
        is_monarch_ ? "blockdiag_butterfly_multiply_backward" : "blockdiag_multiply_backward",
        {{"x", x_.input()},
         {is_monarch_ ? "w1" : "weight", w1_.input()},
         {"w2", is_monarch_ ? &w2_.input() : nullptr},
         {"middle", keeps ? &middle_.input() : nullptr},
         {"grad_y", grad_y_.input()},
         {"grad_x", view(0)},
         {is_monarch_ ? "grad_w1" : "grad_weight", view(1)},
         {"grad_w2", view(2)}});
  }

  void check_forward(const Stream& stream, bool with_bias, bool keeps = false) {
    INFO("with a bias: ", with_bias);
    y_.poison();
    middle_.poison();
    forward(stream, with_bias, keeps);
    if (keeps) CHECK(error_of(middle_.read(), middle_values_) <= tolerance_of(scenario_.dtype));
    Values expected = y_values_;
    for (std::size_t i = 0; with_bias && i < expected.size(); ++i)
      expected[i] += bias_values_[i % bias_values_.size()];
    CHECK(error_of(y_.read(), expected) <= tolerance_of(scenario_.dtype));
  }

  void check_backward(const Stream& stream, int wanted, bool keeps = false) {
    for (TestTensor& gradient : gradients_) gradient.poison();
    if (keeps) middle_.write(middle_values_);
    backward(stream, wanted, keeps);
    for (int i = 0; i < 3; ++i) {
      INFO("gradient ", i, " of the set ", wanted);
      if (is_wanted(wanted, i))
        CHECK(error_of(gradients_.at(i).read(), gradient_values_.at(i)) <=
              tolerance_of(scenario_.dtype));
    }
  }

 private:
  [[nodiscard]] bool is_wanted(int wanted, int i) const {
    return (wanted >> i & 1) != 0 && (i < 2 || is_monarch_);
  }

  [[nodiscard]] TestTensor tensor(const Dims& shape) const {
    return {stream_, scenario_.dtype, shape, scenario_.placement};
  }

  Scenario scenario_;
  bool is_monarch_;
  Factor first_;
  Factor second_;  ///< The identity, for a block-diagonal matrix.
  Stream stream_;
  TestTensor x_ = tensor({scenario_.rows, first_.inputs});
  TestTensor w1_ = tensor(scenario_.first);
  TestTensor w2_ = tensor(is_monarch_ ? scenario_.second : Dims{first_.outputs});
  TestTensor bias_ = tensor({second_.outputs});
  TestTensor y_ = tensor({scenario_.rows, second_.outputs});
  TestTensor middle_ = tensor({first_.outputs, scenario_.rows});
  TestTensor grad_y_ = tensor(y_.view().shape());
  std::array<TestTensor, 3> gradients_{tensor(x_.view().shape()), tensor(scenario_.first),
                                       tensor(w2_.view().shape())};
  Values bias_values_;
  Values middle_values_;
  Values y_values_;
  std::array<Values, 3> gradient_values_;
};

}  // namespace

Factor::Factor(const Dims& shape, bool interleaved)
    : outputs(shape[0] * shape[1]), inputs(shape[0] * shape[2]) {
  for (std::int64_t block = 0; block < shape[0]; ++block) {
    for (std::int64_t i = 0; i < shape[1]; ++i) {
      for (std::int64_t j = 0; j < shape[2]; ++j) {
        entries.push_back(interleaved ? Entry{i * shape[0] + block, j * shape[0] + block}
                                      : Entry{block * shape[1] + i, block * shape[2] + j});
      }
    }
  }
}

Values Factor::times(const Values& weights, const Values& x) const {
  const std::int64_t rows = std::ssize(x) / inputs;
  Values y(rows * outputs);
  for_each_term(*this, rows, [&](auto i, auto to, auto from) { y[to] += weights[i] * x[from]; });
  return y;
}

Values Factor::adjoint_times(const Values& weights, const Values& gradient) const {
  const std::int64_t rows = std::ssize(gradient) / outputs;
  Values result(rows * inputs);
  for_each_term(*this, rows, [&](auto i, auto to, auto from) {
    result[from] += std::conj(weights[i]) * gradient[to];
  });
  return result;
}

Values Factor::weight_gradient(const Values& gradient, const Values& x) const {
  Values result(entries.size());
  for_each_term(*this, std::ssize(x) / inputs, [&](auto i, auto to, auto from) {
    result[i] += gradient[to] * std::conj(x[from]);
  });
  return result;
}

void check(const Stream& stream, const Scenario& scenario) {
  INFO(concat(scenario.dtype, " ", scenario.rows, " rows, ", scenario.first, " ", scenario.second,
              ", placement ", static_cast<int>(scenario.placement)));
  Products call(stream, scenario);
  const bool is_monarch = scenario.second.size() > 0;
  // A candidate cannot be forced on the second Problem that may write the middle.
  const bool is_one_problem = is_monarch && prepare(stream, [&](const Stream& own) {
                                              call.forward(own, true, true);
                                            }).size() == 1;
  if (is_monarch && !is_one_problem) call.check_forward(stream, true, true);
  for_each_candidate(
      stream, [&](const Stream& own) { call.forward(own, false); },
      [&](const Stream& own) {
        for (const bool with_bias : {false, true}) call.check_forward(own, with_bias);
        if (is_one_problem) call.check_forward(own, true, true);
      });
  for_each_candidate(
      stream, [&](const Stream& own) { call.backward(own, 7); },
      [&](const Stream& own) {
        for (const int wanted : {7, 1, 2, 4}) call.check_backward(own, wanted);
        if (is_monarch) call.check_backward(own, 7, true);
      });
}

void check_once(const Stream& stream, const Scenario& scenario) {
  Products call(stream, scenario);
  call.check_forward(stream, true);
  call.check_backward(stream, 7);
}

}  // namespace structjit::testing::monarch
