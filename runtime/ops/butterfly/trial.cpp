#include "runtime/engine/trial.hpp"

#include <algorithm>

#include "runtime/ops/butterfly/operation.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::butterfly {
namespace {

using Row = std::vector<Exact>;

constexpr std::int64_t kSampledPositions = 64;

/// The rows repeat, so the reference gets a gradient's sum from a few of them.
class ButterflyTrial {
 public:
  ButterflyTrial(const ButterflyProblem& problem, Trial& trial)
      : problem_(problem),
        size_(problem.size),
        steps_((static_cast<int>(problem.blocks) + 1) * problem.size_bits()),
        stacks_(std::clamp<std::int64_t>(problem.stacks, 1, std::max<std::int64_t>((1 << 16) / size_, 1))) {
    const std::int64_t row = stacks_ * size_;
    const std::int64_t most_rows = max_trial_elements(trial.device()) / row;
    const std::int64_t stacks_left_out = std::clamp<std::int64_t>(problem.stacks / stacks_, 1, most_rows);
    rows_ = std::min(std::clamp<std::int64_t>(problem.rows, 1, most_rows) * stacks_left_out, most_rows);
    period_ = std::min<std::int64_t>(rows_, size_ > (1 << 14) ? 1 : 7);

    // Each stage about keeps the norm.
    const double scale = is_complex(problem.dtype) ? 0.87 : 1.22;
    const auto draw_twiddle = [=](std::mt19937_64& random) { return scale * draw_data(random); };
    twiddles_ = trial.input(problem.twiddle_dtype(), stacks_ * steps_ * 2 * size_, draw_twiddle);
    x_ = trial.input(problem.dtype, rows_ * row, draw_data, period_ * row);
    if (problem.backward) grad_y_ = trial.input(problem.dtype, rows_ * row, draw_data, period_ * row);
    result_ = &trial.output(problem.backward ? "grad_x" : "y", problem.dtype, rows_ * row);
    if (problem.has_grad_twiddle()) {
      grad_twiddle_ = &trial.output("grad_twiddle", problem.twiddle_dtype(), stacks_ * steps_ * 2 * size_);
      // Only some matrices' gradients are checked: those of the last stack's pair of each step.
      sums_.resize(static_cast<std::size_t>(4 * steps_));
    }
    for (std::int64_t first = 0; first < period_; ++first) follow(first);
    for (std::int64_t i = 0; i < std::ssize(sums_); ++i) {
      grad_twiddle_->expected.emplace_back(matrix_at(i / 4, checked_pair(i / 4)) + i % 4, sums_[i]);
    }
  }

  [[nodiscard]] ButterflyCall operands() const {
    const auto rows = [&](const void* data) { return dense_rows(const_cast<void*>(data), stacks_, size_); };
    ButterflyCall call{};
    kernels::ButterflyArguments& arguments = call.arguments;
    arguments.rows = rows_;
    arguments.stacks = stacks_;
    arguments.blocks = static_cast<int>(problem_.blocks) + 1;
    arguments.twiddles = {const_cast<void*>(twiddles_.data), steps_ * 2 * size_, 2 * size_ * problem_.size_bits(), 2 * size_};
    arguments.input = rows(x_.data);
    (problem_.backward ? call.grad_x : arguments.output) = rows(result_->data);
    if (problem_.backward) arguments.grad_output = rows(grad_y_.data);
    if (grad_twiddle_ != nullptr) call.grad_twiddle = grad_twiddle_->data;
    return call;
  }

 private:
  [[nodiscard]] std::int64_t matrix_at(std::int64_t step, std::int64_t pair) const {
    return ((stacks_ - 1) * steps_ + step) * 2 * size_ + 4 * pair;
  }
  [[nodiscard]] std::int64_t checked_pair(std::int64_t step) const { return step * 7919 % (size_ / 2); }

  [[nodiscard]] std::int64_t stride_of(std::int64_t step) const {
    const int bits = problem_.size_bits();
    const bool decreasing = problem_.decreasing != (step / bits % 2 == 1);
    return std::int64_t{1} << (decreasing ? bits - 1 - step % bits : step % bits);
  }
  static std::int64_t lower_of(std::int64_t pair, std::int64_t stride) { return 2 * pair - (pair & (stride - 1)); }

  void take_step(Row& values, std::int64_t step, bool adjoint) const {
    const std::int64_t stride = stride_of(step);
    for (std::int64_t pair = 0; pair < size_ / 2; ++pair) {
      const auto entry = [&](int row, int column) {
        const std::int64_t matrix = matrix_at(step, pair);
        return adjoint ? std::conj(twiddles_[matrix + 2 * column + row]) : twiddles_[matrix + 2 * row + column];
      };
      Exact& lower = values[lower_of(pair, stride)];
      Exact& upper = values[lower_of(pair, stride) + stride];
      upper = entry(1, 0) * std::exchange(lower, entry(0, 0) * lower + entry(0, 1) * upper) + entry(1, 1) * upper;
    }
  }

  [[nodiscard]] std::array<Exact, 2> checked_values(const Row& values, std::int64_t step) const {
    const std::int64_t lower = lower_of(checked_pair(step), stride_of(step));
    return {values[lower], values[lower + stride_of(step)]};
  }

  /// The float64 reference for the last stack of the rows that equal `first`.
  void follow(std::int64_t first) {
    const auto start_of = [&](std::int64_t row) { return ((row + 1) * stacks_ - 1) * size_; };
    const auto read = [&](const Trial::Input& input) {
      Row values(static_cast<std::size_t>(size_));
      for (std::int64_t i = 0; i < size_; ++i) values[i] = input[start_of(first) + i];
      return values;
    };
    const std::int64_t repeats = (rows_ - 1 - first) / period_ + 1;

    Row values = read(x_);
    std::vector<std::array<Exact, 2>> entering;
    for (std::int64_t step = 0; step < steps_; ++step) {
      entering.push_back(checked_values(values, step));
      take_step(values, step, false);
    }
    if (problem_.backward) values = read(grad_y_);
    for (std::int64_t step = steps_ - 1; step >= 0 && problem_.backward; --step) {
      const std::array<Exact, 2> gradient = checked_values(values, step);
      for (int i = 0; i < 4 && !sums_.empty(); ++i) {
        sums_[4 * step + i] += static_cast<double>(repeats) * gradient[i / 2] * std::conj(entering[step][i % 2]);
      }
      take_step(values, step, true);
    }
    for (const std::int64_t repeat : spread(2, repeats)) {
      for (const std::int64_t i : spread(kSampledPositions, size_)) {
        result_->expected.emplace_back(start_of(first + repeat * period_) + i, values[i]);
      }
    }
  }

  const ButterflyProblem& problem_;
  std::int64_t size_;
  std::int64_t steps_;
  std::int64_t stacks_;
  std::int64_t rows_ = 0;
  std::int64_t period_ = 0;
  Trial::Input twiddles_{};
  Trial::Input x_{};
  Trial::Input grad_y_{};
  Trial::Output* result_ = nullptr;
  Trial::Output* grad_twiddle_ = nullptr;
  Row sums_;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const ButterflyProblem& problem, Trial& trial) {
  return std::make_shared<ButterflyCall>(ButterflyTrial(problem, trial).operands());
}

}  // namespace structjit::butterfly
