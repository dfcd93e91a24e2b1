#include <algorithm>
#include <cstring>
#include <numbers>
#include <numeric>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"
#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

struct Case {
  int64_t length;
  WelchOptions options;  ///< With nperseg, noverlap and nfft.
  DType dtype = DType::f32;
  Placement placement = Placement::dense;
  bool butterfly = false;
  std::optional<Config> config{};  ///< For the forward call, in place of the policy's.

  [[nodiscard]] bool one_sided() const { return options.return_onesided && !is_complex(dtype); }
  [[nodiscard]] int64_t bins() const { return one_sided() ? *options.nfft / 2 + 1 : *options.nfft; }
};

void detrend(Values& segment, Detrend kind) {
  const int64_t n = std::ssize(segment);
  const int terms = kind == Detrend::none ? 0 : kind == Detrend::constant ? 1 : 2;
  for (int degree = 0; degree < terms; ++degree) {
    const auto basis = [&](int64_t t) { return degree == 0 ? 1 : ratio(2 * t - (n - 1), 2); };
    Exact along = 0;
    double norm = 0;
    for (int64_t t = 0; t < n; ++t) {
      along += segment[t] * basis(t);
      norm += basis(t) * basis(t);
    }
    for (int64_t t = 0; t < n; ++t) segment[t] -= along / norm * basis(t);
  }
}

/// What each segment's power counts for in the average.
std::vector<double> shares_of(const Values& spectra, WelchAverage average) {
  const int64_t count = std::ssize(spectra);
  std::vector<double> shares(count, average == WelchAverage::mean ? ratio(1, count) : 0);
  if (average == WelchAverage::mean) return shares;
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t segment) { return std::norm(spectra[segment]); });
  double bias = 0;
  for (int64_t term = 1; term <= (count - 1) / 2 * 2 + 1; ++term)
    bias += ratio(term % 2 == 1 ? 1 : -1, term);
  for (const int64_t middle : {(count - 1) / 2, count / 2}) shares[order[middle]] += 0.5 / bias;
  return shares;
}

/// Appends one signal's power and its gradient, by the definition.
void define(const Case& own, const Exact* x, const Values& window, const Exact* grad_power,
            Values& power, Values& grad_x) {
  const WelchOptions& options = own.options;
  const int64_t n = *options.nperseg;
  const int64_t hop = n - *options.noverlap;
  std::vector<Values> segments;
  for (int64_t start = 0; start + n <= own.length; start += hop)
    detrend(segments.emplace_back(x + start, x + start + n), options.detrend);
  const double squares =
      std::inner_product(window.begin(), window.end(), window.begin(), Exact()).real();
  const double scale = 1 / (options.scaling == WelchScaling::density
                                ? options.fs * squares
                                : std::norm(std::reduce(window.begin(), window.end())));
  const Roots roots(*options.nfft);
  std::vector<Values> gradients(segments.size(), Values(n));
  for (int64_t k = 0; k < own.bins(); ++k) {
    Values wave;
    for (int64_t t = 0; t < n; ++t) wave.push_back(window[t] * roots(k * t));
    Values spectra;
    for (const Values& segment : segments)
      spectra.push_back(std::inner_product(wave.begin(), wave.end(), segment.begin(), Exact()));
    const std::vector<double> shares = shares_of(spectra, options.average);
    const double factor = own.one_sided() && k != 0 && 2 * k != *options.nfft ? 2 * scale : scale;
    power.emplace_back(0);
    for (std::size_t s = 0; s < segments.size(); ++s) {
      power.back() += factor * shares[s] * std::norm(spectra[s]);
      const Exact back = 2 * factor * shares[s] * grad_power[k] * spectra[s];
      for (int64_t t = 0; t < n; ++t) gradients[s][t] += back * std::conj(wave[t]);
    }
  }
  std::size_t start = grad_x.size();
  grad_x.resize(start + own.length);
  for (Values& gradient : gradients) {
    detrend(gradient, options.detrend);
    for (int64_t t = 0; t < n; ++t)
      grad_x[start + t] += is_complex(own.dtype) ? gradient[t] : gradient[t].real();
    start += hop;
  }
}

void check(const Stream& stream, const Case& own) {
  constexpr int64_t kSignals = 4;
  const int64_t nfft = *own.options.nfft;
  INFO(concat(own.dtype, ", length ", own.length, ", nperseg ", *own.options.nperseg, ", nfft ",
              nfft, ", placement ", static_cast<int>(own.placement)));
  std::mt19937_64 random(own.length);
  const DType real = real_of(own.dtype);
  const RandomTensor x(stream, own.dtype, {2, 2, own.length}, random, own.placement);
  const RandomTensor window(stream, real, {*own.options.nperseg}, random, own.placement);
  const RandomTensor grad_power(stream, real, {2, 2, own.bins()}, random, own.placement);
  Values expected;
  Values expected_gradient;
  for (int64_t signal = 0; signal < kSignals; ++signal)
    define(own, &x.values[signal * own.length], window.values,
           &grad_power.values[signal * own.bins()], expected, expected_gradient);

  TestTensor twiddle(stream, complex_of(real), {1, 1, kernels::log2_of(nfft), nfft / 2, 2, 2});
  Values matrices;
  for (int64_t stride = 1; own.butterfly && stride < nfft; stride *= 2) {
    for (int64_t pair = 0; pair < nfft / 2; ++pair) {
      const Exact root = std::polar(1.0, -std::numbers::pi * ratio(pair % stride, stride));
      matrices.insert(matrices.end(), {1.0, root, 1.0, -root});
    }
  }
  if (own.butterfly) twiddle.write(matrices);
  const auto* learned = own.butterfly ? &twiddle.input() : nullptr;
  const auto run = [&](const Stream& on, const char* pass,
                       std::initializer_list<detail::Arg> own_tensors) {
    const WelchOptions& o = own.options;
    detail::call(on, pass,
                 {{"x", x.input()},
                  {"window", window.input()},
                  {"twiddle", learned},
                  detail::Arg::group(own_tensors),
                  {"fs", o.fs},
                  {"nperseg", o.nperseg},
                  {"noverlap", o.noverlap},
                  {"nfft", o.nfft},
                  {"detrend", o.detrend},
                  {"return_onesided", o.return_onesided},
                  {"scaling", o.scaling},
                  {"axis", o.axis},
                  {"average", o.average}});
  };

  TestTensor power(stream, real, {2, 2, own.bins()}, own.placement);
  const auto call = [&](const Stream& on) { run(on, "welch", {{"power", power.view()}}); };
  const auto check_power = [&] {
    CHECK(error_of(power.read(), expected) <= tolerance_of(real));
    power.poison();
  };
  if (own.config) {
    call(with_config(stream, *own.config));
    check_power();
  } else {
    for_each_transform_candidate(stream, call, check_power);
  }
  const TestTensor grad_x(stream, own.dtype, x.view().shape(), own.placement);
  run(stream, "welch_backward", {{"grad_power", grad_power.input()}, {"grad_x", grad_x.view()}});
  CHECK(error_of(grad_x.read(), expected_gradient) <= tolerance_of(real));
}

WelchOptions segments(int64_t nperseg, int64_t noverlap, int64_t nfft,
                      WelchOptions options = {.fs = 3}) {
  options.nperseg = nperseg;
  options.noverlap = noverlap;
  options.nfft = nfft;
  return options;
}

/// The file ends in 16-bit samples, from `first_byte` on.
void check_peak(const Stream& stream, const std::string& name, std::size_t first_byte, double zero,
                double unit, double fs, int64_t bin, double peak) {
  const auto path = data_or_skip("data/signals/" + name);
  if (!path) return;
  const std::string bytes = contents_of(*path);
  std::vector<std::int16_t> stored((bytes.size() - first_byte) / 2);
  std::memcpy(stored.data(), bytes.data() + first_byte, 2 * stored.size());
  std::vector<float> samples(stored.size());
  std::ranges::transform(stored, samples.begin(), [&](std::int16_t sample) {
    return static_cast<float>((sample - zero) / unit);
  });
  const Buffer<float> x(stream, {std::ssize(samples)}, samples);
  Buffer<float> power(stream.device(), {129});
  welch(stream, x.view(), power.view(), {.fs = fs});
  const std::vector<float> values = power.download(stream);
  CHECK(std::ranges::max_element(values) - values.begin() == bin);
  CHECK(std::abs(values[bin] / peak - 1) < 1e-5);
}

}  // namespace

DEVICE_TEST("welch: fused, in every placement") {
  for (const Placement placement : kPlacements) {
    check(stream, {500, segments(64, 32, 64), DType::f32, placement});
    check(stream, {333,
                   segments(50, -3, 64,
                            {.detrend = Detrend::none,
                             .return_onesided = false,
                             .scaling = WelchScaling::spectrum}),
                   DType::f32, placement});
  }
}

DEVICE_TEST("welch: the shortest segments") {
  for (const int64_t n : {1, 2, 4})
    check(stream, {21, segments(n, 0, n, {.detrend = Detrend::none})});
}

DEVICE_TEST("welch: long segments") {
  check(stream, {3000, segments(1024, 512, 1024)});
  check(stream, {400, segments(300, 250, 4096)});
  check(stream, {100, segments(100, 0, 8192)});
}

TEST_CASE("welch: every fused segment fits the shared memory of every GPU") {
  for (const char* name : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"}) {
    const Target target = named_target(name);
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (int64_t points = 2; points <= ops::fft::kLongestFusedSegment; points *= 2) {
        const ops::fft::WelchProblem bucket{dtype, points, 4, 4};
        for (const Config& config : cuda_candidates(bucket, target)) {
          INFO(concat(name, ", ", dtype, ", ", points, " points, ", to_string(config)));
          CHECK(config.kernel == "whole");
          CHECK(cuda_plan(bucket, config, target)->kernels().front().dynamic_shared_bytes <=
                target.shared_memory_limit);
        }
      }
    }
  }
}

TEST_CASE("welch: the unpadded lines of sm_75 on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  const ops::fft::WelchProblem bucket{DType::f64, 4096, 4, 4};
  for (const Config& config : cuda_candidates(bucket, named_target("sm_75"))) {
    REQUIRE(config["dense"] == 1);
    check(*stream, {.length = 400,
                    .options = segments(300, 250, 4096),
                    .dtype = DType::f64,
                    .config = config});
  }
}

DEVICE_TEST("welch: doubles") {
  check(stream, {1000, segments(256, 100, 256), DType::f64});
  check(stream,
        {200, segments(30, 7, 33, {.detrend = Detrend::linear, .average = WelchAverage::median}),
         DType::c128});
}

DEVICE_TEST("welch: composed, in every placement") {
  for (const Placement placement : kPlacements) {
    check(stream, {200, segments(64, 32, 64), DType::c64, placement});
    check(stream, {200, segments(30, 7, 50, {.detrend = Detrend::linear}), DType::f32, placement});
    for (const int64_t length : {40, 100, 120})
      check(stream, {length, segments(40, 20, 45, {.average = WelchAverage::median}), DType::f32,
                     placement});
  }
}

DEVICE_TEST("welch: more segments than one chunk holds") {
  const int64_t length = stream.device().kind == DeviceKind::cpu ? 10000 : 270000;
  for (const WelchAverage average : {WelchAverage::mean, WelchAverage::median})
    check(stream, {length, segments(5, 3, 64, {.detrend = Detrend::linear, .average = average}),
                   DType::f64});
}

DEVICE_TEST("welch: segments that do not divide evenly among the parts") {
  for (const WelchAverage average : {WelchAverage::mean, WelchAverage::median})
    check(stream, {2221, segments(20, 17, 600, {.average = average})});
}

DEVICE_TEST("welch: through a butterfly") {
  check(stream, {.length = 300, .options = segments(50, 25, 64), .butterfly = true});
}

DEVICE_TEST("welch: the peaks of speech and of an ECG") {
  check_peak(stream, "LJ001-0001.wav", 44, 0, 32768, 22050, 7, 1.974557052e-05);
  check_peak(stream, "ecg_mitdb208.u16", 0, 1024, 200, 360, 2, 2.321054521e-02);
}
