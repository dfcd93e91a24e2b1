#include <algorithm>
#include <set>

#include "core/arithmetic.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/scan/call.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::ops::scan {
namespace {

/// The reference follows a few sequences for this many steps in all, and a few dozen steps of each
/// are compared.
constexpr std::int64_t kReferenceSteps = std::int64_t{1} << 21;
constexpr std::int64_t kSampledSequences = 8;
constexpr std::int64_t kSampledSteps = 32;

/// Dense tensors of shape [rows, length, channels].
struct Extents {
  std::int64_t rows;
  std::int64_t length;
  std::int64_t channels;

  [[nodiscard]] std::int64_t sequences() const { return rows * channels; }
  [[nodiscard]] std::int64_t offset(std::int64_t sequence, std::int64_t time) const {
    return (sequence / channels * length + time) * channels + sequence % channels;
  }
};

Extents extents_for(const RecurrenceProblem& problem, std::int64_t limit) {
  const std::int64_t multiple = problem.unaligned ? 1 : problem.pack();
  const std::int64_t channels =
      problem.time_last()
          ? 1
          : round_up(std::clamp<std::int64_t>(problem.channels, 2, limit / 2), multiple);
  Extents extents{std::max<std::int64_t>(problem.sequences / channels, 1),
                  std::max<std::int64_t>(problem.length, 2), channels};
  if (problem.varlen) extents = {ceil_div(extents.rows, 2), 2 * extents.length, channels};
  // Shrink whichever is larger, since the smaller one is what sets the regime.
  while (extents.sequences() > limit / extents.length) {
    const bool by_rows = extents.rows > 1 && extents.sequences() > extents.length;
    std::int64_t& extent = by_rows ? extents.rows : extents.length;
    extent = ceil_div(extent, 2);
  }
  return extents;
}

/// Slow enough to decay that a state lost between tiles shows far from the join.
Exact draw_logarithm(std::mt19937_64& random) {
  return {std::uniform_real_distribution<double>(-0.02, -0.005)(random), draw_data(random).real()};
}

class RecurrenceTrial {
 public:
  RecurrenceTrial(const RecurrenceProblem& problem, Trial& trial)
      : problem_(problem),
        device_(trial.device()),
        extents_(extents_for(problem, max_trial_elements(device_))),
        constant_(problem.coefficients == Coefficients::constant) {
    const std::int64_t count = extents_.sequences() * extents_.length;
    const std::int64_t c_count = constant_ ? extents_.sequences() : count;
    input_ = trial.input(problem.dtype, count, draw_data);
    c_ = trial.input(problem.c_dtype(), c_count, [&](std::mt19937_64& random) {
      const Exact drawn = draw_logarithm(random);
      const Exact logarithm = is_complex(problem.dtype) ? drawn : drawn.real();
      return problem.log_coefficients ? logarithm : std::exp(logarithm);
    });
    output_ = &trial.output(problem.backward ? "grad_x" : "y", problem.dtype, count);
    if (problem.has_grad_c()) {
      y_ = trial.input(problem.dtype, count, draw_data);
      grad_c_ = &trial.output("grad_c", problem.c_dtype(), c_count);
    }
    if (problem.varlen) {
      const auto length = static_cast<std::int32_t>(extents_.length);
      cut_ = std::max(length / 2 - length / 16, 1);
      offsets_ = trial.indices(std::array{0, cut_, length});
    }
    const std::int64_t sampled = std::min(kReferenceSteps / extents_.length, kSampledSequences);
    for (const std::int64_t sequence : spread(sampled, extents_.sequences())) follow(sequence);
  }

  [[nodiscard]] kernels::ScanArguments operands() const {
    const Dims shape{extents_.rows, extents_.length, extents_.channels};
    const Dims c_shape{extents_.rows, constant_ ? 1 : extents_.length, extents_.channels};
    const auto view = [&](const void* data, DType dtype, const Dims& own_shape) {
      return TensorView<const void>(device_, dtype, data, own_shape, contiguous_strides(own_shape));
    };
    const auto input = view(input_.data, problem_.dtype, shape);
    const auto c = view(c_.data, problem_.c_dtype(), c_shape);
    const auto output = view(output_->data, problem_.dtype, shape);
    const auto y = view(y_.data, problem_.dtype, shape);
    const auto grad_c = view(grad_c_ != nullptr ? grad_c_->data : nullptr, c.dtype(), c_shape);
    Tensors tensors{{"input", &input}, {"c", &c}, {"output", &output}, {}, {}};
    if (grad_c_ != nullptr) {
      tensors.y = {"y", &y};
      tensors.grad_c = {"grad_c", &grad_c};
    }
    const auto offsets = view(offsets_, DType::i32, {3});
    if (problem_.varlen) tensors.offsets = {"offsets", &offsets};
    return describe(tensors, {problem_.backward, problem_.reverse, problem_.log_coefficients, 1})
        .arguments;
  }

 private:
  [[nodiscard]] Exact coefficient(std::int64_t sequence, std::int64_t at) const {
    const Exact stored = c_[constant_ ? sequence : at];
    return problem_.log_coefficients ? std::exp(stored) : stored;
  }

  /// The float64 reference, as a plain loop.
  void follow(std::int64_t sequence) {
    const std::int64_t length = extents_.length;
    const std::int64_t stride = problem_.descending() ? -extents_.channels : extents_.channels;
    const std::set<std::int64_t> sampled = spread(kSampledSteps, length);
    auto next_sample = sampled.begin();
    std::int64_t at = extents_.offset(sequence, problem_.descending() ? length - 1 : 0);
    const std::int64_t restart = problem_.descending() ? length - cut_ : cut_;
    Exact value = 0;
    Exact previous_c = 0;
    Exact gradient_sum = 0;
    for (std::int64_t step = 0; step < length; ++step, at += stride) {
      const Exact c = coefficient(sequence, at);
      if (step == restart) value = 0;
      value = (problem_.backward ? std::conj(previous_c) : c) * value + input_[at];
      previous_c = c;
      Exact gradient = 0;
      if (grad_c_ != nullptr && step + 1 < length && step + 1 != restart) {
        gradient = std::conj(y_[at + stride] * (problem_.log_coefficients ? c : 1.0)) * value;
        gradient_sum += gradient;
      }
      if (step != *next_sample) continue;
      ++next_sample;
      output_->expected.emplace_back(at, value);
      if (grad_c_ != nullptr && !constant_) grad_c_->expected.emplace_back(at, gradient);
    }
    if (grad_c_ != nullptr && constant_) grad_c_->expected.emplace_back(sequence, gradient_sum);
  }

  const RecurrenceProblem& problem_;
  Device device_;
  Extents extents_;
  bool constant_;
  Trial::Input input_{};
  Trial::Input c_{};
  Trial::Input y_{};
  /// With offsets, each row has two sequences, and the second begins here.
  std::int32_t cut_ = 0;
  const std::int32_t* offsets_ = nullptr;
  Trial::Output* output_ = nullptr;
  Trial::Output* grad_c_ = nullptr;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const RecurrenceProblem& problem, Trial& trial) {
  return std::make_shared<kernels::ScanArguments>(RecurrenceTrial(problem, trial).operands());
}

}  // namespace structjit::ops::scan
