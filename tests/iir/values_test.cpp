#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "tests/support/deployment.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {
namespace {

using Reals = std::vector<double>;

/// Sections in series. Each has `taps` coefficients of b, and then as many of a.
struct Design {
  std::size_t taps;
  Reals coefficients;
  bool is_fir = false;

  [[nodiscard]] std::size_t sections() const { return coefficients.size() / (2 * taps); }
  [[nodiscard]] std::size_t delays() const { return sections() * (taps - 1); }
};

/// Butterworth's poles, through the bilinear transform. The zeros lie at `notch` times the cut-off,
/// or else at the Nyquist frequency. Each section has a gain of 1 at 0.
Design low_pass(int order, double cut_off, double notch = 0) {
  using std::numbers::pi;
  Design design{3, {}};
  for (int pair = order / 2 - 1; pair >= 0; --pair) {
    const Exact analog =
        std::polar(std::tan(pi * cut_off / 2), pi / 2 + pi * (2 * pair + 1) / (2 * order));
    const Exact pole = (1.0 + analog) / (1.0 - analog);
    const double middle = notch == 0 ? 2 : -2 * std::cos(pi * cut_off * (notch + pair));
    const double gain = std::norm(1.0 - pole) / (2 + middle);
    design.coefficients.insert(design.coefficients.end(),
                               {gain, gain * middle, gain, 1, -2 * pole.real(), std::norm(pole)});
  }
  return design;
}

/// The same filter as one section.
Design multiplied_out(const Design& sos) {
  Design design{sos.delays() + 1, {}};
  for (const std::size_t first : {0, 3}) {
    Reals product(design.taps);
    product[0] = 1;
    for (std::size_t s = 0; s < sos.sections(); ++s) {
      const Reals before = std::exchange(product, Reals(design.taps));
      for (std::size_t i = 0; i < 3 * (2 * s + 1); ++i)
        product[i / 3 + i % 3] += before[i / 3] * sos.coefficients[6 * s + first + i % 3];
    }
    design.coefficients.insert(design.coefficients.end(), product.begin(), product.end());
  }
  return design;
}

/// The plain loop in the precision `Real`. `state` is [sections, order].
template <class Real>
std::vector<Real> loop(const Design& design, const std::vector<Real>& coefficients,
                       std::vector<Real> signal, std::vector<Real>& state) {
  const std::size_t order = design.taps - 1;
  for (Real& sample : signal) {
    for (std::size_t s = 0; s < design.sections(); ++s) {
      const Real* b = &coefficients[2 * s * design.taps];
      const Real* a = b + design.taps;
      Real* z = state.data() + s * order;
      const Real y = b[0] / a[0] * sample + (order > 0 ? z[0] : Real(0));
      for (std::size_t i = 1; i <= order; ++i) {
        const Real fed_back = design.is_fir ? Real(0) : a[i] / a[0] * y;
        z[i - 1] = b[i] / a[0] * sample - fed_back + (i < order ? z[i] : Real(0));
      }
      sample = y;
    }
  }
  return signal;
}

struct Case {
  Design design;
  bool is_sos = true;
  DType dtype = DType::f32;
  std::int64_t rows = 2;
  std::int64_t length = 20000;
  Placement placement = Placement::dense;
  double offset = 0;  ///< Of the data.
  double state_scale = 1;
};

/// Gives each row its own multiple of the first numerator.
class Scenario {
 public:
  Scenario(const Stream& stream, const Case& own)
      : case_(own),
        coefficients_(stream, own.dtype, coefficient_shape()),
        x_(stream, own.dtype, {own.rows, own.length}, own.placement),
        initial_(stream, own.dtype, state_shape(), Placement::padded) {
    Values all;
    for (std::int64_t row = 0; row < own.rows; ++row) {
      for (std::size_t i = 0; i < own.design.coefficients.size(); ++i) {
        all.emplace_back(own.design.coefficients[i] *
                         (i < own.design.taps ? 1 + static_cast<double>(row % 3) : 1));
      }
    }
    stored_coefficients_ = coefficients_.write(all);
    set_x(draw(x_.size(), 1, own.offset));
    stored_initial_ = initial_.write(draw(initial_.size(), own.state_scale));
  }

  Values draw(std::size_t count, double scale = 1, double offset = 0) {
    Values values = random_values(count, random_);
    for (Exact& value : values) value = value.real() * scale + offset;
    return values;
  }

  void set_x(const Values& values) { stored_x_ = x_.write(values); }
  [[nodiscard]] const Values& x() const { return stored_x_; }

  /// y and the final state, from the library.
  [[nodiscard]] std::array<Values, 2> run(const Stream& stream) const {
    const TestTensor y(stream, case_.dtype, x_.view().shape(), case_.placement);
    const TestTensor final_state(stream, case_.dtype, state_shape());
    const FilterOptions<void> options{.initial = initial_.input(),
                                      .final_state = final_state.view()};
    if (case_.is_sos) {
      sosfilt(stream, coefficients_.input(), x_.input(), y.view(), options);
    } else {
      lfilter(stream, half(coefficients_.view(), 0), half(coefficients_.view(), 1), x_.input(),
              y.view(), options);
    }
    return {y.read(), final_state.read()};
  }

  /// The same from the plain loop, with one of x, the state and the coefficients moved by i *
  /// change.
  template <class Real>
  [[nodiscard]] std::array<Values, 2> expected(int moved = -1, const Values& change = {}) const {
    const auto size = [&](const Values& values) { return values.size() / rows(); };
    const auto number = [&](int which, const Values& values, std::size_t at) {
      if constexpr (std::is_same_v<Real, Exact>) {
        return Exact(values[at].real(), which == moved ? kTiny * change[at].real() : 0);
      } else {
        return static_cast<Real>(values[at].real());
      }
    };
    const std::size_t order = case_.design.taps - 1;
    std::array<Values, 2> results{Values(), Values(stored_initial_.size())};
    for (std::size_t row = 0; row < rows(); ++row) {
      const auto place = [&](std::size_t i) {
        return (i / order * rows() + row) * order + i % order;
      };
      std::vector<Real> signal(size(stored_x_));
      std::vector<Real> state(size(stored_initial_));
      std::vector<Real> coefficients(size(stored_coefficients_));
      for (std::size_t i = 0; i < signal.size(); ++i)
        signal[i] = number(0, stored_x_, row * signal.size() + i);
      for (std::size_t i = 0; i < state.size(); ++i)
        state[i] = number(1, stored_initial_, place(i));
      for (std::size_t i = 0; i < coefficients.size(); ++i)
        coefficients[i] = number(2, stored_coefficients_, row * coefficients.size() + i);
      for (const Real& y : loop(case_.design, coefficients, signal, state))
        results[0].emplace_back(y);
      for (std::size_t i = 0; i < state.size(); ++i) results[1][place(i)] = Exact(state[i]);
    }
    return results;
  }

  /// Under every Config, the error is at most twice the loop's, or a few roundings.
  void check_values(const Stream& stream) const {
    const bool is_single = case_.dtype == DType::f32;
    const auto exact = expected<long double>();
    const auto plain = is_single ? expected<float>() : expected<double>();
    const auto call = [&](const Stream& own) { static_cast<void>(run(own)); };
    for_each_candidate(stream, call, [&](const Stream& own) {
      const auto results = run(own);
      const double roundings = is_single ? 2e-7 : 4e-16;
      const double allowed = std::max(2 * error_of(plain[0], exact[0]), roundings);
      CHECK(error_of(results[0], exact[0]) <= allowed);
      // The state is a few numbers, whose errors do not average out.
      CHECK(error_of(results[1], exact[1]) <= 10 * std::max(allowed, error_of(plain[1], exact[1])));
    });
  }

  /// Each gradient, along a random direction, against the complex-step derivative of the loop.
  void check_gradients(const Stream& stream, bool of_coefficients) {
    TestTensor grad_y(stream, case_.dtype, x_.view().shape(), case_.placement);
    TestTensor grad_final(stream, case_.dtype, state_shape());
    const std::array weights{grad_y.write(draw(grad_y.size())),
                             grad_final.write(draw(grad_final.size()))};
    const std::array<TestTensor, 3> gradients{
        {{stream, case_.dtype, x_.view().shape(), case_.placement},
         {stream, case_.dtype, state_shape()},
         {stream, case_.dtype, coefficient_shape()}}};
    const auto wanted = [&](const TensorView<void>& view) {
      return of_coefficients ? std::optional(view) : std::nullopt;
    };
    if (case_.is_sos) {
      sosfilt_backward(stream, grad_y.input(), coefficients_.input(), gradients[0].view(),
                       {.x = x_.input(),
                        .initial = initial_.input(),
                        .grad_final = grad_final.input(),
                        .grad_sos = wanted(gradients[2].view()),
                        .grad_initial = gradients[1].view()});
    } else {
      lfilter_backward(stream, grad_y.input(), half(coefficients_.view(), 0),
                       half(coefficients_.view(), 1), gradients[0].view(),
                       {.x = x_.input(),
                        .initial = initial_.input(),
                        .grad_final = grad_final.input(),
                        .grad_b = wanted(half(gradients[2].view(), 0)),
                        .grad_a = wanted(half(gradients[2].view(), 1)),
                        .grad_initial = gradients[1].view()});
    }
    for (int which = 0; which < (of_coefficients ? 3 : 2); ++which) {
      const Values gradient = gradients[static_cast<std::size_t>(which)].read();
      const Values direction = draw(gradient.size());
      const auto moved = expected<Exact>(which, direction);
      double difference = 0;
      double squares = 0;
      for (std::size_t i = 0; i < gradient.size(); ++i) {
        const bool is_unused =
            which == 2 && case_.design.is_fir && i % (2 * case_.design.taps) > case_.design.taps;
        if (is_unused) continue;
        difference += gradient[i].real() * direction[i].real();
        squares += std::norm(gradient[i]);
      }
      for (const std::size_t result : {0, 1}) {
        for (std::size_t i = 0; i < moved[result].size(); ++i)
          difference -= weights[result][i].real() * moved[result][i].imag() / kTiny;
      }
      CAPTURE(which);
      CHECK(std::abs(difference) <=
            (case_.dtype == DType::f32 ? 1e-5 : 1e-12) * std::sqrt(squares));
    }
  }

 private:
  static constexpr double kTiny = 1e-40;

  [[nodiscard]] std::size_t rows() const { return static_cast<std::size_t>(case_.rows); }
  [[nodiscard]] std::int64_t taps() const { return static_cast<std::int64_t>(case_.design.taps); }
  [[nodiscard]] std::int64_t sections() const {
    return static_cast<std::int64_t>(case_.design.sections());
  }
  [[nodiscard]] Dims coefficient_shape() const { return {case_.rows, sections(), 2 * taps()}; }
  [[nodiscard]] Dims state_shape() const {
    return case_.is_sos ? Dims{sections(), case_.rows, 2} : Dims{case_.rows, taps() - 1};
  }

  /// b or a.
  [[nodiscard]] TensorView<void> half(const TensorView<void>& both, int which) const {
    return {both.device(),
            both.dtype(),
            static_cast<char*>(both.data()) + which * taps() * size_of(both.dtype()),
            {case_.rows, which == 1 && case_.design.is_fir ? 1 : taps()},
            {2 * taps(), 1}};
  }

  Case case_;
  std::mt19937_64 random_{1};  // NOLINT(cert-msc51-cpp): the tests are seeded.
  TestTensor coefficients_;
  TestTensor x_;
  TestTensor initial_;
  Values stored_coefficients_;
  Values stored_x_;
  Values stored_initial_;
};

void check(const Stream& stream, const Case& own) {
  INFO(own.dtype, ", ", own.design.delays(), " delays, ", own.rows, " by ", own.length);
  Scenario(stream, own).check_values(stream);
}

Design fir() { return {4, {0.5, -1, 0.25, 2, 2, 0, 0, 0}, true}; }

DEVICE_TEST("iir: narrow filters are as accurate as the plain loop") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    check(stream, {.design = low_pass(8, 0.001), .dtype = dtype, .state_scale = 1e-5});
    check(stream,
          {.design = low_pass(8, 0.002, 1.5), .dtype = dtype, .offset = 3, .state_scale = 0});
    // The last is too ill-conditioned to scan.
    for (const double cut_off : {0.3, 0.05, dtype == DType::f32 ? 0.01 : 0.0005}) {
      check(stream, {.design = multiplied_out(low_pass(4, cut_off)),
                     .is_sos = false,
                     .dtype = dtype,
                     .state_scale = 0});
    }
  }
  check(stream, {.design = low_pass(24, 0.002), .state_scale = 0});
}

/// The same filter, mirrored about half the Nyquist frequency.
Design high_pass(int order, double cut_off) {
  Design design = low_pass(order, 1 - cut_off);
  for (std::size_t i = 1; i < design.coefficients.size(); i += 3) design.coefficients[i] *= -1;
  return design;
}

// The loop's error is then a few roundings, which cancel for some of these filters and levels.
DEVICE_TEST("iir: constants and impulses are as accurate as in the plain loop") {
  constexpr std::int64_t kLength = 9000;
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double cut_off : {0.002, 0.05, 0.1, 0.3, 0.6}) {
      for (const Design& design : {low_pass(8, cut_off), high_pass(8, cut_off)}) {
        Scenario scenario(
            stream,
            {.design = design, .dtype = dtype, .rows = 1, .length = kLength, .state_scale = 0});
        for (const double level : {1.0, 0.37, -2.9}) {
          INFO(dtype, ", cut-off ", cut_off, ", level ", level);
          Values x(kLength, level);
          scenario.set_x(x);
          scenario.check_values(stream);
          std::ranges::fill(x, 0);
          x[100] = level;
          scenario.set_x(x);
          scenario.check_values(stream);
        }
      }
    }
  }
}

DEVICE_TEST("iir: lengths at the edges of spans and tiles, and more tiles than a look-back") {
  for (const std::int64_t length : {0, 1, 37, 512, 513, 8192, 8196, 16383})
    check(stream, {.design = low_pass(8, 0.2), .rows = 3, .length = length});
  check(stream, {.design = low_pass(8, 0.001), .rows = 1, .length = 300000, .state_scale = 0});
}

DEVICE_TEST("iir: any strides, and more rows than a block takes") {
  for (const Placement placement : {Placement::dense, Placement::offset, Placement::transposed,
                                    Placement::flipped, Placement::sparse}) {
    check(stream, {.design = low_pass(8, 0.2), .rows = 131, .length = 44, .placement = placement});
    check(stream, {.design = low_pass(8, 0.2), .length = 8300, .placement = placement});
  }
}

DEVICE_TEST("iir: a plain gain, an FIR filter and the highest order") {
  check(stream, {.design = {1, {3, 2}, true}, .is_sos = false, .length = 1000});
  check(stream, {.design = fir(), .is_sos = false});
  Design comb{33, Reals(66, 0.01)};
  comb.coefficients[33] = 1;
  comb.coefficients[65] = -0.6;
  check(stream, {.design = comb, .is_sos = false, .dtype = DType::f64, .length = 2500});
}

DEVICE_TEST("iir: unstable filters and NaN give what the plain loop gives") {
  const auto check_finite_part = [&](const Case& own, std::size_t first, std::size_t nan_at) {
    Scenario scenario(stream, own);
    Values x = scenario.x();
    std::fill_n(x.begin(), first, 0);
    if (nan_at > 0) x[nan_at] = NAN;
    scenario.set_x(x);
    Values y = scenario.run(stream)[0];
    Values plain = scenario.expected<float>()[0];
    std::size_t mismatches = 0;
    for (std::size_t i = 0; i < y.size(); ++i) {
      mismatches += std::isfinite(y[i].real()) != std::isfinite(plain[i].real()) ? 1 : 0;
      if (!std::isfinite(plain[i].real())) y[i] = plain[i] = 0;
    }
    CHECK(mismatches == 0);
    CHECK(error_of(y, plain) <= 1e-5);
  };
  Design unstable = low_pass(8, 0.2);
  unstable.coefficients.back() = 4;
  check_finite_part({.design = unstable, .state_scale = 0}, 19950, 0);
  check_finite_part({.design = low_pass(8, 0.2)}, 0, 9000);
  check_finite_part({.design = fir(), .is_sos = false}, 0, 8190);
}

DEVICE_TEST("iir: gradients of the data, the state and the coefficients") {
  Design scaled = low_pass(8, 0.3);
  for (double& coefficient : scaled.coefficients) coefficient *= 0.5;
  for (const bool of_coefficients : {false, true}) {
    for (const Case& own : std::vector<Case>{
             {.design = scaled, .length = 8400},
             {.design = scaled, .length = 8401, .placement = Placement::transposed},
             {.design = scaled, .length = 1},
             {.design = scaled, .length = 40},
             {.design = multiplied_out(low_pass(4, 0.3)), .is_sos = false, .dtype = DType::f64},
             {.design = fir(), .is_sos = false, .length = 2500}}) {
      INFO(own.design.delays(), " delays, length ", own.length);
      Scenario(stream, own).check_gradients(stream, of_coefficients);
    }
  }
}

DEVICE_TEST("iir: typed views, in place, with the same bits every time") {
  using Floats = std::vector<float>;
  constexpr std::int64_t kLength = 20000;
  const Buffer<float> b(stream, {1}, Floats{1});
  const Buffer<float> a(stream, {2}, Floats{1, -1});
  Buffer<float> signal(stream, {kLength}, Floats(kLength, 1));
  Buffer<float> state(stream, {1}, Floats{5});
  lfilter(stream, b.view(), a.view(), signal.view(), signal.view(),
          {.initial = state.view(), .final_state = state.view()});
  Floats counts(kLength);
  std::iota(counts.begin(), counts.end(), 6.0F);
  CHECK(signal.download(stream) == counts);
  CHECK(state.download(stream) == Floats{kLength + 5});

  const Scenario scenario(stream, {.design = low_pass(8, 0.001)});
  CHECK(scenario.run(stream) == scenario.run(stream));
}

DEVICE_TEST("iir: a program is recorded, tuned and preseeded") {
  const auto program = [](std::int64_t length) {
    return [=](const Stream& own) {
      Scenario(own, {.design = low_pass(2, 0.3), .length = length}).check_gradients(own, true);
    };
  };
  check_deployment(stream, 3, program(600), program(3000));
}

}  // namespace
}  // namespace structjit::testing
