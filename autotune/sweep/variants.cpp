#include "autotune/sweep/variants.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <structjit/butterfly.hpp>
#include <structjit/fft.hpp>
#include <structjit/fftconv.hpp>
#include <structjit/welch.hpp>

#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/learned/saved_butterfly.hpp"

namespace structjit::sweep {
namespace {

/// The device's own pool, with a count of the most that was out at once. It serves one thread.
class ScratchMeter final : public Allocator {
 public:
  void* allocate(std::size_t bytes, const Stream& stream) override {
    const StreamState& state = StreamState::of(stream);
    held_ += bytes;
    peak_ = std::max(peak_, held_);
    return state.backend->allocate_scratch(state.queue(), bytes);
  }

  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept override {
    const StreamState& state = StreamState::of(stream);
    held_ -= bytes;
    state.backend->free_scratch(state.native_queue, data);
  }

  [[nodiscard]] std::size_t peak() const { return peak_; }

 private:
  std::size_t held_ = 0;
  std::size_t peak_ = 0;
};

std::span<float> parts_of(std::vector<c64>& twiddle) {
  return {reinterpret_cast<float*>(twiddle.data()), 2 * twiddle.size()};
}

void round_to_f16(std::span<float> parts) {
  for (float& part : parts) {
    f16 stored{};
    write_element(DType::f16, &stored, 0, part);
    part = static_cast<float>(read_element(DType::f16, &stored, 0).real());
  }
}

void round_to_int8(std::span<float> parts) {
  const auto [least, most] = std::ranges::minmax(parts);
  const float step = std::max(-least, most) / 127;
  for (float& part : parts) part = std::round(part / step) * step;
}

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

void Contender::measure(double seconds) {
  constexpr double kMostTimings = 7;
  constexpr double kMostCalls = 1e6;
  constexpr double kShortestCall = 1e-9;
  call(stream);
  const double measured_error = error();

  const auto meter = std::make_shared<ScratchMeter>();
  call(stream.with_allocator(meter));
  row.memory_bytes += meter->peak();

  const double affordable = seconds / std::max(seconds_per_call(1), kShortestCall);
  const auto calls = static_cast<int>(std::clamp(affordable / kMostTimings, 1.0, kMostCalls));
  std::vector<double> timings(static_cast<std::size_t>(std::clamp(affordable, 1.0, kMostTimings)));
  for (double& timing : timings) timing = seconds_per_call(calls);
  row.seconds = autotune::median(timings);
  row.timings = static_cast<int>(timings.size());
  row.judge(measured_error);
}

double Contender::seconds_per_call(int calls) const {
  const auto work = [&] {
    for (int i = 0; i < calls; ++i) call(stream);
  };
  if (runs_on_host) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  return state.backend->time(state.native_queue, work) / calls;
}

LearnedButterfly Twiddles::get(Origin origin, bool inverse) {
  LearnedButterfly butterfly{ops::learned::checked_size("a butterfly's size", size_)};
  // Training keeps the twiddle, its gradient and two moments, and has copies on the device.
  constexpr double kMostCopies = 8;
  require_host_memory(kMostCopies * static_cast<double>(2 * size_ * butterfly.shape()[2]) *
                      sizeof(c64));
  if (origin == Origin::learned) {
    std::optional<LearnedButterfly>& trained = trained_[inverse ? 1 : 0];
    if (!trained) trained = learn_fft(stream_, size_, {inverse, training_});
    return *trained;
  }
  butterfly.twiddle = ops::learned::HostFourier(size_, inverse).twiddle();
  if (origin == Origin::f16) round_to_f16(parts_of(butterfly.twiddle));
  if (origin == Origin::int8) round_to_int8(parts_of(butterfly.twiddle));
  return butterfly;
}

std::span<const Variant> variants() { return kVariants; }

}  // namespace structjit::sweep
