#include "tests/butterfly/scenario.hpp"

#include <random>

#include "tests/support/testing.hpp"

namespace structjit::testing {
namespace {

struct Expected {
  Values y;
  Values grad_x;
  Values grad_twiddle;
  Values grad_bias;
};

class ButterflyRun {
 public:
  ButterflyRun(const Stream& stream, const ButterflyScenario& scenario)
      : stream_(stream),
        s_(scenario),
        n_(std::int64_t{1} << s_.bits),
        x_shape_{s_.rows, s_.shared_input ? 1 : s_.stacks, s_.input_size.value_or(n_)},
        y_shape_{s_.rows, s_.stacks, s_.output_size.value_or(n_)},
        x_(data_tensor(x_shape_)),
        grad_y_(data_tensor(y_shape_)),
        twiddle_(twiddle_tensor()),
        bias_(bias_tensor()),
        bias_indices_(broadcast_indices(bias_.view().shape(), {s_.stacks, y_shape_[2]})),
        x_values_(x_.write(random_values(x_.size(), random_))),
        grad_y_values_(grad_y_.write(random_values(grad_y_.size(), random_))),
        bias_values_(bias_.write(random_values(bias_.size(), random_))),
        twiddle_values_(twiddle_.write(draw_twiddles())),
        expected_{Values(grad_y_.size()), Values(x_.size()), Values(twiddle_.size()),
                  Values(bias_.size())} {
    for (std::int64_t row = 0; row < s_.rows; ++row) {
      for (std::int64_t stack = 0; stack < s_.stacks; ++stack) follow(row, stack);
    }
  }

  void check_forward() {
    TestTensor y = data_tensor(y_shape_);
    const auto call = [&](const Stream& stream) {
      detail::call(stream, "butterfly_multiply",
                   {{"twiddle", twiddle_.input()},
                    {"x", s_.in_place ? y.input() : x_.input()},
                    {"bias", s_.bias_shape ? &bias_.input() : nullptr},
                    {"y", y.view()},
                    {"increasing_stride", s_.increasing},
                    {"base4", s_.base4}});
    };
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      y.poison();
      if (s_.in_place) y.write(x_values_);
      call(stream);
      CHECK(error_of(y.read(), expected_.y) <= tolerance_of(s_.dtype));
    });
  }

  void check_backward() {
    TestTensor grad_x = data_tensor(x_shape_);
    TestTensor grad_twiddle = twiddle_tensor();
    TestTensor grad_bias = bias_tensor();
    const auto call = [&](const Stream& stream) {
      detail::call(stream, "butterfly_multiply_backward",
                   {{"twiddle", twiddle_.input()},
                    {"x", x_.input()},
                    {"grad_y", grad_y_.input()},
                    {"grad_x", s_.grad_x ? &grad_x.view() : nullptr},
                    {"grad_twiddle", s_.grad_twiddle ? &grad_twiddle.view() : nullptr},
                    {"grad_bias", s_.bias_shape ? &grad_bias.view() : nullptr},
                    {"increasing_stride", s_.increasing},
                    {"base4", s_.base4}});
    };
    const double tolerance = tolerance_of(s_.dtype);
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      for (TestTensor* gradient : {&grad_x, &grad_twiddle, &grad_bias}) gradient->poison();
      call(stream);
      if (s_.grad_x) CHECK(error_of(grad_x.read(), expected_.grad_x) <= tolerance);
      if (s_.bias_shape) CHECK(error_of(grad_bias.read(), expected_.grad_bias) <= tolerance);
      if (!s_.grad_twiddle) return;
      const Values first = grad_twiddle.read();
      CHECK(error_of(first, expected_.grad_twiddle) <= tolerance);
      call(stream);
      CHECK_MESSAGE((grad_twiddle.read() == first), "a second run gave other bits");
    });
  }

 private:
  [[nodiscard]] DType side_dtype() const { return s_.wide ? accumulator_of(s_.dtype) : s_.dtype; }
  [[nodiscard]] TestTensor data_tensor(const Dims& shape) const {
    return {stream_, s_.dtype, shape, s_.placement};
  }
  [[nodiscard]] TestTensor bias_tensor() const {
    return {stream_, side_dtype(), s_.bias_shape.value_or(Dims{}), s_.placement};
  }
  [[nodiscard]] TestTensor twiddle_tensor() const {
    return {
        stream_, side_dtype(), {s_.stacks, s_.blocks, s_.bits, n_ / 2, 2, 2}, s_.twiddle_placement};
  }

  Values draw_twiddles() {
    Values values = random_values(twiddle_.size(), random_);
    for (Exact& value : values)
      value *= (is_complex(s_.dtype) ? 0.87 : 1.22) * (s_.base4 ? 0.71 : 1);
    for (std::size_t matrix = 0; s_.singular && matrix < values.size(); matrix += 12) {
      values[matrix + 2] = values[matrix] *= matrix % 5 == 0 ? 0 : 1;
      values[matrix + 3] = values[matrix + 1] *= matrix % 5 == 0 ? 0 : 1;
    }
    return values;
  }

  /// Calls `visit(index, row's position, column's position)` for each entry of each matrix of a
  /// step, counted over all blocks.
  template <class Visit>
  void for_each_entry(std::int64_t stack, std::int64_t step, const Visit& visit) const {
    const std::int64_t within = step % s_.bits;
    const std::int64_t radix = s_.base4 && within + 1 < s_.bits ? 4 : 2;
    const bool increasing = s_.increasing != (step / s_.bits % 2 == 1);
    const std::int64_t stride = increasing ? 1 << within : n_ / radix >> within;
    std::int64_t index = (stack * s_.blocks * s_.bits + step) * 2 * n_;
    for (std::int64_t group = 0; group < n_; group += radix * stride) {
      for (std::int64_t first = group; first < group + stride; ++first) {
        for (std::int64_t row = first; row < group + radix * stride; row += stride) {
          for (std::int64_t column = first; column < group + radix * stride; column += stride)
            visit(index++, row, column);
        }
      }
    }
  }

  void follow(std::int64_t row, std::int64_t stack) {
    const Values& t = twiddle_values_;
    const std::int64_t x_start = (row * x_shape_[1] + (s_.shared_input ? 0 : stack)) * x_shape_[2];
    const std::int64_t y_start = (row * s_.stacks + stack) * y_shape_[2];
    std::vector<std::int64_t> steps;
    for (std::int64_t step = 0; step < s_.blocks * s_.bits; ++step) {
      if (!s_.base4 || step % s_.bits % 2 == 0) steps.push_back(step);
    }
    std::vector<Values> states{Values(n_)};
    std::copy_n(x_values_.begin() + x_start, std::min(x_shape_[2], n_), states[0].begin());
    for (const std::int64_t step : steps) {
      Values next(n_);
      for_each_entry(stack, step, [&](std::int64_t i, std::int64_t to, std::int64_t from) {
        next[to] += t[i] * states.back()[from];
      });
      states.push_back(std::move(next));
    }

    Values g(n_);
    for (std::int64_t k = 0; k < y_shape_[2]; ++k) {
      const std::int64_t bias = bias_indices_[stack * y_shape_[2] + k];
      expected_.y[y_start + k] = states.back()[k] + (s_.bias_shape ? bias_values_[bias] : 0);
      expected_.grad_bias[bias] += g[k] = grad_y_values_[y_start + k];
    }
    for (; !steps.empty(); steps.pop_back()) {
      states.pop_back();
      Values earlier(n_);
      for_each_entry(stack, steps.back(), [&](std::int64_t i, std::int64_t to, std::int64_t from) {
        expected_.grad_twiddle[i] += g[to] * std::conj(states.back()[from]);
        earlier[from] += std::conj(t[i]) * g[to];
      });
      g = std::move(earlier);
    }
    for (std::int64_t k = 0; k < std::min(x_shape_[2], n_); ++k)
      expected_.grad_x[x_start + k] += g[k];
  }

  const Stream& stream_;
  const ButterflyScenario& s_;
  std::mt19937_64 random_{11};
  std::int64_t n_;
  Dims x_shape_;
  Dims y_shape_;
  TestTensor x_;
  TestTensor grad_y_;
  TestTensor twiddle_;
  TestTensor bias_;
  std::vector<std::int64_t> bias_indices_;
  Values x_values_;
  Values grad_y_values_;
  Values bias_values_;
  Values twiddle_values_;
  Expected expected_;
};

}  // namespace

void check_butterfly(const Stream& stream, const ButterflyScenario& scenario) {
  INFO(concat("rows ", scenario.rows, " blocks ", scenario.blocks, " placement ",
              static_cast<int>(scenario.placement)));
  ButterflyRun run(stream, scenario);
  run.check_forward();
  run.check_backward();
}

}  // namespace structjit::testing
