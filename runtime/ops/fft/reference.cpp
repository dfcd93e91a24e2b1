#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/fft/cuda/factored_passes.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/several_axes.hpp"
#include "runtime/ops/fft/signals.hpp"

// The references are the definitions, for a few elements.
namespace structjit::ops::fft {
namespace {

using kernels::ConvolutionPass;
using kernels::SignalCount;
using kernels::TransformKind;
using std::int64_t;

/// exp(-2 pi i numerator / period).
Exact root(int64_t numerator, int64_t period) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(numerator % period) /
                             static_cast<double>(period));
}

/// Positions below `end`, as many as is quick when each sums `terms` terms.
std::set<int64_t> sampled(int64_t terms, int64_t end) {
  return spread(std::clamp<int64_t>((1 << 19) / terms, 4, 24), end);
}

int64_t at_most(int64_t count, int64_t elements_each, const Trial& trial) {
  return std::max<int64_t>(std::min(count, max_trial_elements(trial.device()) / elements_each), 1);
}

/// What input t adds to output k. A real output is the real part of the sum.
Exact term_of(TransformKind kind, int64_t n, int64_t k, int64_t t, Exact x) {
  using enum TransformKind;
  switch (kind) {
    case fft:
    case rfft: return x * root(k * t, n);
    case ifft: return x * root(-k * t, n);
    case irfft:
      return t == 0 || 2 * t == n ? x.real() * root(-k * t, n) : 2.0 * x * root(-k * t, n);
    case dct2: return 2.0 * x * root(k * (2 * t + 1), 4 * n);
    case dct3: return (t == 0 ? 1.0 : 2.0) * x * root(t * (2 * k + 1), 4 * n);
    case dct4: return 2.0 * x * root((2 * k + 1) * (2 * t + 1), 8 * n);
    case dst2: return -2.0 * x * root((k + 1) * (2 * t + 1), 4 * n).imag();
    case dst3: return (t == n - 1 ? -1.0 : -2.0) * x * root((t + 1) * (2 * k + 1), 4 * n).imag();
    default: return -2.0 * x * root((2 * k + 1) * (2 * t + 1), 8 * n).imag();
  }
}

/// Output k of a Pass, for each signal of a dense tensor, whose shape then has 1 along that axis.
std::vector<Exact> output_at(const Pass& pass, int64_t k, const std::vector<Exact>& x,
                             Dims& shape) {
  const TransformKind kind = pass.transform.kind;
  const int64_t inner = contiguous_strides(shape)[pass.axis];
  const int64_t inputs = std::exchange(shape[pass.axis], 1);
  std::vector<Exact> sums(static_cast<std::size_t>(element_count(shape)));
  for (int64_t t = 0; t < inputs; ++t) {
    const Exact of_real = term_of(kind, pass.n, k, t, 1);
    const Exact of_imaginary = term_of(kind, pass.n, k, t, {0, 1});
    for (int64_t signal = 0; Exact & sum : sums) {
      const int64_t at = (signal / inner * inputs + t) * inner + signal % inner;
      const Exact value = x[static_cast<std::size_t>(at)];
      sum += of_real * value.real() + of_imaginary * value.imag();
      ++signal;
    }
  }
  if (kind >= TransformKind::irfft) {
    for (Exact& sum : sums) sum = sum.real();
  }
  return sums;
}

void expect_item(const SeveralAxesCall& call, int64_t item, const Trial::Input& x,
                 Trial::Output& y) {
  constexpr std::size_t kSamples = 8;
  const Dims& strides = call.output.strides();
  std::mt19937_64 random(static_cast<std::uint64_t>(item));
  const auto narrow = [&](const Pass& pass, const std::vector<Exact>& values, Dims& shape,
                          int64_t& at) {
    const int64_t k = std::uniform_int_distribution<int64_t>(0, pass.outputs() - 1)(random);
    at += k * strides[pass.axis];
    return output_at(pass, k, values, shape);
  };
  std::vector<Exact> slice(static_cast<std::size_t>(call.input.strides()[0]));
  for (int64_t at = item * std::ssize(slice); Exact & value : slice) value = x[at++];
  Dims slice_shape = call.input.shape();
  slice_shape[0] = 1;
  int64_t start = item * strides[0];
  // Only the first pass reads the whole item, so the samples share one output of it.
  slice = narrow(call.passes.front(), slice, slice_shape, start);
  for (std::size_t sample = 0; sample < kSamples; ++sample) {
    std::vector<Exact> values = slice;
    Dims shape = slice_shape;
    int64_t at = start;
    for (std::size_t i = 1; i < call.count; ++i)
      values = narrow(call.passes.at(i), values, shape, at);
    const std::size_t channel = sample % values.size();
    y.expected.emplace_back(at + static_cast<int64_t>(channel), values[channel]);
  }
}

int64_t trial_length(const TransformProblem& problem) {
  if (!problem.padded) return problem.points;
  if (problem.n != 0) return problem.n;
  const int64_t longest = std::min(problem.points / 2, kLongestSignal);
  // Each radix divides the length.
  int64_t step = 1;
  for (int radix = 2; radix <= kernels::kLargestRadixInRegisters; ++radix)
    step *= (problem.radices & kernels::radix_bit(radix)) != 0 ? radix : 1;
  for (int64_t n = longest / step * step; problem.radices != 0 && 2 * n > longest; n -= step) {
    if (radix_set_of(problem, static_cast<int>(n)) == problem.radices) return n;
  }
  // A round length, such as 400, like most of those in use.
  return std::clamp<int64_t>(problem.points * 25 / 64, 1, kLongestSignal);
}

/// [items, planes, rows, columns, channels], with smaller items if they are huge.
Dims trial_shape(const SeveralAxesProblem& problem, const Trial& trial) {
  const auto some = [](int64_t count) { return std::max<int64_t>(count, 1); };
  Dims shape{1, some(problem.planes), some(problem.rows), some(problem.columns),
             some(problem.channels)};
  if (problem.height * problem.width > 1) shape = {1, 1, problem.height, problem.width, 1};

  const auto elements = [&] {
    return std::reduce(shape.begin(), shape.end(), 1.0, std::multiplies());
  };
  while (elements() > static_cast<double>(kLongestSignal) / 2)
    shape[static_cast<int>(std::ranges::max_element(shape) - shape.begin())] /= 2;
  shape[0] = at_most(problem.items, element_count(shape), trial);
  return shape;
}

/// A filter's spectrum must come from real taps, so this one is that of a single tap.
Trial::Output& expect_products(const ConvolutionProblem& problem,
                               kernels::ConvolutionArguments& call, Trial& trial) {
  const int64_t length = problem.points;
  const int64_t elements = call.count.total() * length;
  const int64_t lag = length / 3;
  int64_t frequency = 0;
  const auto delay = [&](std::mt19937_64& /*random*/) {
    return root(lag * (4 * frequency++ - 1), 4 * length);
  };
  const Trial::Input spectrum =
      trial.input(complex_of(problem.dtype), call.count.inner * length, delay, length);
  const Trial::Input x = trial.input(problem.dtype, elements, draw_data);
  const Trial::Input skip = trial.input(accumulator_of(problem.dtype), call.count.inner, draw_data);
  Trial::Output& y = trial.output("y", problem.dtype, elements);
  for (const int64_t signal : spread(3, call.count.total())) {
    for (const int64_t t : spread(32, length)) {
      const int64_t at = signal * length + t;
      const double sum =
          (skip[signal % call.count.inner] * x[at] + (t < lag ? 0 : x[at - lag])).real();
      const double below = std::erfc(-sum / std::numbers::sqrt2) / 2;
      const double slope = below + sum * std::exp(-sum * sum / 2) / std::sqrt(2 * std::numbers::pi);
      y.expected.emplace_back(at, problem.pass == ConvolutionPass::plain  ? sum
                                  : problem.pass == ConvolutionPass::gelu ? sum * below
                                                                          : x[at].real() * slope);
    }
  }
  call.input = call.other = dense_signals(x.data, call.count, length);
  call.output = dense_signals(y.data, call.count, length);
  call.spectrum = dense_signals(spectrum.data, call.count, length);
  call.skip = {const_cast<void*>(skip.data), 1, true};
  return y;
}

DType taps_type(const ConvolutionProblem& problem) {
  return problem.wide_taps ? accumulator_of(problem.dtype) : problem.dtype;
}

void expect_spectra(const ConvolutionProblem& problem, kernels::ConvolutionArguments& call,
                    Trial& trial) {
  const int64_t length = problem.points;
  const Trial::Input taps = trial.input(taps_type(problem), call.count.inner * length, draw_data);
  Trial::Output& spectrum =
      trial.output("spectrum", complex_of(problem.dtype), call.count.inner * length);
  for (const int64_t channel : spread(2, call.count.inner)) {
    for (const int64_t k : sampled(length, length)) {
      Exact sum = 0;
      for (int64_t lag = 0; lag < length; ++lag)
        sum += taps[channel * length + lag] * root(lag * (4 * k - 1), 4 * length);
      spectrum.expected.emplace_back(channel * length + k, sum);
    }
  }
  call.taps.forward = dense_signals(taps.data, call.count, length);
  call.spectrum = dense_signals(spectrum.data, call.count, length);
}

void expect_correlations(const ConvolutionProblem& problem, kernels::ConvolutionArguments& call,
                         Trial& trial) {
  const int64_t length = problem.points;
  const Trial::Input x = trial.input(problem.dtype, call.count.total() * length, draw_data);
  const Trial::Input gradient = trial.input(problem.dtype, call.count.total() * length, draw_data);
  Trial::Output& taps = trial.output("grad_k", taps_type(problem), call.count.inner * length);
  for (const int64_t channel : spread(2, call.count.inner)) {
    for (const int64_t lag : sampled(call.count.outer * length, length)) {
      Exact sum = 0;
      for (int64_t signal = channel; signal < call.count.total(); signal += call.count.inner) {
        for (int64_t t = lag; t < length; ++t)
          sum += gradient[signal * length + t] * x[signal * length + t - lag];
      }
      taps.expected.emplace_back(channel * length + lag, sum);
    }
  }
  call.input = dense_signals(x.data, call.count, length);
  call.other = dense_signals(gradient.data, call.count, length);
  call.taps.forward = dense_signals(taps.data, call.count, length);
}

}  // namespace

std::shared_ptr<const void> set_up_trial(const TransformProblem& problem, Trial& trial) {
  using enum TransformKind;
  const TransformKind kind = problem.kind;
  const int64_t n = trial_length(problem);
  const SignalCount count{1, at_most(problem.signals, n, trial)};
  const int64_t inputs = kind == irfft ? n / 2 + 1 : n;
  const int64_t outputs = kind == rfft ? n / 2 + 1 : n;
  const DType complex = kind <= irfft ? complex_of(problem.dtype) : problem.dtype;
  const Trial::Input x =
      trial.input(kind == rfft ? problem.dtype : complex, count.inner * inputs, draw_data);
  Trial::Output& y =
      trial.output("y", kind == irfft ? problem.dtype : complex, count.inner * outputs);
  const auto lay_out = [&](const void* data, int64_t length) {
    if (!problem.interleaved) return dense_signals(data, count, length);
    return kernels::Signals{const_cast<void*>(data), 0, 1, count.inner, static_cast<int>(length)};
  };
  const kernels::TransformArguments call{
      count, static_cast<int>(n), lay_out(x.data, inputs), lay_out(y.data, outputs), 1, 1};
  for (const int64_t signal : spread(2, count.inner)) {
    for (const int64_t k : sampled(n, outputs)) {
      Exact sum = 0;
      for (int64_t t = 0; t < inputs; ++t)
        sum += term_of(kind, n, k, t, x[signal * call.input.inner_stride + t * call.input.stride]);
      y.expected.emplace_back(signal * call.output.inner_stride + k * call.output.stride,
                              is_complex(y.dtype) ? sum : sum.real());
    }
  }
  return std::make_shared<kernels::TransformArguments>(call);
}

std::shared_ptr<const void> set_up_trial(const SeveralAxesProblem& problem, Trial& trial) {
  using enum TransformKind;
  constexpr int kColumns = 3;
  constexpr int64_t kMostItems = 1 << 28;
  const TransformKind kind = problem.kind;
  const Dims shape = trial_shape(problem, trial);
  Dims half = shape;
  half[kColumns] = shape[kColumns] / 2 + 1;
  const Dims& from = kind == irfft ? half : shape;
  const Dims& to = kind == rfft ? half : shape;
  const DType complex = kind <= irfft ? complex_of(problem.dtype) : problem.dtype;
  const DType input_type = kind == rfft ? problem.dtype : complex;
  const Trial::Input x = trial.input(input_type, element_count(from), draw_data);
  Trial::Output& y = trial.output("y", kind == irfft ? problem.dtype : complex, element_count(to));
  SeveralAxesCall call{.input = {trial.device(), input_type, const_cast<void*>(x.data), from,
                                 contiguous_strides(from)},
                       .output = {trial.device(), y.dtype, y.data, to, contiguous_strides(to)},
                       .batch_items = std::clamp<int64_t>(problem.items, 1, kMostItems)};

  const TransformKind others = kind == rfft ? fft : kind == irfft ? ifft : kind;
  const FftNorm unscaled = others == ifft ? FftNorm::forward : FftNorm::backward;
  for (int axis = kColumns; axis >= (shape[1] > 1 ? 1 : 2); --axis)
    call.passes.at(call.count++) = {
        {axis == kColumns ? kind : others, unscaled}, axis, shape[axis]};
  const std::span passes(call.passes.data(), call.count);
  if (kind == irfft) std::ranges::rotate(passes, passes.begin() + 1);
  for (const int64_t item : spread(3, shape[0])) expect_item(call, item, x, y);
  return std::make_shared<SeveralAxesCall>(call);
}

std::shared_ptr<const void> set_up_trial(const ConvolutionProblem& problem, Trial& trial) {
  auto call = std::make_shared<ConvolutionCall>();
  const int64_t channels = at_most(problem.channels, problem.points, trial);
  const bool is_spectrum = problem.pass == ConvolutionPass::spectrum;
  call->count = {is_spectrum ? 1 : at_most(problem.batch, channels * problem.points, trial),
                 channels};
  call->input.length = call->output.length = static_cast<int>(problem.points);
  call->taps.period = 2 * call->input.length;
  if (is_spectrum) {
    expect_spectra(problem, *call, trial);
  } else if (problem.pass == ConvolutionPass::correlation) {
    expect_correlations(problem, *call, trial);
  } else {
    Trial::Output& y = expect_products(problem, *call, trial);
    return common::finish_trial(
        trial, kConvolution.erase(problem), *call, y,
        common::Epilogue(problem.epilogue, trial, call->count.total(), problem.points));
  }
  return call;
}

std::shared_ptr<const void> set_up_trial(const WelchProblem& problem, Trial& trial) {
  const int64_t n = problem.points;
  const int64_t hop = std::max<int64_t>(n / 2, 1);
  const int64_t bins = n / 2 + 1;
  const int64_t segments = at_most(problem.segments, 4 * n, trial);
  const int64_t length = (segments - 1) * hop + n;
  const SignalCount count{1, at_most(problem.signals, length, trial)};
  const Trial::Input x = trial.input(problem.dtype, count.inner * length, draw_data);
  const Trial::Input window = trial.input(problem.dtype, n, draw_data);
  Trial::Output& power = trial.output("power", problem.dtype, count.inner * bins);
  for (const int64_t k : sampled(segments * n, bins)) {
    std::vector<Exact> weights;
    Exact of_mean = 0;
    for (int64_t t = 0; t < n; ++t)
      of_mean += weights.emplace_back(window[t] * root(k * t, n)) / static_cast<double>(n);
    for (const int64_t signal : spread(2, count.inner)) {
      double total = 0;
      for (int64_t segment = 0; segment < segments; ++segment) {
        Exact sum = 0;
        int64_t at = signal * length + segment * hop;
        for (const Exact weight : weights) sum += (weight - of_mean) * x[at++].real();
        total += std::norm(sum);
      }
      power.expected.emplace_back(signal * bins + k, k == 0 || 2 * k == n ? total : 2 * total);
    }
  }
  return std::make_shared<kernels::WelchArguments>(kernels::WelchArguments{
      count, dense_signals(x.data, count, length), dense_signals(window.data, count, n),
      dense_signals(power.data, count, bins), segments, hop, 1, true, true});
}

std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial) {
  auto step = std::make_shared<kernels::StepArguments>();
  const int64_t length = kernels::StepArguments::kThreads;
  const Trial::Input given = trial.input(problem.dtype, length, draw_data);
  Trial::Output& window = trial.output("window", problem.dtype, length);
  double squares = 0;
  for (const Exact weight : given.period) squares += std::norm(weight);
  for (int64_t t = 0; t < length; ++t)
    window.expected.emplace_back(t, given[t] / std::sqrt(squares));
  step->step = kernels::Step::window;
  step->segment_length = length;
  step->given_window = dense_signals(given.data, {1, 1}, length);
  step->window = window.data;
  step->window_gain = 1;
  step->is_density = true;
  return step;
}

}  // namespace structjit::ops::fft
