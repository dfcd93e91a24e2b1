#include <algorithm>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::butterfly {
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
        stacks_(std::clamp<std::int64_t>(problem.stacks, 1,
                                         std::max<std::int64_t>((1 << 16) / size_, 1))) {
    const std::int64_t row = stacks_ * size_;
    const std::int64_t most_rows = max_trial_elements(trial.device()) / row;
    const std::int64_t stacks_left_out =
        std::clamp<std::int64_t>(problem.stacks / stacks_, 1, most_rows);
    rows_ =
        std::min(std::clamp<std::int64_t>(problem.rows, 1, most_rows) * stacks_left_out, most_rows);
    period_ = std::min<std::int64_t>(rows_, size_ > (1 << 14) ? 1 : 7);

    // Each stage about keeps the norm.
    const double scale = (is_complex(problem.dtype) ? 0.87 : 1.22) * (problem.base4 ? 0.71 : 1);
    const auto draw_twiddle = [=](std::mt19937_64& random) { return scale * draw_data(random); };
    twiddles_ = trial.input(problem.twiddle_dtype(), stacks_ * steps_ * 2 * size_, draw_twiddle);
    x_ = trial.input(problem.dtype, rows_ * row, draw_data, period_ * row);
    if (problem.backward)
      grad_y_ = trial.input(problem.dtype, rows_ * row, draw_data, period_ * row);
    result_ = &trial.output(problem.backward ? "grad_x" : "y", problem.dtype, rows_ * row);
    if (problem.has_grad_twiddle()) {
      grad_twiddle_ =
          &trial.output("grad_twiddle", problem.twiddle_dtype(), stacks_ * steps_ * 2 * size_);
    }
    list_steps();
    for (std::int64_t first = 0; first < period_; ++first) follow(first);
    for (const Step& step : taken_) {
      for (std::int64_t i = 0; i < step.radix * step.radix && grad_twiddle_ != nullptr; ++i) {
        grad_twiddle_->expected.emplace_back(step.matrix(step.checked) + i, step.gradient[i]);
      }
    }
  }

  [[nodiscard]] ButterflyCall operands() const {
    const auto rows = [&](const void* data) {
      return dense_rows(const_cast<void*>(data), stacks_, size_);
    };
    ButterflyCall call{};
    kernels::ButterflyArguments& arguments = call.arguments;
    arguments.rows = rows_;
    arguments.stacks = stacks_;
    arguments.blocks = static_cast<int>(problem_.blocks) + 1;
    arguments.twiddles = {const_cast<void*>(twiddles_.data), steps_ * 2 * size_,
                          2 * size_ * problem_.size_bits(), 2 * size_};
    arguments.input = rows(x_.data);
    (problem_.backward ? call.grad_x : arguments.output) = rows(result_->data);
    if (problem_.backward) arguments.grad_output = rows(grad_y_.data);
    if (grad_twiddle_ != nullptr) call.grad_twiddle = grad_twiddle_->data;
    return call;
  }

  [[nodiscard]] Trial::Output& result() const { return *result_; }

 private:
  /// One step of the last stack. The gradient of just one of its matrices is checked.
  struct Step {
    std::int64_t start;
    std::int64_t radix;
    std::int64_t stride;
    std::int64_t checked;
    std::array<Exact, 4> entering{};
    std::array<Exact, 16> gradient{};

    [[nodiscard]] std::int64_t matrix(std::int64_t group) const {
      return start + group * radix * radix;
    }
    [[nodiscard]] std::int64_t position(std::int64_t group, std::int64_t i) const {
      const std::int64_t within = group & (stride - 1);
      return (group - within) * radix + within + i * stride;
    }
    [[nodiscard]] std::array<Exact, 4> read(const Row& values, std::int64_t group) const {
      std::array<Exact, 4> held{};
      for (std::int64_t i = 0; i < radix; ++i) held[i] = values[position(group, i)];
      return held;
    }
  };

  void list_steps() {
    const int bits = problem_.size_bits();
    for (std::int64_t step = 0; step < steps_;) {
      const std::int64_t within = step % bits;
      const int stages = problem_.base4 && within + 1 < bits ? 2 : 1;
      const bool decreasing = problem_.decreasing != (step / bits % 2 == 1);
      taken_.push_back({((stacks_ - 1) * steps_ + step) * 2 * size_, std::int64_t{1} << stages,
                        std::int64_t{1} << (decreasing ? bits - stages - within : within),
                        step * 7919 % (size_ >> stages)});
      step += stages;
    }
  }

  void take(const Step& step, Row& values, bool adjoint) const {
    for (std::int64_t group = 0; group < size_ / step.radix; ++group) {
      const std::array<Exact, 4> held = step.read(values, group);
      for (std::int64_t row = 0; row < step.radix; ++row) {
        Exact sum = 0;
        for (std::int64_t column = 0; column < step.radix; ++column) {
          const Exact entry = twiddles_[step.matrix(group) + (adjoint ? column * step.radix + row
                                                                      : row * step.radix + column)];
          sum += (adjoint ? std::conj(entry) : entry) * held[column];
        }
        values[step.position(group, row)] = sum;
      }
    }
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
    for (Step& step : taken_) {
      step.entering = step.read(values, step.checked);
      take(step, values, false);
    }
    if (problem_.backward) values = read(grad_y_);
    for (auto step = taken_.rbegin(); step != taken_.rend() && problem_.backward; ++step) {
      const std::array<Exact, 4> leaving = step->read(values, step->checked);
      for (std::int64_t i = 0; i < step->radix * step->radix; ++i) {
        step->gradient[i] += static_cast<double>(repeats) * leaving[i / step->radix] *
                             std::conj(step->entering[i % step->radix]);
      }
      take(*step, values, true);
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
  std::vector<Step> taken_;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const ButterflyProblem& problem, Trial& trial) {
  const ButterflyTrial own(problem, trial);
  const ButterflyCall call = own.operands();
  return common::finish_trial(
      trial, kButterflyMultiply.erase(problem), call, own.result(),
      common::Epilogue(problem.epilogue, trial, call.arguments.rows * call.arguments.stacks,
                       problem.size));
}

}  // namespace structjit::ops::butterfly
