#include <algorithm>
#include <cmath>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/causal_conv/schema.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::causal_conv {

/// One sequence or, for a step call, one token in each of many.
std::shared_ptr<const void> set_up_trial(const ConvProblem& problem, Trial& trial) {
  const DType dtype = problem.dtype();
  const std::int64_t taps = problem.taps;
  const std::int64_t channels = round_up(std::clamp<std::int64_t>(problem.channels, 1, 1 << 16),
                                         problem.unaligned ? 1 : kPack);
  const bool is_step = problem.pass == Pass::step;
  const std::int64_t tokens = std::clamp<std::int64_t>(
      problem.tokens, 1, max_trial_elements(trial.device()) / channels / (is_step ? taps : 1));
  const std::int64_t rows = is_step ? tokens : 1;
  const std::int64_t length = tokens / rows;
  const std::int64_t elements = tokens * channels;

  const auto data = [&](const void* address) {
    return channelwise::dense_data(address, dtype, length, channels, problem.time_last);
  };
  const auto state = [&](const void* address) {
    return channelwise::dense_operand(address, dtype, {taps, channels});
  };
  const Trial::Input x = trial.input(dtype, elements, draw_data);
  const Trial::Input grad_y =
      problem.pass == Pass::backward ? trial.input(dtype, elements, draw_data) : x;
  const Trial::Input weight = trial.input(dtype, channels * taps, draw_data);
  const Trial::Input initial = trial.input(dtype, rows * taps * channels, draw_data);
  Trial::Output& result =
      trial.output(problem.pass == Pass::backward ? "grad_x" : "y", dtype, elements);

  auto operands = std::make_shared<Operands>();
  Arguments& arguments = operands->arguments;
  arguments.sequences.count = arguments.sequences.rows = rows;
  arguments.sequences.length = length;
  arguments.channels = channels;
  arguments.history = taps - 1;
  arguments.x = data(x.data);
  arguments.grad_y = data(grad_y.data);
  arguments.weight = channelwise::dense_operand(weight.data, dtype, {taps});
  arguments.initial = state(initial.data);
  arguments.result = data(result.data);
  if (is_step) arguments.result_state = state(trial.unchecked_output(dtype, elements * taps));

  const auto input = [&](std::int64_t row, std::int64_t step, std::int64_t channel) {
    return step >= 0 ? x[arguments.x.offset(row, step, channel)].real()
                     : initial[arguments.initial.offset(row, taps - 1 + step, channel)].real();
  };
  // The output or, in the backward pass, the gradient before the activation.
  const auto activated = [&](std::int64_t row, std::int64_t step, std::int64_t channel) {
    double sum = 0;
    for (std::int64_t i = 0; i < taps; ++i)
      sum += weight[channel * taps + i].real() * input(row, step - taps + 1 + i, channel);
    const double gate = problem.silu ? 1 / (1 + std::exp(-sum)) : 1;
    if (problem.pass != Pass::backward) return sum * gate;
    return grad_y[arguments.x.offset(row, step, channel)].real() * gate * (1 + sum * (1 - gate));
  };
  for (const std::int64_t at : spread(256, elements)) {
    const std::int64_t row = at / channels / length;
    const std::int64_t step = at / channels % length;
    const std::int64_t channel = at % channels;
    double expected = problem.pass == Pass::backward ? 0 : activated(row, step, channel);
    for (std::int64_t i = 0; problem.pass == Pass::backward && i < taps && step + i < length; ++i)
      expected += weight[channel * taps + taps - 1 - i].real() * activated(row, step + i, channel);
    result.expected.emplace_back(arguments.result.offset(row, step, channel), expected);
  }
  if (problem.pass != Pass::backward) return operands;

  Trial::Output& grad_weight = trial.output("grad_weight", dtype, channels * taps);
  operands->grad_weight = channelwise::dense_operand(grad_weight.data, dtype, {taps});
  for (const std::int64_t at : spread(8, channels * taps)) {
    double sum = 0;
    for (std::int64_t step = 0; step < length; ++step)
      sum += activated(0, step, at / taps) * input(0, step - taps + 1 + at % taps, at / taps);
    grad_weight.expected.emplace_back(at, sum);
  }
  return operands;
}

}  // namespace structjit::ops::causal_conv
