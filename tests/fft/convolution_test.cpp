#include <numbers>

#include "runtime/ops/fft/signals.hpp"
#include "tests/fft/scenario.hpp"
#include "tests/support/vector_file.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

enum class FilterForm { taps, circulant, transposed_circulant, toeplitz };

struct Case {
  int64_t length;
  int64_t first_taps;
  int64_t second_taps = 0;  ///< With 0, it is absent.
  FilterForm form = FilterForm::taps;
  bool gelu = false;
  DType data = DType::f32;
  DType taps = data;
  Placement placement = Placement::dense;
  int64_t batch = 3;
  int64_t channels = 2;

  [[nodiscard]] int64_t outputs() const {
    return form == FilterForm::toeplitz ? first_taps : length;
  }

  /// The positions in the two filters that serve a lag. They may lie past the ends.
  [[nodiscard]] std::pair<int64_t, int64_t> taps_at(int64_t lag) const {
    if (form == FilterForm::toeplitz)
      return lag >= 0 ? std::pair(lag, second_taps) : std::pair(first_taps, -lag);
    if (form == FilterForm::circulant) return {(lag + length) % length, 0};
    if (form == FilterForm::transposed_circulant) return {(length - lag) % length, 0};
    return {(lag + 2 * length) % (2 * length), (2 * length - lag) % (2 * length)};
  }
};

/// The GELU and its slope.
std::pair<double, double> gelu_of(double x) {
  const double below = (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)};
}

/// The result and its gradients, by the definition.
struct Expected {
  struct Term {
    int64_t lag;
    double tap;
    Exact* gradient;
  };

  Values y, x, first, second, skip;

  Expected(const Case& own, const Values& u, const Values& k, const Values& k_rev,
           const Values& direct, const Values& grad_y)
      : y(grad_y.size()), x(u.size()), first(k.size()), second(k_rev.size()), skip(direct.size()) {
    for (int64_t signal = 0; signal < own.batch * own.channels; ++signal) {
      const int64_t channel = signal % own.channels;
      std::vector<Term> terms;
      const auto add = [&](int64_t lag, const Values& taps, Values& gradients, int64_t index) {
        terms.push_back({lag, taps[index].real(), &gradients[index]});
      };
      for (int64_t lag = 1 - own.length; lag < own.outputs(); ++lag) {
        const auto [i, j] = own.taps_at(lag);
        if (i < own.first_taps) add(lag, k, first, channel * own.first_taps + i);
        if (j < own.second_taps) add(lag, k_rev, second, channel * own.second_taps + j);
      }
      if (own.form == FilterForm::taps) add(0, direct, skip, channel);
      filter(own, signal, terms, u, grad_y);
    }
  }

  void filter(const Case& own, int64_t signal, const std::vector<Term>& terms, const Values& u,
              const Values& grad_y) {
    for (int64_t t = 0; t < own.outputs(); ++t) {
      const int64_t now = signal * own.length + t;
      const auto reaches = [&](int64_t lag) { return lag <= t && t - lag < own.length; };
      double sum = 0;
      for (const auto& [lag, tap, gradient] : terms) {
        if (reaches(lag)) sum += tap * u[now - lag].real();
      }
      const auto [value, slope] = own.gelu ? gelu_of(sum) : std::pair(sum, 1.0);
      y[signal * own.outputs() + t] = value;
      const double back = grad_y[signal * own.outputs() + t].real() * slope;
      for (const auto& [lag, tap, gradient] : terms) {
        if (!reaches(lag)) continue;
        x[now - lag] += tap * back;
        *gradient += back * u[now - lag];
      }
    }
  }
};

/// The operation's, and those of its three gradients, which are "grad_" and the tensor's.
std::array<const char*, 4> names_of(FilterForm form) {
  if (form == FilterForm::taps) return {"fftconv", "grad_u", "grad_k", "grad_k_rev"};
  return {form == FilterForm::toeplitz ? "toeplitz_multiply" : "circulant_multiply", "grad_x",
          "grad_column", "grad_row"};
}

detail::Arg option_of(const Case& own) {
  if (own.form == FilterForm::taps) return {"gelu", own.gelu};
  if (own.form == FilterForm::toeplitz) return {};
  return {"transposed", own.form == FilterForm::transposed_circulant};
}

void check(const Stream& stream, const Case& own) {
  INFO(concat("form ", static_cast<int>(own.form), ", length ", own.length, ", taps ",
              own.first_taps, " and ", own.second_taps, ", ", own.data, ", placement ",
              static_cast<int>(own.placement)));
  std::mt19937_64 random(own.length);
  const auto tensor = [&](DType dtype, const Dims& shape) {
    return RandomTensor(stream, dtype, shape, random, own.placement);
  };
  const auto like = [&](const TestTensor& other) {
    return TestTensor(stream, other.view().dtype(), other.view().shape(), own.placement);
  };
  RandomTensor x = tensor(own.data, {own.batch, own.channels, own.length});
  const RandomTensor first = tensor(own.taps, {own.channels, own.first_taps});
  const RandomTensor second = tensor(own.taps, {own.channels, own.second_taps});
  const RandomTensor skip = tensor(own.taps, {own.channels});
  const RandomTensor grad_y = tensor(own.data, {own.batch, own.channels, own.outputs()});
  const Expected expected(own, x.values, first.values, second.values, skip.values, grad_y.values);
  const bool has_skip = own.form == FilterForm::taps;
  const auto* second_input = own.second_taps > 0 ? &second.input() : nullptr;
  const auto* skip_input = has_skip ? &skip.input() : nullptr;
  const auto compare = [&](TestTensor& result, const Values& values) {
    CHECK(error_of(result.read(), values) <= tolerance_of(own.data));
    result.poison();
  };

  TestTensor y = like(grad_y);
  TestTensor grad_x = like(x);
  TestTensor grad_first = like(first);
  TestTensor grad_second = like(second);
  TestTensor grad_skip = like(skip);
  for_each_transform_candidate(
      stream,
      [&](const Stream& on) {
        using detail::Arg;
        const auto [name, of_x, of_first, of_second] = names_of(own.form);
        const std::array<Arg, 5> both{{{of_x + 5, x.input()},
                                       {of_first + 5, first.input()},
                                       {of_second + 5, second_input},
                                       {"skip", skip_input},
                                       option_of(own)}};
        detail::call(on, name, {Arg::group(both), {"y", y.view()}});
        detail::call(on, concat(name, "_backward").c_str(),
                     {Arg::group(both),
                      {"grad_y", grad_y.input()},
                      {of_x, grad_x.view()},
                      {of_first, grad_first.view()},
                      {of_second, second_input != nullptr ? &grad_second.view() : nullptr},
                      {"grad_skip", has_skip ? &grad_skip.view() : nullptr}});
      },
      [&] {
        compare(y, expected.y);
        compare(grad_x, expected.x);
        compare(grad_first, expected.first);
        compare(grad_second, expected.second);
        if (has_skip) compare(grad_skip, expected.skip);
      });
  if (own.form != FilterForm::taps) return;

  const TestTensor spectrum(stream, complex_of(own.data),
                            {own.channels, fftconv_spectrum_size(own.length)});
  detail::call(stream, "fftconv_spectrum",
               {{"k", first.input()},
                {"k_rev", second_input},
                {"spectrum", spectrum.view()},
                {"length", own.length}});
  detail::call(stream, "fftconv_prepared",
               {{"u", x.input()},
                {"spectrum", spectrum.input()},
                {"skip", skip_input},
                {"y", x.view()},
                {"gelu", own.gelu},
                {"length", own.length}});
  compare(x, expected.y);
}

}  // namespace

DEVICE_TEST("fftconv: the shortest signals") {
  for (const int64_t length : {1, 2, 3}) check(stream, {length, 2 * length, length});
}

DEVICE_TEST("fftconv: every placement, and filters of any length") {
  for (const Placement placement : kPlacements) {
    check(stream, {.length = 37, .first_taps = 37, .gelu = true, .placement = placement});
    check(stream, {.length = 64, .first_taps = 128, .second_taps = 100, .placement = placement});
  }
}

DEVICE_TEST("fftconv: every placement of signals that are transformed in blocks") {
  for (const Placement placement : kPlacements) {
    check(stream, {.length = 2053, .first_taps = 40, .gelu = true, .placement = placement});
    check(stream, {.length = 2053, .first_taps = 40, .second_taps = 9, .placement = placement});
  }
}

DEVICE_TEST("fftconv: filters on each side of the last causal length") {
  for (const int64_t taps : {1029, 1030, 1031, 1032})
    check(stream, {.length = 1030, .first_taps = taps, .batch = 1, .channels = 1});
}

DEVICE_TEST("fftconv: an empty batch has gradients of zero") {
  check(stream, {.length = 37, .first_taps = 5, .second_taps = 4, .batch = 0});
}
DEVICE_TEST("fftconv: 1024 samples") {
  check(stream, {.length = 1024, .first_taps = 1024, .batch = 5, .channels = 7});
}
DEVICE_TEST("fftconv: 8000 samples") { check(stream, {8000, 300, 20}); }
DEVICE_TEST("fftconv: 16384 samples") {
  check(stream, {.length = 16384, .first_taps = 100, .batch = 1});
}
DEVICE_TEST("fftconv: 40000 samples") { check(stream, {40000, 30, 30, FilterForm::taps, true}); }
DEVICE_TEST("fftconv: doubles") {
  for (const int64_t length : {100, 5000})
    check(stream, {length, 150, 20, FilterForm::taps, true, DType::f64});
}
DEVICE_TEST("fftconv: f16") { check(stream, {100, 100, 20, FilterForm::taps, true, DType::f16}); }
DEVICE_TEST("fftconv: bf16 with float taps") {
  check(stream, {100, 100, 20, FilterForm::taps, true, DType::bf16, DType::f32});
  check(stream, {3001, 100, 0, FilterForm::taps, false, DType::bf16, DType::f32});
}

DEVICE_TEST("fftconv: circulant and Toeplitz matrices") {
  for (const int64_t n : {1, 37, 64}) {
    check(stream, {n, n, 0, FilterForm::circulant});
    check(stream, {n, n, 0, FilterForm::transposed_circulant});
    for (const int64_t rows : {1, 50, 64}) check(stream, {n, rows, n, FilterForm::toeplitz});
  }
}

DEVICE_TEST("fftconv: Toeplitz matrices of which one side spans several blocks") {
  check(stream, {2100, 30, 2100, FilterForm::toeplitz});
  check(stream, {30, 2100, 30, FilterForm::toeplitz});
}

DEVICE_TEST("fftconv: the reference vectors") {
  auto file = VectorFile::open_or_skip(stream, "fftconv");
  if (!file) return;
  const bool gelu = file->argument("gelu") == "true";
  const auto& u = file->input("input");
  const auto& k = file->input("param.k");
  const auto& k_rev = file->input("param.k_rev");
  const auto& skip = file->input("param.D");
  detail::call(stream, "fftconv",
               {{"u", u},
                {"k", k},
                {"k_rev", k_rev},
                {"skip", skip},
                {"y", file->output("output")},
                {"gelu", gelu}});
  detail::call(stream, "fftconv_backward",
               {{"u", u},
                {"k", k},
                {"k_rev", k_rev},
                {"skip", skip},
                {"gelu", gelu},
                {"grad_y", file->input("grad_output")},
                {"grad_u", file->output("grad.input")},
                {"grad_k", file->output("grad.k")},
                {"grad_k_rev", file->output("grad.k_rev")},
                {"grad_skip", file->output("grad.D")}});
  file->check_outputs();
}

DEVICE_TEST("fftconv: typed calls with one filter for all the signals") {
  const Buffer<float> taps(stream, {2}, std::vector<float>{1, 2});
  const Buffer<float> x(stream, {2, 2}, std::vector<float>{1, 10, 100, 1000});
  Buffer<float> y(stream.device(), {2, 2});
  const auto holds = [&](const Values& expected) {
    const std::vector<float> values = y.download(stream);
    return error_of({values.begin(), values.end()}, expected) <= tolerance_of(DType::f32);
  };
  circulant_multiply(stream, taps.view(), x.view(), y.view());
  CHECK(holds({21, 12, 2100, 1200}));
  circulant_multiply_backward(stream, x.view(), taps.view(), x.view(), {.x = y.view()});
  CHECK(holds({21, 12, 2100, 1200}));
  toeplitz_multiply(stream, taps.view(), taps.view(), x.view(), y.view());
  CHECK(holds({21, 12, 2100, 1200}));
  toeplitz_multiply_backward(stream, x.view(), taps.view(), taps.view(), x.view(), {.x = y.view()});
  CHECK(holds({21, 12, 2100, 1200}));
  fftconv_backward(stream, x.view(), x.view(), taps.view(), {.u = y.view()});
  CHECK(holds({21, 10, 2100, 1000}));
  fftconv(stream, x.view(), taps.view(), y.view());
  CHECK(holds({1, 12, 100, 1200}));
  Buffer<c64> spectrum(stream.device(), {fftconv_spectrum_size(2)});
  fftconv_spectrum(stream, taps.view(), 2, spectrum.view(), {.k_rev = taps.view()});
  fftconv(stream, x.view(), spectrum.view(), y.view());
  CHECK(holds({22, 22, 2200, 2200}));
}
