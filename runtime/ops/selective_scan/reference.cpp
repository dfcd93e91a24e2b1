#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/selective_scan/schema.hpp"

namespace structjit::ops::selective_scan {

/// The backward pass's gradient of u is the same recurrence, run from the end with C for B.
std::shared_ptr<const void> set_up_trial(const ScanProblem& problem, Trial& trial) {
  using channelwise::dense_operand;
  constexpr std::int64_t kChannels = 64;
  const DType dtype = problem.dtype();
  const std::int64_t states = problem.states;
  const std::int64_t tokens = ceil_div(
      std::clamp<std::int64_t>(problem.elements, 1, max_trial_elements(trial.device()) / states),
      kChannels);
  const std::int64_t length = std::min<std::int64_t>(tokens, problem.split ? 4000 : 250);
  const std::int64_t rows = tokens / length;
  const std::int64_t elements = rows * length * kChannels;

  const auto data = [&](const void* address) {
    return channelwise::dense_data(address, dtype, length, kChannels, problem.time_last);
  };
  const Trial::Input u = trial.input(dtype, elements, draw_data);
  const Trial::Input delta = trial.input(dtype, elements, draw_data);
  const Trial::Input a = trial.input(DType::f32, kChannels * states, [](std::mt19937_64& random) {
    return draw_data(random) - 1.1;
  });
  const Trial::Input b = trial.input(dtype, rows * length * states, draw_data);
  const Trial::Input c = trial.input(dtype, rows * length * states, draw_data);
  const Trial::Input source = problem.backward ? trial.input(dtype, elements, draw_data) : u;
  Trial::Output& result = trial.output(problem.backward ? "grad_u" : "y", dtype, elements);

  auto operands = std::make_shared<Operands>();
  Arguments& arguments = operands->arguments;
  arguments.sequences.count = arguments.sequences.rows = rows;
  arguments.sequences.length = length;
  arguments.groups = 1;
  arguments.group_channels = kChannels;
  arguments.states = states;
  arguments.softplus = true;
  arguments.u = data(u.data);
  arguments.delta = data(delta.data);
  arguments.a = dense_operand(a.data, DType::f32, {states});
  arguments.b = dense_operand(b.data, dtype, {length, 1, states});
  arguments.c = dense_operand(c.data, dtype, {length, 1, states});
  arguments.grad_y = data(source.data);
  arguments.result = data(result.data);

  const Trial::Input& into = problem.backward ? c : b;
  const Trial::Input& out_of = problem.backward ? b : c;
  for (const std::int64_t sequence : spread(4, rows * kChannels)) {
    const std::int64_t row = sequence / kChannels;
    const std::int64_t channel = sequence % kChannels;
    std::vector<double> state(static_cast<std::size_t>(states));
    double previous_dt = 0;
    for (std::int64_t i = 0; i < length; ++i) {
      const std::int64_t step = problem.backward ? length - 1 - i : i;
      const std::int64_t at = arguments.u.offset(row, step, channel);
      const double dt = std::log1p(std::exp(delta[at].real()));
      const double term = source[at].real() * (problem.backward ? 1 : dt);
      // Taken from the end, a step decays with the dt of the one before.
      const double decay_dt = problem.backward ? std::exchange(previous_dt, dt) : dt;
      double sum = 0;
      for (std::int64_t n = 0; double& h : state) {
        const std::int64_t own = arguments.b.offset(row, step) + n;
        h = std::exp(decay_dt * a[channel * states + n++].real()) * h + term * into[own].real();
        sum += h * out_of[own].real();
      }
      result.expected.emplace_back(at, problem.backward ? dt * sum : sum);
    }
  }
  return operands;
}

}  // namespace structjit::ops::selective_scan
