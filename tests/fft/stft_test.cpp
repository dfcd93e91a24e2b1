#include <algorithm>

#include "runtime/ops/fft/stft/schema.hpp"
#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

struct Case {
  int64_t size;
  int64_t hop;
  int64_t length;
  DType dtype = DType::f32;  ///< Of the signals.
  int power = 0;             ///< 0 is complex.
  PadMode pad_mode = PadMode::reflect;
  bool center = true;
  int64_t weights = size;
  bool one_sided = !is_complex(dtype);
  Placement placement = Placement::dense;
  int64_t signals = 2;

  [[nodiscard]] int64_t pad() const { return center ? size / 2 : 0; }
  [[nodiscard]] int64_t frames() const { return (length + 2 * pad() - size) / hop + 1; }
  [[nodiscard]] int64_t bins() const { return one_sided ? size / 2 + 1 : size; }
  [[nodiscard]] bool normalized() const { return hop % 2 == 1; }
  [[nodiscard]] std::string description() const {
    return concat(dtype, ", n_fft ", size, ", hop ", hop, ", length ", length, ", power ", power,
                  ", pad mode ", static_cast<int>(pad_mode), ", placement ",
                  static_cast<int>(placement));
  }
};

/// The sample at each place of the padded signal, or -1 for a zero.
std::vector<int64_t> padded_samples(const Case& own) {
  std::vector<int64_t> samples;
  for (int64_t t = -own.pad(); t < own.length + own.pad(); ++t) {
    const int64_t nearest = std::clamp<int64_t>(t, 0, own.length - 1);
    const std::array by_mode{2 * nearest - t, t == nearest ? t : -1, nearest,
                             (t + own.length) % own.length};
    samples.push_back(by_mode[static_cast<int>(own.pad_mode)]);
  }
  return samples;
}

Values whole_window(const Case& own, const Values& weights) {
  Values window(own.size);
  std::ranges::copy(weights, window.begin() + (own.size - own.weights) / 2);
  return window;
}

void drop_imaginary_parts(const Case& own, Values& samples) {
  for (Exact& sample : samples) sample = is_complex(own.dtype) ? sample : sample.real();
}

struct Expected {
  Values y;
  Values grad_x;
  Values grad_window;
};

Values within_window(const Case& own, const std::vector<double>& whole) {
  const auto first = whole.begin() + (own.size - own.weights) / 2;
  return {first, first + own.weights};
}

Expected define_stft(const Case& own, const Values& x, const Values& weights,
                     const Values& grad_y) {
  const std::vector<int64_t> samples = padded_samples(own);
  const Values window = whole_window(own, weights);
  const double scale = own.normalized() ? 1 / std::sqrt(own.size) : 1;
  const Roots roots(own.size);
  Values y(grad_y.size());
  Values grad_x(x.size());
  std::vector<double> grad_window(own.size);
  Values wave(own.size);
  for (int64_t k = 0; k < own.bins(); ++k) {
    for (int64_t t = 0; t < own.size; ++t) wave[t] = scale * roots(k * t);
    for (int64_t row = 0; row < own.signals * own.frames(); ++row) {
      const int64_t start = row / own.frames() * own.length;
      const int64_t* frame = &samples[row % own.frames() * own.hop];
      Exact sum = 0;
      for (int64_t t = 0; t < own.size; ++t)
        sum += frame[t] < 0 ? 0 : wave[t] * window[t] * x[start + frame[t]];
      Exact back = grad_y[row * own.bins() + k];
      if (own.power > 0) {
        back *= own.power * std::pow(std::abs(sum), own.power - 2) * sum;
        sum = std::pow(std::abs(sum), own.power);
      }
      y[row * own.bins() + k] = sum;
      for (int64_t t = 0; t < own.size; ++t) {
        if (frame[t] < 0) continue;
        grad_x[start + frame[t]] += back * std::conj(wave[t]) * window[t];
        grad_window[t] += (back * std::conj(wave[t] * x[start + frame[t]])).real();
      }
    }
  }
  drop_imaginary_parts(own, grad_x);
  return {y, grad_x, within_window(own, grad_window)};
}

void check_stft(const Stream& stream, const Case& own, bool with_backward = true) {
  INFO(own.description());
  std::mt19937_64 random(own.length);
  const DType real = real_of(own.dtype);
  const DType result = own.power == 0 ? complex_of(real) : real;
  const Dims shape{own.signals, own.frames(), own.bins()};
  const RandomTensor x(stream, own.dtype, {own.signals, own.length}, random, own.placement);
  const RandomTensor window(stream, real, {own.weights}, random);
  const RandomTensor grad_y(stream, result, shape, random, own.placement);
  const Expected expected = define_stft(own, x.values, window.values, grad_y.values);
  const auto run = [&](const Stream& on, const char* suffix,
                       std::initializer_list<detail::Arg> tensors) {
    detail::call(on, concat(own.power == 0 ? "stft" : "stft_power", suffix).c_str(),
                 {detail::Arg::group(tensors),
                  {"x", x.input()},
                  {"window", window.input()},
                  {"n_fft", own.size},
                  {"hop_length", own.hop},
                  {"center", own.center},
                  {"normalized", own.normalized()},
                  {"pad_mode", own.pad_mode},
                  {"onesided", own.one_sided},
                  {"power", own.power == 0 ? nullptr : &own.power}});
  };

  TestTensor y(stream, result, shape, own.placement);
  const auto call = [&](const Stream& on) { run(on, "", {{"y", y.view()}}); };
  const auto check = [&](const Stream& on) {
    call(on);
    CHECK(error_of(y.read(), expected.y) <= tolerance_of(real));
    y.poison();
  };
  if (own.one_sided && ops::fft::is_fused(real, own.size)) {
    for_each_candidate(stream, call, check);
  } else {
    check(stream);
  }
  if (!with_backward) return;
  const TestTensor grad_x(stream, own.dtype, {own.signals, own.length}, own.placement);
  const TestTensor grad_window(stream, real, {own.weights}, own.placement);
  run(stream, "_backward",
      {{"grad_y", grad_y.input()}, {"grad_x", grad_x.view()}, {"grad_window", grad_window.view()}});
  CHECK(error_of(grad_x.read(), expected.grad_x) <= tolerance_of(real));
  CHECK(error_of(grad_window.read(), expected.grad_window) <= tolerance_of(real));
}

Expected define_istft(const Case& own, int64_t frames, const Values& x, const Values& weights,
                      const Values& grad_y) {
  const Values window = whole_window(own, weights);
  std::vector<double> envelope((frames - 1) * own.hop + own.size);
  for (int64_t i = 0; i < frames * own.size; ++i)
    envelope[i / own.size * own.hop + i % own.size] += std::norm(window[i % own.size]);
  const double scale = own.normalized() ? 1 / std::sqrt(own.size) : ratio(1, own.size);
  const Roots roots(own.size);
  Values y(grad_y.size());
  Values grad_x(x.size());
  std::vector<double> grad_window(own.size);
  for (int64_t at = 0; at < std::ssize(x); ++at) {
    const int64_t k = at % own.bins();
    const int64_t row = at / own.bins();
    const double copies = own.one_sided && k != 0 && 2 * k != own.size ? 2 : 1;
    for (int64_t place = 0; place < own.size; ++place) {
      const int64_t t = row % frames * own.hop + place - own.pad();
      if (t < 0 || t >= own.length) continue;
      const Exact wave = copies * scale * roots(k * place) / envelope[t + own.pad()];
      const int64_t sample = row / frames * own.length + t;
      y[sample] += std::conj(wave) * window[place] * x[at];
      grad_x[at] += wave * window[place] * grad_y[sample];
      grad_window[place] += (wave * grad_y[sample] * std::conj(x[at])).real();
    }
  }
  drop_imaginary_parts(own, y);
  // A weight is in the envelope too.
  for (int64_t i = 0; i < own.signals * frames * own.size; ++i) {
    const int64_t place = i % own.size;
    const int64_t t = i / own.size % frames * own.hop + place - own.pad();
    if (t < 0 || t >= own.length) continue;
    const int64_t at = i / own.size / frames * own.length + t;
    grad_window[place] -=
        2 * (window[place] * y[at] * std::conj(grad_y[at])).real() / envelope[t + own.pad()];
  }
  return {y, grad_x, within_window(own, grad_window)};
}

void check_istft(const Stream& stream, const Case& own, int64_t frames) {
  INFO(own.description());
  std::mt19937_64 random(own.length);
  const DType real = real_of(own.dtype);
  const Dims shape{own.signals, frames, own.bins()};
  const RandomTensor x(stream, complex_of(real), shape, random, own.placement);
  const RandomTensor grad_y(stream, own.dtype, {own.signals, own.length}, random, own.placement);
  TestTensor window(stream, real, {own.weights});
  Values weights = random_values(window.size(), random);
  for (Exact& weight : weights) weight += 2;
  const Expected expected =
      define_istft(own, frames, x.values, window.write(weights), grad_y.values);
  const auto run = [&](const char* pass, std::initializer_list<detail::Arg> tensors) {
    detail::call(stream, pass,
                 {detail::Arg::group(tensors),
                  {"window", window.input()},
                  {"n_fft", own.size},
                  {"hop_length", own.hop},
                  {"center", own.center},
                  {"normalized", own.normalized()}});
  };

  const TestTensor y(stream, own.dtype, {own.signals, own.length}, own.placement);
  run("istft", {{"x", x.input()}, {"y", y.view()}});
  CHECK(error_of(y.read(), expected.y) <= tolerance_of(real));
  const TestTensor grad_x(stream, complex_of(real), shape, own.placement);
  const TestTensor grad_window(stream, real, {own.weights}, own.placement);
  run("istft_backward", {{"x", x.input()},
                         {"grad_y", grad_y.input()},
                         {"grad_x", grad_x.view()},
                         {"grad_window", grad_window.view()}});
  CHECK(error_of(grad_x.read(), expected.grad_x) <= tolerance_of(real));
  CHECK(error_of(grad_window.read(), expected.grad_window) <= tolerance_of(real));
}

constexpr std::array kPadModes{PadMode::reflect, PadMode::constant, PadMode::replicate,
                               PadMode::circular};

}  // namespace

DEVICE_TEST("stft: every candidate for frames of 400, in any placement") {
  for (const Placement placement : kPlacements) {
    // An odd length or hop leaves frames unaligned.
    for (const int64_t hop : {160, 161})
      check_stft(stream, {.size = 400, .hop = hop, .length = 8001, .placement = placement});
  }
  check_stft(stream, {.size = 400, .hop = 160, .length = 8000, .power = 2, .weights = 301});
}

DEVICE_TEST("stft: every candidate for frames of one to four rounds") {
  for (const int64_t size : {2, 26, 44, 512, 1250})
    check_stft(stream, {size, size / 4 + 1, (size < 100 ? 60 : 12) * size}, false);
  check_stft(stream, {.size = 4096, .hop = 2048, .length = 11000, .signals = 1}, false);
  check_stft(stream, {.size = 240, .hop = 60, .length = 3500, .dtype = DType::f64, .power = 1});
  check_stft(stream, {.size = 2048, .hop = 1024, .length = 6000, .dtype = DType::f64}, false);
}

DEVICE_TEST("stft: every padding, down to the shortest signal that it takes") {
  for (const int64_t size : {20, 19}) {
    for (const PadMode mode : kPadModes) {
      const int64_t shortest = mode == PadMode::reflect    ? size / 2 + 1
                               : mode == PadMode::circular ? size / 2
                                                           : 1;
      for (const int64_t length : {shortest, int64_t{15}, int64_t{600}})
        check_stft(stream, {.size = size, .hop = 3, .length = length, .pad_mode = mode});
    }
    // The second has gaps between its frames.
    for (const int64_t hop : {7, 50})
      check_stft(stream, {.size = size, .hop = hop, .length = 333, .center = false, .weights = 9});
  }
}

DEVICE_TEST("stft: many signals with fewer frames than a vector has lanes, or a few more") {
  for (const Placement placement : kPlacements) {
    for (const int64_t length : {33, 100, 280}) {
      Case own{.size = 20, .hop = 16, .length = length, .placement = placement, .signals = 37};
      check_stft(stream, own);
      own.center = false;
      check_stft(stream, own);
    }
  }
}

DEVICE_TEST("stft: complex signals, both sides, and sizes with no kernel of their own") {
  for (const Placement placement : kPlacements) {
    for (const int power : {0, 1, 2}) {
      Case own{.size = 19, .hop = 6, .length = 300, .power = power, .placement = placement};
      check_stft(stream, own);
      own.size = own.weights = 32;
      own.one_sided = false;
      check_stft(stream, own);
      own.dtype = DType::c64;
      check_stft(stream, own);
    }
  }
}

DEVICE_TEST("stft: the inverse, for results that are cut or padded") {
  for (const Placement placement : kPlacements) {
    for (const int64_t length : {5, 290, 700}) {
      check_istft(stream, {.size = 20, .hop = 7, .length = length, .placement = placement}, 41);
      check_istft(stream, {.size = 19, .hop = 19, .length = length, .center = false}, 20);
      check_istft(
          stream,
          {.size = 32, .hop = 8, .length = length, .dtype = DType::c64, .placement = placement},
          41);
    }
  }
  check_istft(stream, {.size = 20, .hop = 4, .length = 100, .weights = 9}, 26);
  check_istft(stream, {.size = 240, .hop = 60, .length = 900, .dtype = DType::f64}, 16);
}

DEVICE_TEST("stft: more signals than one group holds") {
  const int64_t length = stream.device() == Device::cpu() ? 4000 : 60000;
  const Case own{.size = 32, .hop = 1, .length = length, .dtype = DType::c64, .signals = 3};
  Case detected = own;
  detected.power = 2;
  check_stft(stream, detected);
  check_istft(stream, own, length);
}

DEVICE_TEST("stft: the typed calls invert each other, and their backward calls are adjoints") {
  std::vector<float> samples(64);
  for (int t = 0; t < 64; ++t) samples[t] = static_cast<float>(t * t % 11);
  const Buffer<float> x(stream, {64}, samples);
  Buffer<float> y(stream.device(), {64});
  Buffer<std::complex<float>> spectra(stream.device(), {13, 11});
  Buffer<float> power(stream.device(), {13, 11});
  const auto exact = [&](const auto& buffer) {
    const auto values = buffer.download(stream);
    return Values(values.begin(), values.end());
  };
  const auto dot = [&](const auto& a, const auto& b) {
    const Values first = exact(a);
    const Values second = exact(b);
    double sum = 0;
    for (std::size_t i = 0; i < first.size(); ++i) sum += (first[i] * std::conj(second[i])).real();
    return doctest::Approx(sum).epsilon(tolerance_of(DType::f32));
  };
  const auto squares = [&](const auto& buffer) {
    double sum = 0;
    for (const Exact value : exact(buffer)) sum += std::norm(value);
    return sum;
  };

  stft(stream, x.view(), spectra.view(), {.n_fft = 20});
  istft(stream, spectra.view(), y.view(), {.n_fft = 20});
  CHECK(error_of(exact(y), exact(x)) <= tolerance_of(DType::f32));
  stft_backward(stream, spectra.view(), x.view(), {.x = y.view()}, {.n_fft = 20});
  CHECK(squares(spectra) == dot(x, y));

  stft_power(stream, x.view(), power.view(), {.n_fft = 20}, StftPower::magnitude);
  stft_power_backward(stream, power.view(), x.view(), {.x = y.view()}, {.n_fft = 20},
                      StftPower::magnitude);
  CHECK(squares(power) == dot(x, y));

  Buffer<std::complex<float>> gradient(stream.device(), {13, 11});
  istft_backward(stream, x.view(), spectra.view(), {.x = gradient.view()}, {.n_fft = 20});
  CHECK(squares(x) == dot(spectra, gradient));
}

DEVICE_TEST("stft: a window is refused exactly when it leaves a sample uncovered") {
  constexpr int64_t kSize = 20;
  std::mt19937_64 random(1);
  int refusals = 0;
  for (int draw = 0; draw < 200; ++draw) {
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    const int64_t frames = 1 + below(30);
    const int64_t hop = 1 + below(6);
    const int64_t length = 1 + below(frames * hop + kSize);
    Values weights(kSize);
    for (Exact& weight : weights) weight = below(3) == 0 ? 0 : 1;
    std::vector<bool> covered((frames - 1) * hop + kSize);
    for (int64_t i = 0; i < frames * kSize; ++i) {
      if (weights[i % kSize] != 0.0) covered[i / kSize * hop + i % kSize] = true;
    }
    covered.resize(kSize / 2 + length, true);
    const int64_t gap =
        std::find(covered.begin() + kSize / 2, covered.end(), false) - covered.begin() - kSize / 2;

    const RandomTensor x(stream, DType::c64, {frames, kSize / 2 + 1}, random);
    TestTensor window(stream, DType::f32, {kSize}, kPlacements[draw % kPlacements.size()]);
    window.write(weights);
    const TestTensor y(stream, DType::f32, {length});
    const auto call = [&](bool checks) {
      detail::call(stream, "istft",
                   {{"x", x.input()},
                    {"window", window.input()},
                    {"y", y.view()},
                    {"n_fft", kSize},
                    {"hop_length", hop},
                    {"check_window", checks}});
    };
    if (gap < length) {
      ++refusals;
      check_error(ErrorCode::invalid_argument,
                  {"cannot be inverted", concat("at sample ", gap, ",")}, [&] { call(true); });
    }
    call(gap == length);
    const Values result = y.read();
    for (int64_t t = 0; t < length; ++t)
      REQUIRE(std::isnan(result[t].real()) != covered[kSize / 2 + t]);
  }
  CHECK(refusals > 20);
  CHECK(refusals < 180);
}

DEVICE_TEST("stft: bad shapes and types are named") {
  const TestTensor x(stream, DType::f32, {2, 30});
  const TestTensor spectra(stream, DType::c64, {2, 11, 7});
  const TestTensor wide(stream, DType::f64, {2, 30});
  const auto call = [&](const char* name, const TestTensor& from, const TestTensor& to) {
    detail::call(stream, name, {{"x", from.input()}, {"y", to.view()}, {"n_fft", 20}});
  };
  check_error(ErrorCode::invalid_argument, {"y has shape [2, 11, 7]", "[2, 7, 11]", "frames"},
              [&] { call("stft", x, spectra); });
  check_error(ErrorCode::invalid_argument, {"x has shape [2, 11, 7]", "[2, 11, 11]"},
              [&] { call("istft", spectra, x); });
  check_error(ErrorCode::invalid_type, {"y is f64"}, [&] { call("istft", spectra, wide); });
}
