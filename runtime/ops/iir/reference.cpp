#include <algorithm>
#include <cmath>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/iir/schema.hpp"

namespace structjit::ops::iir {
namespace {

/// The difference equation of one section, whose b and a start at `first`.
void filter(std::vector<double>& signal, const Trial::Input& coefficients, std::int64_t first,
            std::int64_t taps, std::int64_t feedback_taps) {
  const std::vector<double> x = signal;
  for (std::int64_t t = 0; t < std::ssize(x); ++t) {
    double sum = 0;
    for (std::int64_t i = 0; i < taps && i <= t; ++i) {
      const auto earlier = static_cast<std::size_t>(t - i);
      sum += coefficients[first + i].real() * x[earlier];
      if (i > 0 && i < feedback_taps)
        sum -= coefficients[first + taps + i].real() * signal[earlier];
    }
    signal[static_cast<std::size_t>(t)] = sum;
  }
}

}  // namespace

/// Dense sequences that share a stable filter, with no state.
std::shared_ptr<const void> set_up_trial(const FilterProblem& problem, Trial& trial) {
  const DType dtype = problem.dtype();
  const std::int64_t most = max_trial_elements(trial.device());
  const std::int64_t length = std::clamp<std::int64_t>(problem.length, 1, 1 << 22);
  const std::int64_t sequences = std::clamp<std::int64_t>(problem.sequences, 1, most / length);
  const std::int64_t taps = problem.section_order() + 1;

  // The feedback's magnitudes add up to less than 1.
  const std::int64_t count = problem.sections() * 2 * taps;
  std::int64_t drawn = 0;
  const auto draw_coefficient = [&](std::mt19937_64& random) {
    const std::int64_t place = drawn++ % (2 * taps);
    if (place == 0 || place == taps) return Exact(1);
    return draw_data(random) / static_cast<double>(taps);
  };
  const Trial::Input coefficients = trial.input(dtype, count, draw_coefficient, count);
  const Trial::Input x = trial.input(dtype, sequences * length, draw_data);
  Trial::Output& result =
      trial.output(problem.pass == Pass::forward ? "y" : "grad_x", dtype, sequences * length);

  auto operands = std::make_shared<Operands>();
  Arguments& pass = operands->pass;
  std::ranges::fill(pass.extents, 1);
  pass.extents[0] = pass.sequences = sequences;
  pass.length = length;
  pass.input = {const_cast<void*>(x.data), {length}, 1, 0};
  pass.output = {result.data, {length}, 1, 0};
  pass.b = {const_cast<void*>(coefficients.data), {}, 1, 2 * taps};
  pass.a = advanced(pass.b, taps, dtype);
  pass.b_count = static_cast<int>(taps);
  pass.a_count = problem.form == Form::fir ? 1 : pass.b_count;

  // The adjoint of a filter is the same filter in reversed time.
  const auto at = [&](std::int64_t row, std::int64_t step) {
    return row * length + (problem.pass == Pass::forward ? step : length - 1 - step);
  };
  for (const std::int64_t row : spread(3, sequences)) {
    std::vector<double> signal(static_cast<std::size_t>(length));
    std::ranges::generate(signal, [&, step = 0]() mutable { return x[at(row, step++)].real(); });
    for (std::int64_t first = 0; first < count; first += 2 * taps)
      filter(signal, coefficients, first, taps, problem.pass == Pass::correlate ? 1 : pass.a_count);
    for (const std::int64_t step : spread(128, length))
      result.expected.emplace_back(at(row, step), signal[static_cast<std::size_t>(step)]);
  }
  if (problem.pass != Pass::correlate) return operands;

  // With x as its own adjoint, the numerator's gradient is its autocorrelation.
  Trial::Output& grad_b = trial.output("grad_b", dtype, taps);
  operands->x = operands->y = pass.input;
  operands->grad_b = {grad_b.data, {}, 1, 0};
  for (const std::int64_t lag : spread(2, taps)) {
    long double sum = 0;
    for (std::int64_t i = 0; i < sequences * length; ++i) {
      if (i % length + lag < length) sum += x[i].real() * x[i + lag].real();
    }
    grad_b.expected.emplace_back(lag, static_cast<double>(sum));
  }
  return operands;
}

}  // namespace structjit::ops::iir
