#include <algorithm>
#include <array>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"
#include "runtime/ops/fft/welch_call.hpp"

namespace structjit::ops::fft {
namespace {

/// In the order of Window.
constexpr std::array<std::array<double, kernels::StepArguments::kCosineTerms>, 7> kCosines{{
    {0.5, -0.5},
    {0.54, -0.46},
    {0.42, -0.5, 0.08},
    {0.35875, -0.48829, 0.14128, -0.01168},
    {0.3635819, -0.4891775, 0.1365995, -0.0106411},
    {0.21557895, -0.41663158, 0.277263158, -0.083578947, 0.006947368},
    {1},
}};

/// The median of this many exponential variables, as a share of their mean.
double median_bias(std::int64_t count) {
  double bias = 1;
  for (std::int64_t even = 2; even < count; even += 2)
    bias += 1 / static_cast<double>(even + 1) - 1 / static_cast<double>(even);
  return bias;
}

void check_range(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most,
                 std::string_view reason) {
  if (value < least || value > most)
    fail(ErrorCode::invalid_argument, name, " is ", value, ", but must be from ", least, " to ",
         most, ", ", reason);
}

/// Fills in the lengths and the counts of the segments.
void divide(const WelchOptions& options, const Argument& window, kernels::StepArguments& whole) {
  constexpr std::int64_t kUsualSegment = 256;
  const std::int64_t length = whole.sample_count;
  if (length == 0)
    fail(ErrorCode::invalid_argument, "x has no samples along the axis, so it has no spectrum");
  const std::int64_t nperseg = options.nperseg.value_or(
      window && window.rank() == 1 ? (*window.shape)[0] : std::min(kUsualSegment, length));
  check_range("nperseg", nperseg, 1, std::min(length, kLongestSignal), "to fit the signal");
  check_shape(window, {nperseg}, "one weight for each sample of a segment");
  const std::int64_t noverlap = options.noverlap.value_or(nperseg / 2);
  if (noverlap >= nperseg)
    fail(ErrorCode::invalid_argument, "noverlap is ", noverlap,
         ", but must be less than nperseg, which is ", nperseg);
  whole.segment_length = nperseg;
  whole.hop = nperseg - std::max(noverlap, -length);
  whole.segments = whole.all_segments = (length - nperseg) / whole.hop + 1;
  whole.row_length = options.nfft.value_or(nperseg);
  check_range("nfft", whole.row_length, nperseg, kLongestSignal, "to hold a segment");
}

void check_twiddle(const Argument& twiddle, std::int64_t nfft) {
  if (!twiddle) return;
  if (nfft != ceil_power_of_two(nfft))
    fail(ErrorCode::invalid_argument, "nfft is ", nfft, ", but a butterfly needs a power of two");
  const std::int64_t blocks =
      twiddle.rank() > 1 ? std::max<std::int64_t>((*twiddle.shape)[1], 1) : 1;
  check_shape(twiddle, {1, blocks, kernels::log2_of(nfft), nfft / 2, 2, 2},
              "[1, blocks, log2(nfft), nfft/2, 2, 2]");
}

}  // namespace

WelchCall describe_welch(const WelchOptions& options, const Argument& x, const Argument& window,
                         const Argument& twiddle, const Argument& power) {
  if (is_16_bit(x.dtype))
    fail(ErrorCode::invalid_type, "x is ", x.dtype, ", but must be f32, f64, c64 or c128");
  check_has_dtype(window, real_of(x.dtype), "to match x");
  check_has_dtype(power, real_of(x.dtype), "to match x");
  check_has_dtype(twiddle, complex_of(x.dtype), "to match x");
  if (!std::isfinite(options.fs) || options.fs <= 0)
    fail(ErrorCode::invalid_argument, "fs is ", options.fs, ", but must be positive and finite");
  check_range("window", static_cast<int>(options.window), 0, std::ssize(kCosines) - 1,
              "a value of Window");

  WelchCall call{real_of(x.dtype),
                 check_axis(options.axis, x),
                 {},
                 options.average == WelchAverage::median,
                 nullptr,
                 {}};
  kernels::StepArguments& whole = call.whole;
  whole.sample_count = (*x.shape)[call.axis];
  divide(options, window, whole);
  check_twiddle(twiddle, whole.row_length);
  whole.complex_samples = is_complex(x.dtype);
  whole.one_sided = options.return_onesided && !whole.complex_samples;
  whole.bins = whole.one_sided ? whole.row_length / 2 + 1 : whole.row_length;
  check_shape(power, with_extent(x, call.axis, whole.bins), "one value for each frequency");

  const SignalPair signals = signals_of(x, power, call.axis);
  call.count = signals.count;
  whole.inner = signals.count.inner;
  whole.signals = signals.count.total();
  whole.samples = signals.first;
  whole.power = signals.second;
  if (window)
    whole.given_window = {const_cast<void*>(window.data), 0, 0, (*window.strides)[0],
                          static_cast<int>(whole.segment_length)};
  std::ranges::copy(kCosines[static_cast<std::size_t>(options.window)], whole.cosines);
  whole.trend_terms = options.detrend == Detrend::none       ? 0
                      : options.detrend == Detrend::constant ? 1
                                                             : 2;
  whole.is_density = options.scaling == WelchScaling::density;
  whole.reverses_bits = static_cast<bool>(twiddle);
  // A segment's power takes its scale from the window, so it overflows no sooner than the result.
  // The half leaves room for the two segments that one transform may hold.
  whole.window_gain = std::sqrt(0.5 / (whole.is_density ? options.fs : 1));
  whole.scale =
      2 / (call.median ? median_bias(whole.segments) : static_cast<double>(whole.segments));
  return call;
}

}  // namespace structjit::ops::fft

namespace structjit::detail {

void welch(const Stream& stream, const WelchOptions& options, const TensorView<const void>& x,
           const TensorView<const void>* window, const TensorView<const void>* twiddle,
           const TensorView<void>& power) {
  Argument input("x", &x);
  Argument weights("window", window);
  Argument twiddles("twiddle", twiddle);
  Argument output("power", &power);
  for (Argument* tensor : {&input, &weights, &twiddles, &output})
    check_view(*tensor, stream.device());
  ops::fft::WelchCall call = ops::fft::describe_welch(options, input, weights, twiddles, output);
  check_disjoint(output, {&input, &weights, &twiddles});
  if (!output.has_elements()) return;

  call.twiddle = twiddle;
  execute(stream, [&](Launcher& launcher) { ops::fft::estimate_power(launcher, call); });
}

void welch_backward(const Stream& stream, const WelchOptions& options,
                    const TensorView<const void>& grad_power, const TensorView<const void>& x,
                    const TensorView<const void>* window, const TensorView<const void>* twiddle,
                    const TensorView<void>& grad_x) {
  Argument incoming("grad_power", &grad_power);
  Argument input("x", &x);
  Argument weights("window", window);
  Argument twiddles("twiddle", twiddle);
  Argument output("grad_x", &grad_x);
  for (Argument* tensor : {&incoming, &input, &weights, &twiddles, &output})
    check_view(*tensor, stream.device());
  ops::fft::WelchCall call = ops::fft::describe_welch(options, input, weights, twiddles, incoming);
  check_dtype(output, input);
  check_shape(output, x.shape(), "the shape of x");
  check_disjoint(output, {&incoming, &input, &weights, &twiddles});
  if (!output.has_elements()) return;

  call.twiddle = twiddle;
  const ops::fft::SignalPair gradient = ops::fft::signals_of(output, output, call.axis);
  execute(stream, [&](Launcher& launcher) {
    ops::fft::propagate_power(launcher, call, gradient.count, gradient.first);
  });
}

}  // namespace structjit::detail
