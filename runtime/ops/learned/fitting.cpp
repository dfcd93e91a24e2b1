#include "runtime/ops/learned/fitting.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>

#include <structjit/buffer.hpp>
#include <structjit/butterfly.hpp>

#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/ops/learned/saved_butterfly.hpp"

namespace structjit::ops::learned {
namespace {

/// Fitting keeps a copy of the matrix, which then takes 1 GiB.
constexpr std::int64_t kLargestMatrix = 8192;

// The hierarchical SVD of Le, Zheng, Riccietti and Gribonval, taking off one step at a time.
//
// A butterfly is its last step times two butterflies of half the size. So two rows that the step
// pairs are, within either half of the columns, multiples of one row of that half's butterfly.

/// The leading left singular vector of two rows. Their Gram matrix is 2 x 2, so it has a formula.
std::array<Exact, 2> leading_direction(std::span<const Exact> upper, std::span<const Exact> lower) {
  double excess = 0;
  Exact overlap = 0;
  for (std::size_t k = 0; k < upper.size(); ++k) {
    excess += (std::norm(upper[k]) - std::norm(lower[k])) / 2;
    overlap += upper[k] * std::conj(lower[k]);
  }
  // Of the eigenvector's two forms, this is the one in which nothing cancels.
  // std::hypot would need glibc 2.35.
  const double larger = std::abs(excess) + std::abs(Exact(excess, std::abs(overlap)));
  const double length = std::abs(Exact(larger, std::abs(overlap)));
  if (length == 0) return {1, 0};
  if (excess >= 0) return {larger / length, std::conj(overlap) / length};
  return {overlap / length, larger / length};
}

// Training. Both passes of the butterfly run on the stream's device, and the optimiser on the host.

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

constexpr std::int64_t kColumnsAtOnce = 16;
/// It is odd, so its multiples reach every position, and soon scatter over them.
constexpr std::int64_t kPositionStep = 0x9e3779b1;

/// Squared moduli.
struct Extent {
  double largest = 0;
  double sum = 0;

  void add(Exact value) {
    const double square = std::norm(value);
    largest = std::max(largest, square);
    sum += square;
  }
};

double relative(double error, double entries) {
  return error == 0 ? 0 : std::sqrt(error / entries);
}

}  // namespace

FourierGoal::FourierGoal(std::int64_t size, bool inverse)
    : fourier_(checked_size("n", size), inverse), inverse_(inverse) {}

double FourierGoal::gain() const { return fourier_.scale() * std::sqrt(size()); }

std::int64_t FourierGoal::columns_to_check() const {
  constexpr std::int64_t kMostEntries = std::int64_t{1} << 24;
  return std::min(size(), kMostEntries / size());
}

void FourierGoal::read_column(std::int64_t column, std::span<Exact> entries) const {
  for (std::int64_t row = 0; row < size(); ++row)
    entries[row] = fourier_.scale() * fourier_.root(row * column);
}

Goal::Response FourierGoal::response(std::span<const Exact> phases) const {
  std::vector<Exact> exact(phases.begin(), phases.end());
  fourier_.transform(exact);
  std::vector<c64> spectrum(exact.size());
  std::ranges::transform(exact, spectrum.begin(), [&](Exact bin) { return c64(bin / gain()); });
  // Multiplying a signal by a wave rotates its spectrum.
  return [spectrum, inverse = inverse_](std::int64_t probe, std::span<c64> result) {
    const std::int64_t shift = inverse ? std::ssize(spectrum) - probe : probe;
    std::ranges::rotate_copy(spectrum, spectrum.begin() + shift, result.begin());
  };
}

MatrixGoal::MatrixGoal(const TensorView<const void>& matrix) : matrix_(matrix) {
  if (matrix.device().kind != DeviceKind::cpu)
    fail(ErrorCode::invalid_argument, "matrix is on ", matrix.device(), ", but must be on the CPU");
  Argument argument("matrix", &matrix);
  check_view(argument, matrix.device());
  if (matrix.rank() != 2 || matrix.shape()[0] != matrix.shape()[1])
    fail(ErrorCode::invalid_argument, "matrix has shape ", matrix.shape(), ", but needs [n, n]");
  checked_size("the size of matrix", size(), kLargestMatrix);

  constexpr double kLargestFloat = std::numeric_limits<float>::max();
  double energy = 0;
  for (std::int64_t row = 0; row < size(); ++row) {
    for (std::int64_t column = 0; column < size(); ++column) {
      const double square = std::norm(entry(row, column));
      if (std::isnan(square) || square > kLargestFloat * kLargestFloat) {
        fail(ErrorCode::invalid_argument, "matrix has ", entry(row, column), " at ",
             Dims{row, column}, ", but its entries must be finite in float32");
      }
      energy += square;
    }
  }
  gain_ = std::sqrt(energy / static_cast<double>(size()));
}

Exact MatrixGoal::entry(std::int64_t row, std::int64_t column) const {
  const Dims& strides = matrix_.strides();
  return read_element(matrix_.dtype(), matrix_.data(), row * strides[0] + column * strides[1]);
}

Exact MatrixGoal::normalized(std::int64_t row, std::int64_t column) const {
  return gain_ > 0 ? entry(row, column) / gain_ : 0;
}

void MatrixGoal::read_column(std::int64_t column, std::span<Exact> entries) const {
  for (std::int64_t row = 0; row < size(); ++row) entries[row] = entry(row, column);
}

Goal::Response MatrixGoal::response(std::span<const Exact> phases) const {
  const std::int64_t n = size();
  const HostFourier fourier(n, /*inverse=*/false);
  std::vector<c64> products(n * n);
  std::vector<Exact> line(n);
  for (std::int64_t row = 0; row < n; ++row) {
    for (std::int64_t t = 0; t < n; ++t) line[t] = normalized(row, t) * phases[t];
    fourier.transform(line);
    for (std::int64_t probe = 0; probe < n; ++probe) products[probe * n + row] = c64(line[probe]);
  }
  return [n, all = std::move(products)](std::int64_t probe, std::span<c64> result) {
    std::copy_n(all.begin() + probe * n, n, result.begin());
  };
}

std::vector<std::int64_t> input_order(std::int64_t size, bool bit_reversal) {
  if (bit_reversal) return bit_reversed_order(size);
  std::vector<std::int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<c64> factorize(const MatrixGoal& goal, bool bit_reversal) {
  const std::int64_t size = goal.size();
  const std::vector<std::int64_t> order = input_order(size, bit_reversal);
  std::vector<Exact> rest(size * size);
  for (std::int64_t row = 0; row < size; ++row) {
    for (std::int64_t k = 0; k < size; ++k) rest[row * size + k] = goal.normalized(row, order[k]);
  }

  // What is left lies in blocks along the diagonal, which halve at each step.
  const std::int64_t steps = LearnedButterfly{size}.shape()[2];
  std::vector<c64> twiddle(steps * 2 * size);
  for (std::int64_t step = steps - 1; step >= 0; --step) {
    const std::int64_t stride = std::int64_t{1} << step;
    for (std::int64_t pair = 0; pair < size / 2; ++pair) {
      const std::int64_t block = pair / stride * 2 * stride;
      const std::int64_t row = block + pair % stride;
      c64* matrix = &twiddle[(step * size / 2 + pair) * 4];
      for (const int half : {0, 1}) {
        const auto upper = std::span(rest).subspan(row * size + block + half * stride, stride);
        const auto lower = std::span(upper.data() + stride * size, stride);
        const auto [above, below] =
            step > 0 ? leading_direction(upper, lower) : std::array{upper[0], lower[0]};
        matrix[half] = c64(above);
        matrix[2 + half] = c64(below);
        const std::span<Exact> kept = half == 0 ? upper : lower;
        for (std::int64_t k = 0; k < stride; ++k)
          kept[k] = std::conj(above) * upper[k] + std::conj(below) * lower[k];
      }
    }
  }
  return twiddle;
}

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

Residual measure_residual(const Stream& stream, const Goal& goal,
                          const LearnedButterfly& butterfly) {
  const std::int64_t size = goal.size();
  const std::int64_t batch = std::min(size, kColumnsAtOnce);
  const std::vector<std::int64_t> order = input_order(size, butterfly.bit_reversal);
  const auto position = [&](std::int64_t number) { return number * kPositionStep % size; };
  const Buffer<c64> twiddle(stream, butterfly.shape(), butterfly.twiddle);
  Buffer<c64> rows(stream.device(), {batch, 1, size});

  Extent errors;
  Extent entries;
  std::vector<Exact> expected(size);
  for (std::int64_t first = 0; first < goal.columns_to_check(); first += batch) {
    std::vector<c64> values(rows.size());
    for (std::int64_t row = 0; row < batch; ++row) values[row * size + position(first + row)] = 1;
    rows.upload(stream, values);
    butterfly_multiply(stream, twiddle.view(), rows.view(), rows.view());
    values = rows.download(stream);
    for (std::int64_t row = 0; row < batch; ++row) {
      goal.read_column(order[position(first + row)], expected);
      for (std::int64_t k = 0; k < size; ++k) {
        errors.add(Exact(values[row * size + k]) - expected[k]);
        entries.add(expected[k]);
      }
    }
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (!std::isfinite(errors.sum)) return {kInfinity, kInfinity};
  return {relative(errors.largest, entries.largest), relative(errors.sum, entries.sum)};
}

}  // namespace structjit::ops::learned
