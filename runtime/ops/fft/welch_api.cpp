#include <algorithm>
#include <array>
#include <cmath>

#include <structjit/welch.hpp>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"
#include "runtime/ops/fft/welch_call.hpp"

namespace structjit::ops::fft {
namespace {

using namespace parameters;

constexpr std::array<std::string_view, 7> kWindows{
    "hann", "hamming", "blackman", "blackmanharris", "nuttall", "flattop", "boxcar"};
constexpr std::array<std::string_view, 3> kDetrends{"constant", "linear", "none"};
constexpr std::array<std::string_view, 2> kScalings{"density", "spectrum"};
constexpr std::array<std::string_view, 2> kAverages{"mean", "median"};

constexpr std::array kParameters{input("x").required_gradient(),
                                 input("window").of(Holds::real).optional(),
                                 input("twiddle").of(Holds::complex).optional(),
                                 output("power").of(Holds::real).gradient(),
                                 real("fs").by_default(1),
                                 choice("named_window", kWindows).optional(),
                                 integer("nperseg").optional(),
                                 integer("noverlap").optional(),
                                 integer("nfft").optional(),
                                 choice("detrend", kDetrends),
                                 flag("return_onesided").by_default(true),
                                 choice("scaling", kScalings),
                                 kAxis,
                                 choice("average", kAverages)};

using Arguments = Args<kParameters>;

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
void divide(const Arguments& args, kernels::StepArguments& whole) {
  const Argument& window = args["window"];
  constexpr std::int64_t kUsualSegment = 256;
  const std::int64_t length = whole.sample_count;
  if (length == 0)
    fail(ErrorCode::invalid_argument, "x has no samples along the axis, so it has no spectrum");
  const std::int64_t nperseg = args.find<std::int64_t>("nperseg").value_or(
      window && window.rank() == 1 ? (*window.shape)[0] : std::min(kUsualSegment, length));
  check_range("nperseg", nperseg, 1, std::min(length, kLongestSignal), "to fit the signal");
  check_shape(window, {nperseg}, "one weight for each sample of a segment");
  const std::int64_t noverlap = args.find<std::int64_t>("noverlap").value_or(nperseg / 2);
  if (noverlap >= nperseg)
    fail(ErrorCode::invalid_argument, "noverlap is ", noverlap,
         ", but must be less than nperseg, which is ", nperseg);
  whole.segment_length = nperseg;
  whole.hop = nperseg - std::max(noverlap, -length);
  whole.segments = whole.all_segments = (length - nperseg) / whole.hop + 1;
  whole.row_length = args.find<std::int64_t>("nfft").value_or(nperseg);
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

WelchCall describe(const Arguments& args) {
  const Argument& x = args["x"];
  const Argument& window = args["window"];
  const Argument& twiddle = args["twiddle"];
  const Argument& power = args.of_pass("power");
  if (window && args.find<Window>("named_window"))
    fail(ErrorCode::invalid_argument,
         "window and named_window are both given, but only one may be");
  const auto fs = args.get<double>("fs");
  if (!std::isfinite(fs) || fs <= 0)
    fail(ErrorCode::invalid_argument, "fs is ", fs, ", but must be positive and finite");

  WelchCall call{real_of(x.dtype),
                 check_axis(args.get<int>("axis"), x),
                 {},
                 args.get<WelchAverage>("average") == WelchAverage::median,
                 twiddle ? std::optional(twiddle.view()) : std::nullopt,
                 {}};
  kernels::StepArguments& whole = call.whole;
  whole.sample_count = (*x.shape)[call.axis];
  divide(args, whole);
  check_twiddle(twiddle, whole.row_length);
  whole.complex_samples = is_complex(x.dtype);
  whole.one_sided = args.get<bool>("return_onesided") && !whole.complex_samples;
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
  std::ranges::copy(kCosines[args.get<std::size_t>("named_window")], whole.cosines);
  const auto detrend = args.get<Detrend>("detrend");
  whole.trend_terms = detrend == Detrend::none ? 0 : detrend == Detrend::constant ? 1 : 2;
  whole.is_density = args.get<WelchScaling>("scaling") == WelchScaling::density;
  whole.reverses_bits = static_cast<bool>(twiddle);
  // A segment's power takes its scale from the window, so it overflows no sooner than the result.
  // The half leaves room for the two segments that one transform may hold.
  whole.window_gain = std::sqrt(0.5 / (whole.is_density ? fs : 1));
  whole.scale =
      2 / (call.median ? median_bias(whole.segments) : static_cast<double>(whole.segments));
  return call;
}

void run(const Call& given) {
  const Arguments args(given);
  const WelchCall call = describe(args);
  if (!given.writes()) return;
  if (!args.is_backward()) {
    execute(given.stream(), [&](Launcher& launcher) { estimate_power(launcher, call); });
    return;
  }
  const SignalPair gradient = signals_of(args["grad_x"], args["grad_x"], call.axis);
  execute(given.stream(), [&](Launcher& launcher) {
    propagate_power(launcher, call, gradient.count, gradient.first);
  });
}

}  // namespace

constexpr Schema kWelchSchema{
    "welch", {DType::f32, DType::f64, DType::c64, DType::c128}, kParameters, run};

}  // namespace structjit::ops::fft
