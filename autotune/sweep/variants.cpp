#include "autotune/sweep/variants.hpp"

#include <structjit/butterfly.hpp>
#include <structjit/fft.hpp>
#include <structjit/fftconv.hpp>
#include <structjit/welch.hpp>

namespace structjit::sweep {
namespace {

void set_up_reference(Contender& own, Twiddles& /*twiddles*/) {
  const Task& task = own.task;
  const std::int64_t length = task.output_length();
  const auto results = std::make_shared<std::vector<Exact>>(task.batch() * length);
  own.call = [&task, length, results](const Stream& /*stream*/) {
    for (std::int64_t row = 0; row < task.batch(); ++row)
      task.compute(row, std::span(*results).subspan(row * length, length));
  };
  own.error = [&task, results] { return task.error_by_definition(*results); };
  own.runs_on_host = true;
  own.row.memory_bytes = task.batch() * (task.input_length() + length) * sizeof(Exact);
  own.row.note = "float64, on one core of the host";
}

/// The first `bins` of the taps' spectrum.
TensorView<const c64> kept_spectrum(Contender& own, std::int64_t bins) {
  std::vector<c64> values;
  Contender::append_as(values, own.task.taps_spectrum().first(bins));
  return own.constant({bins}, values);
}

void set_up_welch(Contender& own, const WelchTensors<float>& tensors) {
  own.call = [x = own.input<float>(), power = own.output<float>(), size = own.task.size(),
              tensors](const Stream& on) { welch(on, x, power, {.nperseg = size}, tensors); };
}

void set_up_fft(Contender& own, Twiddles& /*twiddles*/) {
  const Direction direction = own.task.direction();
  if (direction == Direction::welch) {
    set_up_welch(own, {});
  } else if (direction == Direction::filter) {
    const std::int64_t bins = own.task.size() / 2 + 1;
    own.call = [x = own.input<float>(), y = own.output<float>(), gains = kept_spectrum(own, bins),
                before = own.signals<c64>(bins), after = own.signals<c64>(bins)](const Stream& on) {
      rfft(on, x, before);
      diag_mult(on, gains, before, after);
      irfft(on, after, y);
    };
  } else {
    own.call = [x = own.input<c64>(), y = own.output<c64>(), direction](const Stream& on) {
      direction == Direction::forward ? fft(on, x, y) : ifft(on, x, y);
    };
  }
}

void set_up_fused(Contender& own, Twiddles& /*twiddles*/) {
  // fftconv takes lags modulo twice the length, so the taps twice over make it circular.
  const std::int64_t size = own.task.size();
  std::vector<float> twice;
  for (int copy = 0; copy < 2; ++copy) Contender::append_as(twice, own.task.taps());
  const Buffer<float> taps(own.stream, {2 * size}, twice);
  const TensorView<c64> spectrum = own.tensor<c64>({fftconv_spectrum_size(size)});
  fftconv_spectrum(own.stream, taps.view(), size, spectrum);
  own.stream.synchronize();
  own.call = [x = own.input<float>(), y = own.output<float>(), spectrum](const Stream& on) {
    fftconv(on, x, spectrum, y);
  };
}

void transform_by(const Stream& stream, const TensorView<const c64>& twiddle,
                  const TensorView<const c64>& x, const TensorView<c64>& y) {
  bit_reverse(stream, x, y);
  butterfly_multiply(stream, twiddle, y, y);
}

template <Origin kOrigin>
void set_up_butterfly(Contender& own, Twiddles& twiddles) {
  const auto twiddle_for = [&](bool inverse) {
    const LearnedButterfly butterfly = twiddles.get(kOrigin, inverse);
    own.row.training_steps += butterfly.training_steps;
    own.row.parameters += 2 * butterfly.twiddle.size();
    return own.constant(butterfly.shape(), butterfly.twiddle);
  };
  if (kOrigin == Origin::f16 || kOrigin == Origin::int8) own.row.note = "held and run as float";
  const Direction direction = own.task.direction();
  const TensorView<const c64> twiddle = twiddle_for(direction == Direction::inverse);
  if (direction == Direction::welch) {
    set_up_welch(own, {.twiddle = twiddle});
  } else if (direction == Direction::filter) {
    const std::int64_t size = own.task.size();
    own.call = [twiddle, back = twiddle_for(true), x = own.input<c64>(), y = own.output<c64>(),
                gains = kept_spectrum(own, size),
                product = own.signals<c64>(size)](const Stream& on) {
      transform_by(on, twiddle, x, y);
      diag_mult(on, gains, y, product);
      transform_by(on, back, product, y);
    };
  } else {
    own.call = [twiddle, x = own.input<c64>(), y = own.output<c64>()](const Stream& on) {
      transform_by(on, twiddle, x, y);
    };
  }
}

constexpr double kFloatBound = tolerance_of(DType::f32);
/// A step of int8 is 16 times that of f16 just below 1, and does not shrink towards 0.
constexpr double kInt8Bound = 5e-2;

constexpr auto kVariants = std::to_array<Variant>({
    {"reference", "baseline", tolerance_of(DType::f64), set_up_reference},
    {"fft", "baseline", kFloatBound, set_up_fft},
    {"butterfly", "baseline", kFloatBound, set_up_butterfly<Origin::exact>},
    {"learned", "trained", kFloatBound, set_up_butterfly<Origin::learned>},
    {"f16", "rounded", tolerance_of(DType::f16), set_up_butterfly<Origin::f16>},
    {"int8", "rounded", kInt8Bound, set_up_butterfly<Origin::int8>},
    {"fused", "fused", kFloatBound, set_up_fused, /*only_filters=*/true},
});

}  // namespace

std::span<const Variant> variants() { return kVariants; }

}  // namespace structjit::sweep
