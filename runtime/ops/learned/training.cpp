// Both passes of the butterfly run on the stream's device, and the optimiser on the host.

#include <cmath>
#include <numbers>
#include <random>

#include <structjit/buffer.hpp>
#include <structjit/butterfly.hpp>

#include "core/text.hpp"
#include "runtime/ops/learned/fitting.hpp"

namespace structjit::ops::learned {
namespace {

constexpr int kLargestBatch = 4096;

void check(const TrainingOptions& options) {
  if (options.steps < 0)
    fail(ErrorCode::invalid_argument, "steps is ", options.steps, ", but must be at least 0");
  if (options.batch < 1 || options.batch > kLargestBatch) {
    fail(ErrorCode::invalid_argument, "batch is ", options.batch, ", but must be from 1 to ",
         kLargestBatch);
  }
  if (!std::isfinite(options.rate) || options.rate <= 0)
    fail(ErrorCode::invalid_argument, "rate is ", options.rate, ", but must be finite and above 0");
}

/// The standard's distributions differ between libraries, and a seed must not.
double uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

Exact random_phase(std::mt19937_64& random) {
  return std::polar(1.0, 2 * std::numbers::pi * uniform(random));
}

/// Each 2 x 2 matrix is uniform over the unitary group.
std::vector<c64> random_twiddle(std::size_t entries, std::mt19937_64& random) {
  std::vector<c64> twiddle;
  while (twiddle.size() < entries) {
    const double share = uniform(random);
    const Exact a = std::sqrt(share) * random_phase(random);
    const Exact b = std::sqrt(1 - share) * random_phase(random);
    const Exact turn = random_phase(random);
    for (const Exact entry : {a, b, -std::conj(b), std::conj(a)})
      twiddle.emplace_back(turn * entry);
  }
  return twiddle;
}

/// On the real and imaginary parts.
class Adam {
 public:
  explicit Adam(std::size_t entries) : mean_(2 * entries), square_(2 * entries) {}

  void update(std::span<c64> twiddle, std::span<const c64> gradient, double rate) {
    constexpr float kMeanDecay = 0.9F;
    constexpr float kSquareDecay = 0.999F;
    constexpr float kEpsilon = 1e-8F;
    ++updates_;
    const auto step = static_cast<float>(rate / (1 - std::pow(kMeanDecay, updates_)));
    const auto unbias = static_cast<float>(1 / (1 - std::pow(kSquareDecay, updates_)));
    auto* weights = reinterpret_cast<float*>(twiddle.data());
    const auto* slopes = reinterpret_cast<const float*>(gradient.data());
    for (std::size_t i = 0; i < mean_.size(); ++i) {
      mean_[i] = kMeanDecay * mean_[i] + (1 - kMeanDecay) * slopes[i];
      square_[i] = kSquareDecay * square_[i] + (1 - kSquareDecay) * slopes[i] * slopes[i];
      weights[i] -= step * mean_[i] / (std::sqrt(unbias * square_[i]) + kEpsilon);
    }
  }

 private:
  std::vector<float> mean_;
  std::vector<float> square_;
  int updates_ = 0;
};

/// A batch of the goal's probes, in the butterfly's input order, and what they should give.
class Examples {
 public:
  Examples(const Goal& goal, bool bit_reversal, int batch, std::mt19937_64& random)
      : inputs(batch * goal.size()),
        outputs(inputs.size()),
        waves_(goal.size(), /*inverse=*/false),
        order_(input_order(goal.size(), bit_reversal)),
        phases_(goal.size()) {
    for (Exact& phase : phases_) phase = random_phase(random);
    respond_ = goal.response(phases_);
  }

  void draw(std::mt19937_64& random) {
    const std::size_t size = order_.size();
    for (std::size_t row = 0; row < inputs.size(); row += size) {
      const auto probe = static_cast<std::int64_t>(random() % size);
      for (std::size_t k = 0; k < size; ++k)
        inputs[row + k] = c64(phases_[order_[k]] * waves_.root(probe * order_[k]));
      respond_(probe, std::span(outputs).subspan(row, size));
    }
  }

  std::vector<c64> inputs;
  std::vector<c64> outputs;

 private:
  HostFourier waves_;
  std::vector<std::int64_t> order_;
  std::vector<Exact> phases_;
  Goal::Response respond_;
};

}  // namespace

std::vector<c64> train(const Stream& stream, const Goal& goal, bool bit_reversal,
                       const TrainingOptions& options) {
  check(options);
  Buffer<c64> twiddle(stream.device(), LearnedButterfly{goal.size()}.shape());
  Buffer<c64> grad_twiddle(stream.device(), twiddle.shape());
  Buffer<c64> x(stream.device(), {options.batch, 1, goal.size()});
  Buffer<c64> y(stream.device(), x.shape());

  std::mt19937_64 random(options.seed);
  std::vector<c64> weights = random_twiddle(twiddle.size(), random);
  Examples examples(goal, bit_reversal, options.batch, random);
  Adam adam(weights.size());
  // That of the mean squared error.
  const float slope = 2 / static_cast<float>(x.size());

  for (int step = 0; step < options.steps; ++step) {
    examples.draw(random);
    x.upload(stream, examples.inputs);
    twiddle.upload(stream, weights);
    butterfly_multiply(stream, twiddle.view(), x.view(), y.view());

    std::vector<c64> grad_y = y.download(stream);
    for (std::size_t i = 0; i < grad_y.size(); ++i)
      grad_y[i] = slope * (grad_y[i] - examples.outputs[i]);
    y.upload(stream, grad_y);
    butterfly_multiply_backward(stream, y.view(), twiddle.view(), x.view(),
                                {.twiddle = grad_twiddle.view()});

    const double decay = (1 + std::cos(std::numbers::pi * step / options.steps)) / 2;
    adam.update(weights, grad_twiddle.download(stream), options.rate * decay);
  }
  return weights;
}

}  // namespace structjit::ops::learned
