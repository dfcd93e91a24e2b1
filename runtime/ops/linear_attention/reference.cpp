#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/linear_attention/schema.hpp"

namespace structjit::ops::linear_attention {
namespace {

using channelwise::dense_operand;
using kernels::linear_attention::kMostWidth;
using kernels::linear_attention::kWidthStep;
using Row = std::vector<double>;

constexpr int kSampledSteps = 40;

double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Columns of the state never meet, so the reference follows one in every 16.
bool is_followed(std::int64_t column) {
  return column % kWidthStep == column / kWidthStep * 5 % kWidthStep;
}

void set_extents(Arguments& arguments, std::int64_t heads, std::int64_t length) {
  const std::int64_t rows = ceil_div(heads, 16);
  arguments.sequences.count = arguments.sequences.rows = rows;
  arguments.sequences.length = length;
  arguments.key_heads = arguments.heads = static_cast<int>(heads / rows);
}

void set_widths(Arguments& arguments, std::int64_t key_dim, std::int64_t value_dim) {
  arguments.key_width = static_cast<int>(key_dim);
  arguments.value_width =
      static_cast<int>(round_up(std::clamp<std::int64_t>(value_dim, 1, kMostWidth), kWidthStep));
  arguments.scale = 1;
}

/// Seeded inputs, whose keys are shorter than 1 so that the delta rule is stable.
class Inputs {
 public:
  Inputs(Trial& trial, DType dtype, Decay decay, Arguments& arguments)
      : arguments_(arguments),
        dtype_(dtype),
        by_channel_(decay == Decay::channel),
        q_(trial.input(dtype, count(arguments.key_width), draw_data)),
        k_(trial.input(dtype, count(arguments.key_width),
                       [&](std::mt19937_64& random) {
                         return draw_data(random) / std::sqrt(arguments.key_width);
                       })),
        v_(trial.input(dtype, count(arguments.value_width), draw_data)),
        // It is slow enough for a state to outlast many chunks.
        log_decay_(
            trial.input(DType::f32, count(decay_width()),
                        [](std::mt19937_64& random) { return (draw_data(random) - 1.0) / 256.0; })),
        beta_(trial.input(DType::f32, count(1), [](std::mt19937_64& random) {
          return (draw_data(random) + 1.0) / 2.0;
        })) {
    arguments.q = rows(q_.data, arguments.key_width);
    arguments.k = rows(k_.data, arguments.key_width);
    arguments.v = rows(v_.data, arguments.value_width);
    arguments.log_decay = gates(log_decay_.data, decay_width());
    arguments.beta = gates(beta_.data, 1);
  }

  [[nodiscard]] std::int64_t decay_width() const { return by_channel_ ? arguments_.key_width : 1; }
  [[nodiscard]] std::int64_t count(std::int64_t width) const {
    return arguments_.sequences.rows * arguments_.sequences.length * arguments_.heads * width;
  }
  [[nodiscard]] Operand rows(const void* data, std::int64_t width) const {
    return dense_operand(data, dtype_, {arguments_.sequences.length, arguments_.heads, width});
  }
  [[nodiscard]] Operand gates(const void* data, std::int64_t width) const {
    Operand operand = rows(data, width);
    operand.wide = true;
    if (width == 1) operand.strides[3] = 0;
    return operand;
  }

  /// One step of one head.
  struct Token {
    std::int64_t place;  ///< Among all of them.
    Row q;
    Row k;
    Row decay;
    double beta;
  };

  /// `head` counts through all the rows.
  [[nodiscard]] Token token(std::int64_t head, std::int64_t step) const {
    const std::int64_t heads = arguments_.heads;
    const std::int64_t place =
        (head / heads * arguments_.sequences.length + step) * heads + head % heads;
    Token token{place, {}, {}, {}, beta_[place].real()};
    for (int i = 0; i < arguments_.key_width; ++i) {
      const std::int64_t at = place * arguments_.key_width + i;
      token.q.push_back(q_[at].real());
      token.k.push_back(k_[at].real());
      token.decay.push_back(std::exp(log_decay_[by_channel_ ? at : place].real()));
    }
    return token;
  }

  /// Takes one column of a state through a step. Returns v, less what the delta rule predicts.
  double advance(const Token& token, int column, bool delta, Row& state) const {
    for (std::size_t i = 0; i < state.size(); ++i) state[i] *= token.decay[i];
    const double error = v_[token.place * arguments_.value_width + column].real() -
                         (delta ? dot(token.k, state) : 0);
    for (std::size_t i = 0; i < state.size(); ++i) state[i] += token.k[i] * token.beta * error;
    return error;
  }

 private:
  const Arguments& arguments_;
  DType dtype_;
  bool by_channel_;
  Trial::Input q_;
  Trial::Input k_;
  Trial::Input v_;
  Trial::Input log_decay_;
  Trial::Input beta_;
};

/// A split call gives up heads to fit, and any other call length, so each stays what it is.
void choose_extents(const ChunkProblem& problem, Device device, Arguments& arguments) {
  constexpr std::int64_t kShort = 256;
  constexpr std::int64_t kLongest = 1 << 15;
  const std::int64_t budget = max_trial_elements(device) /
                              std::max(arguments.key_width, arguments.value_width) /
                              (device.kind == DeviceKind::cpu ? 16 : 1);
  std::int64_t length = std::clamp<std::int64_t>(problem.length, 1, std::min(kLongest, budget));
  std::int64_t heads = std::max<std::int64_t>(problem.heads, 1);
  if (!problem.split) length = std::min(length, std::max(budget / heads, kShort));
  heads = std::min(heads, budget / length);
  set_extents(arguments, heads, length);
  while (problem.split && !cuda::splits_time(arguments) && (heads > 1 || length < kLongest)) {
    if (heads > 1) heads /= 2;
    length = std::min(2 * length, kLongest);
    set_extents(arguments, heads, length);
  }
}

class ChunkTrial {
 public:
  ChunkTrial(const ChunkProblem& problem, Trial& trial, Arguments& arguments)
      : problem_(problem),
        trial_(trial),
        arguments_(arguments),
        inputs_(trial, problem.dtype(), problem.decay, arguments),
        steps_(spread(kSampledSteps, arguments.sequences.length)) {}

  void expect_outputs() {
    const int width = arguments_.value_width;
    Trial::Output& y = data_output("y", width, arguments_.y);
    for_each_head([&](const std::vector<Inputs::Token>& tokens) {
      for (int column = 0; column < width; ++column) {
        Row state(static_cast<std::size_t>(arguments_.key_width));
        for (std::int64_t t = 0; t < std::ssize(tokens) && is_followed(column); ++t) {
          inputs_.advance(tokens[t], column, problem_.delta, state);
          if (steps_.contains(t))
            y.expected.emplace_back(tokens[t].place * width + column, dot(tokens[t].q, state));
        }
      }
    });
  }

  /// grad_y is 0 in the columns that are not followed, so those that are give whole gradients.
  void expect_gradients() {
    const int width = arguments_.value_width;
    const int keys = arguments_.key_width;
    const Trial::Input grad_y = trial_.input(
        problem_.dtype(), inputs_.count(width),
        [width, at = std::int64_t{0}](std::mt19937_64& random) mutable {
          return is_followed(at++ % width) ? draw_data(random) : 0;
        },
        std::int64_t{251} * width);
    arguments_.grad_y = inputs_.rows(grad_y.data, width);
    Trial::Output& grad_q = data_output("grad_q", keys, arguments_.grad_q);
    Trial::Output& grad_k = data_output("grad_k", keys, arguments_.grad_k);
    Trial::Output& grad_v = data_output("grad_v", width, arguments_.grad_v);
    Trial::Output& grad_decay =
        gate_output("grad_log_decay", inputs_.decay_width(), arguments_.grad_log_decay);
    Trial::Output& grad_beta = gate_output("grad_beta", 1, arguments_.grad_beta);

    for_each_head([&](const std::vector<Inputs::Token>& tokens) {
      std::map<std::int64_t, Gradients> sums;
      for (const std::int64_t t : steps_)
        sums[t] = {Row(tokens[t].q.size()), Row(tokens[t].q.size()), Row(tokens[t].q.size()), 0};
      for (int column = 0; column < width; ++column) {
        if (is_followed(column)) add_column(tokens, column, grad_y, sums, grad_v);
      }
      for (const auto& [t, own] : sums) {
        const std::int64_t place = tokens[t].place;
        for (int i = 0; i < keys; ++i) {
          grad_q.expected.emplace_back(place * keys + i, own.q[i]);
          grad_k.expected.emplace_back(place * keys + i, own.k[i]);
          if (problem_.decay == Decay::channel)
            grad_decay.expected.emplace_back(place * keys + i, own.log_decay[i]);
        }
        if (problem_.decay == Decay::head)
          grad_decay.expected.emplace_back(place,
                                           std::reduce(own.log_decay.begin(), own.log_decay.end()));
        grad_beta.expected.emplace_back(place, own.beta);
      }
    });
  }

 private:
  struct Gradients {
    Row q;
    Row k;
    Row log_decay;
    double beta;
  };

  Trial::Output& data_output(const char* name, std::int64_t width, Operand& operand) {
    Trial::Output& output = trial_.output(name, problem_.dtype(), inputs_.count(width));
    operand = inputs_.rows(output.data, width);
    return output;
  }

  /// It has the data's type, since that sets how accurate it is.
  Trial::Output& gate_output(const char* name, std::int64_t width, Operand& operand) {
    Trial::Output& output = data_output(name, width, operand);
    if (width == 1) operand.strides[3] = 0;
    return output;
  }

  template <class Visit>
  void for_each_head(const Visit& visit) const {
    for (const std::int64_t head : spread(2, arguments_.sequences.rows * arguments_.heads)) {
      std::vector<Inputs::Token> tokens;
      tokens.reserve(static_cast<std::size_t>(arguments_.sequences.length));
      for (std::int64_t t = 0; t < arguments_.sequences.length; ++t)
        tokens.push_back(inputs_.token(head, t));
      visit(tokens);
    }
  }

  void add_column(const std::vector<Inputs::Token>& tokens, int column, const Trial::Input& grad_y,
                  std::map<std::int64_t, Gradients>& sums, Trial::Output& grad_v) const {
    const auto keys = static_cast<std::size_t>(arguments_.key_width);
    std::map<std::int64_t, Row> before;
    Row state(keys);
    for (std::int64_t t = 0; t < std::ssize(tokens); ++t) {
      if (steps_.contains(t)) before[t] = state;
      inputs_.advance(tokens[t], column, problem_.delta, state);
    }
    Row grad_state(keys);
    for (std::int64_t t = std::ssize(tokens) - 1; t >= 0; --t) {
      const Inputs::Token& token = tokens[t];
      const std::int64_t at = token.place * arguments_.value_width + column;
      const double grad_out = grad_y[at].real();
      for (std::size_t i = 0; i < keys; ++i) grad_state[i] += token.q[i] * grad_out;
      const double grad_update = dot(token.k, grad_state);
      const double grad_predicted = problem_.delta ? -token.beta * grad_update : 0;
      if (steps_.contains(t)) {
        Gradients& own = sums[t];
        state = before[t];
        const double error = inputs_.advance(token, column, problem_.delta, state);
        for (std::size_t i = 0; i < keys; ++i) {
          const double decayed = token.decay[i] * before[t][i];
          own.q[i] += state[i] * grad_out;
          own.k[i] += grad_state[i] * token.beta * error + decayed * grad_predicted;
          own.log_decay[i] += (grad_state[i] + token.k[i] * grad_predicted) * decayed;
        }
        own.beta += grad_update * error;
        grad_v.expected.emplace_back(at, token.beta * grad_update);
      }
      for (std::size_t i = 0; i < keys; ++i)
        grad_state[i] = (grad_state[i] + token.k[i] * grad_predicted) * token.decay[i];
    }
  }

  const ChunkProblem& problem_;
  Trial& trial_;
  Arguments& arguments_;
  Inputs inputs_;
  std::set<std::int64_t> steps_;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const ChunkProblem& problem, Trial& trial) {
  auto operands = std::make_shared<Operands>();
  Arguments& arguments = operands->arguments;
  set_widths(arguments, problem.key_dim, problem.value_dim);
  choose_extents(problem, trial.device(), arguments);
  ChunkTrial own(problem, trial, arguments);
  if (problem.backward) {
    own.expect_gradients();
  } else {
    own.expect_outputs();
  }
  return operands;
}

/// A trial is run many times, so its new states go to a pool of their own.
std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial) {
  auto arguments = std::make_shared<StepArguments>();
  set_widths(*arguments, problem.key_dim, problem.value_dim);
  const int keys = arguments->key_width;
  const int width = arguments->value_width;
  const std::int64_t budget = max_trial_elements(trial.device()) / keys / width;
  set_extents(*arguments, std::clamp<std::int64_t>(problem.heads, 1, budget), 1);
  arguments->delta = true;
  const Inputs inputs(trial, problem.dtype(), Decay::head, *arguments);

  const std::int64_t size = std::int64_t{keys} * width;
  const Trial::Input initial = trial.input(problem.state_dtype(), inputs.count(size), draw_data);
  Trial::Output& final_state = trial.output("state", problem.state_dtype(), inputs.count(size));
  Trial::Output& y = trial.output("y", problem.dtype(), inputs.count(width));
  Operand pool =
      dense_operand(initial.data, problem.state_dtype(), {arguments->heads, keys, width});
  if (problem.keys_last) {
    pool.strides[2] = 1;
    pool.strides[3] = keys;
  }
  arguments->initial = arguments->final_state = pool;
  arguments->final_state.data = final_state.data;
  arguments->y = inputs.rows(y.data, width);

  for (const std::int64_t head : spread(4, inputs.count(1))) {
    const Inputs::Token token = inputs.token(head, 0);
    for (int column = 0; column < width; ++column) {
      const auto at = [&](int i) {
        return head * size + i * pool.strides[2] + column * pool.strides[3];
      };
      Row state(token.k.size());
      for (int i = 0; i < keys; ++i) state[i] = initial[at(i)].real();
      inputs.advance(token, column, true, state);
      for (int i = 0; i < keys; ++i) final_state.expected.emplace_back(at(i), state[i]);
      y.expected.emplace_back(head * width + column, dot(token.q, state));
    }
  }
  return arguments;
}

}  // namespace structjit::ops::linear_attention
