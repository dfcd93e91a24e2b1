// Convolutions of f16 and bf16, which a GPU may do on its tensor cores. Each signal is held to the
// bound by itself, so that a loud one cannot hide a quiet one.

#include <cmath>
#include <numbers>

#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

constexpr std::array kNarrowTypes{DType::f16, DType::bf16};

/// A radix-2 FFT, in place.
void transform(Values& values, const Roots& roots) {
  const int64_t n = std::ssize(values);
  Values other(values.size());
  for (int64_t done = 1; done < n; done *= 2, values.swap(other)) {
    for (int64_t i = 0; i < n / 2; ++i) {
      const int64_t k = i & (done - 1);
      const Exact odd = values[i + n / 2] * roots(k * (n / 2 / done));
      other[2 * i - k] = values[i] + odd;
      other[2 * i - k + done] = values[i] - odd;
    }
  }
}

/// result[t] is the sum of tap(channel, t - s) x[s], found by padding with zeros.
Values convolved(const Values& x, int64_t channels, int64_t inputs, int64_t outputs,
                 const std::function<Exact(int64_t channel, int64_t lag)>& tap) {
  const int64_t n = 2 * fftconv_spectrum_size(std::max(inputs, outputs));
  const int64_t signals = std::ssize(x) / inputs;
  const Roots roots(n);
  Values result(signals * outputs);
  for (int64_t channel = 0; channel < channels; ++channel) {
    Values filter(n);
    for (int64_t lag = 1 - inputs; lag < outputs; ++lag) filter[(lag + n) % n] = tap(channel, lag);
    transform(filter, roots);
    for (int64_t signal = channel; signal < signals; signal += channels) {
      Values line(n);
      std::copy_n(x.begin() + signal * inputs, inputs, line.begin());
      transform(line, roots);
      for (int64_t k = 0; k < n; ++k) line[k] *= filter[k];
      transform(line, roots);
      for (int64_t t = 0; t < outputs; ++t)
        result[signal * outputs + t] = line[(n - t) % n].real() / static_cast<double>(n);
    }
  }
  return result;
}

/// Also poisons the result again. A signal that should be NaN or zero must be so.
void check_signals(TestTensor& result, const Values& expected) {
  const Values actual = result.read();
  const int64_t length = result.view().shape()[2];
  double worst = 0;
  for (int64_t first = 0; first < std::ssize(expected); first += length) {
    const Values own(actual.begin() + first, actual.begin() + first + length);
    const Values wanted(expected.begin() + first, expected.begin() + first + length);
    if (!std::isfinite(wanted.back().real())) {
      CHECK(!std::isfinite(own.back().real()));
    } else if (wanted == Values(length)) {
      CHECK(own == wanted);
    } else {
      worst = std::max(worst, error_of(own, wanted));
    }
  }
  CHECK(worst <= tolerance_of(result.view().dtype()));
  result.poison();
}

/// Changes a random value at a position of a signal, or of a channel's filter.
using Shaping = std::function<double(int64_t number, int64_t position, double value)>;

Values write_shaped(TestTensor& tensor, int64_t length, std::mt19937_64& random,
                    const Shaping& shaping) {
  Values values = random_values(tensor.size(), random);
  for (int64_t at = 0; Exact & value : values) {
    if (shaping) value = shaping(at / length, at % length, value.real());
    ++at;
  }
  return tensor.write(values);
}

struct Case {
  DType dtype;
  int64_t length;
  int64_t batch = 3;
  int64_t channels = 2;
  Placement placement = Placement::dense;
  bool gelu = false;
  Shaping signals{};  ///< Also the gradient.
  Shaping taps{};     ///< Without it, the filter has a gain near 1, taps on both sides and a skip.
};

/// Both passes with a prepared spectrum, and then the forward one in place.
void check(const Stream& stream, const Case& own) {
  const int64_t length = own.length;
  INFO(concat(own.dtype, " ", own.batch, " by ", own.channels, " by ", length, ", placement ",
              static_cast<int>(own.placement)));
  std::mt19937_64 random(length);
  const Dims shape{own.batch, own.channels, length};
  const int64_t taps = own.taps ? length : 2 * length;
  TestTensor u(stream, own.dtype, shape, own.placement);
  TestTensor y(stream, own.dtype, shape, own.placement);
  TestTensor k(stream, DType::f32, {own.channels, taps});
  const RandomTensor skip(stream, own.dtype, {own.channels}, random);
  TestTensor grad_y(stream, own.dtype, shape, own.placement);
  const Values x = write_shaped(u, length, random, own.signals);
  const Shaping level = [&](int64_t /*channel*/, int64_t /*lag*/, double value) {
    return value / std::sqrt(length);
  };
  const Values filters = write_shaped(k, taps, random, own.taps ? own.taps : level);
  const auto tap = [&](int64_t channel, int64_t lag) -> Exact {
    if (own.taps) return lag < 0 ? 0 : filters[channel * taps + lag];
    return filters[channel * taps + (lag + taps) % taps] + (lag == 0 ? skip.values[channel] : 0);
  };

  Values values = convolved(x, own.channels, length, length, tap);
  Values back = write_shaped(grad_y, length, random, own.signals);
  for (std::size_t i = 0; own.gelu && i < values.size(); ++i) {
    const double sum = values[i].real();
    const double below = std::erfc(-sum / std::numbers::sqrt2) / 2;
    values[i] *= below;
    back[i] *= below + sum * std::exp(-sum * sum / 2) / std::sqrt(2 * std::numbers::pi);
  }
  back = convolved(back, own.channels, length, length,
                   [&](int64_t channel, int64_t lag) { return tap(channel, -lag); });

  const TestTensor spectrum(stream, DType::c64, {own.channels, fftconv_spectrum_size(length)},
                            own.placement == Placement::offset ? own.placement : Placement::dense);
  detail::call(stream, "fftconv_spectrum",
               {{"k", k.input()}, {"spectrum", spectrum.view()}, {"length", length}});
  using detail::Arg;
  const std::array<Arg, 4> filter{{{"spectrum", spectrum.input()},
                                   {"skip", own.taps ? nullptr : &skip.input()},
                                   {"gelu", own.gelu},
                                   {"length", length}}};
  const auto forward = [&](const Stream& on, const TestTensor& from) {
    detail::call(on, "fftconv_prepared",
                 {Arg::group(filter), {"u", from.input()}, {"y", y.view()}});
  };
  for_each_candidate(
      stream, [&](const Stream& on) { forward(on, u); },
      [&](const Stream& on) {
        forward(on, u);
        check_signals(y, values);
        detail::call(on, "fftconv_prepared_backward",
                     {Arg::group(filter),
                      {"u", u.input()},
                      {"grad_y", grad_y.input()},
                      {"grad_u", y.view()}});
        check_signals(y, back);
        y.write(x);
        forward(on, y);
        check_signals(y, values);
      });
}

}  // namespace

DEVICE_TEST("narrow fftconv: every size of transform") {
  for (int64_t length = 512; length <= 32768; length *= 2) {
    check(stream, {DType::f16, length});
    check(stream, {DType::bf16, length - 200, 1, 1});
  }
}

TEST_CASE("narrow fftconv: more signals than blocks on gpu") {
  const auto gpu = stream_or_skip(DeviceKind::cuda);
  if (!gpu) return;
  const Stream& stream = *gpu;
  check(stream, {DType::bf16, 1024, 7, 331});
  check(stream, {DType::f16, 4096, 1, 601});
  check(stream, {DType::f16, 8192, 107, 5});
  check(stream, {DType::bf16, 32768, 3, 41});
}

DEVICE_TEST("narrow fftconv: every placement, and odd lengths") {
  for (const Placement placement : kPlacements) {
    for (const int64_t length : {1001, 1024, 8191, 9000})
      check(stream, {.dtype = DType::f16, .length = length, .placement = placement});
  }
}

DEVICE_TEST("narrow fftconv: the GELU and its gradient") {
  check(stream, {.dtype = DType::f16, .length = 2048, .gelu = true});
  check(stream, {DType::bf16, 20001, 3, 2, Placement::sparse, true});
}

DEVICE_TEST("narrow fftconv: signals and filters at the ends of the range") {
  for (const DType dtype : kNarrowTypes) {
    const bool is_half = dtype == DType::f16;
    for (const int64_t length : {1024, 32768}) {
      // The signal's size and the filter's gain in each channel. Every result is a normal number.
      const std::array<std::pair<double, double>, 4> sizes{
          is_half ? std::pair(65000.0, 0.1) : std::pair(1e30, 1.0),
          is_half ? std::pair(65000.0, 1e-7) : std::pair(1e30, 1e-30),
          is_half ? std::pair(1e-6, 1e9) : std::pair(1e-30, 1e30),
          is_half ? std::pair(1e-2, 1.0) : std::pair(1e-15, 1e-15)};
      check(stream, {.dtype = dtype,
                     .length = length,
                     .batch = 1,
                     .channels = 4,
                     .signals = [&](int64_t signal, int64_t /*t*/,
                                    double value) { return value * sizes.at(signal).first; },
                     .taps =
                         [&](int64_t channel, int64_t /*lag*/, double value) {
                           return value * sizes.at(channel).second / std::sqrt(length);
                         }});
    }
  }
}

DEVICE_TEST("narrow fftconv: constants, tones and impulses, whose energy is in one place") {
  constexpr int64_t kForms = 4;
  const auto form = [](int64_t number, int64_t t) {
    const auto time = static_cast<double>(t);
    return std::array<double, kForms>{1, t == 0 ? 1.0 : 0.0, std::exp(-time / 300),
                                      1 + std::cos(time)}
        .at(number);
  };
  for (const int64_t length : {512, 8192, 32768}) {
    check(stream, {.dtype = DType::f16,
                   .length = length,
                   .batch = kForms,
                   .channels = kForms,
                   .signals = [&](int64_t signal, int64_t t,
                                  double /*value*/) { return 1.999 * form(signal / kForms, t); },
                   .taps = [&](int64_t channel, int64_t lag,
                               double /*value*/) { return form(channel, lag) / 4; }});
  }
}

DEVICE_TEST("narrow fftconv: results that are small beside their signal and their filter") {
  constexpr int64_t kForms = 5;
  for (const DType dtype : kNarrowTypes) {
    for (const int64_t length : {1024, 8000, 32768}) {
      // Noise, two offsets, and a step and a burst that come too late to leave much.
      const Shaping signals = [&](int64_t signal, int64_t t, double value) {
        return std::array<double, kForms>{value, 1 + value / 2, 1 + value / 100,
                                          t >= length - 200 ? 1.0 : 0.0,
                                          t >= length - 9 ? value : 0}
            .at(signal / 4);
      };
      // A difference, a running sum, noise, and a tone on which an offset's rounding falls.
      const Shaping taps = [](int64_t channel, int64_t lag, double value) {
        return std::array{lag < 2 ? 1 - 2.0 * static_cast<double>(lag) : 0, 0.25, value,
                          std::sin(std::numbers::pi * ratio(lag, 2))}
            .at(channel);
      };
      const Placement placement = length == 8000 ? Placement::sparse : Placement::dense;
      check(stream, {dtype, length, kForms, 4, placement, false, signals, taps});
    }
  }
}

DEVICE_TEST("narrow fftconv: a NaN, an infinite, a loud or a silent signal keeps to itself") {
  for (const DType dtype : kNarrowTypes) {
    for (const auto& [length, batch] : {std::pair(512, 2500), std::pair(16384, 150)}) {
      const double loud = dtype == DType::f16 ? 1e4 : 1e30;
      const Shaping signals = [&](int64_t signal, int64_t t, double value) {
        if (signal % 7 == 1 && t == 300) return signal % 2 == 0 ? HUGE_VAL : std::nan("");
        return value * (signal % 7 == 3 ? loud : signal % 7 == 5 ? 0 : 0.01);
      };
      check(stream,
            {.dtype = dtype, .length = length, .batch = batch, .channels = 1, .signals = signals});
    }
  }
}

TEST_CASE("narrow fftconv: rectangular Toeplitz matrices on gpu") {
  const auto gpu = stream_or_skip(DeviceKind::cuda);
  if (!gpu) return;
  const Stream& stream = *gpu;
  // So many that the tensor cores are the first choice.
  constexpr int64_t kBatch = 257;
  constexpr int64_t kChannels = 5;
  for (const auto& sides : {std::pair<int64_t, int64_t>(2000, 33), {40, 1999}}) {
    const int64_t rows = sides.first;
    const int64_t columns = sides.second;
    std::mt19937_64 random(rows);
    const RandomTensor x(stream, DType::f16, {kBatch, kChannels, columns}, random);
    const RandomTensor column(stream, DType::f16, {kChannels, rows}, random);
    const RandomTensor row(stream, DType::f16, {kChannels, columns}, random);
    TestTensor y(stream, DType::f16, {kBatch, kChannels, rows});
    detail::call(
        stream, "toeplitz_multiply",
        {{"x", x.input()}, {"column", column.input()}, {"row", row.input()}, {"y", y.view()}});
    check_signals(y, convolved(x.values, kChannels, columns, rows, [&](int64_t at, int64_t lag) {
                    return lag < 0 ? row.values[at * columns - lag]
                                   : column.values[at * rows + lag];
                  }));
  }
}
