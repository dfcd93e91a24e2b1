// Follows the envelope of a recording on the best device, and reports how that went.
//
//   structjit_envelope [FILE.wav]

#include <sndfile.hh>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numbers>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr double kTimeConstantSeconds = 0.01;
constexpr double kTolerance = 1e-5;

/// The speed is measured on copies of the signal that come to this many samples, to outgrow caches.
constexpr std::int64_t kBatchSamples = std::int64_t{1} << 25;

struct Signal {
  std::vector<float> samples;  ///< [frames, channels]
  std::int64_t channels;
  int rate;

  [[nodiscard]] std::int64_t frames() const { return std::ssize(samples) / channels; }
};

Signal read_signal(const std::string& path) {
  SndfileHandle file(path);
  if (file.error() != 0)
    throw std::runtime_error("could not read " + path + ": " + file.strError());
  Signal signal{{}, file.channels(), file.samplerate()};
  // A header can claim any length, so the file is read to its real end instead.
  std::vector<float> block(static_cast<std::size_t>(4096 * signal.channels));
  while (const sf_count_t count = file.read(block.data(), std::ssize(block))) {
    signal.samples.insert(signal.samples.end(), block.begin(), block.begin() + count);
  }
  if (signal.samples.empty()) throw std::runtime_error(path + " has no samples");
  if (!std::ranges::all_of(signal.samples, [](float sample) { return std::isfinite(sample); })) {
    throw std::runtime_error(path + " has a sample that is not finite");
  }
  return signal;
}

/// Ten seconds of a tone that swells and fades.
Signal generate_signal() {
  Signal signal{std::vector<float>(480000), 1, 48000};
  for (std::size_t i = 0; i < signal.samples.size(); ++i) {
    const double phase = 2 * std::numbers::pi * static_cast<double>(i) / signal.rate;
    signal.samples[i] =
        static_cast<float>(std::sin(440 * phase) * std::pow(std::sin(0.35 * phase), 2));
  }
  return signal;
}

double seconds_per_call(const sj::Stream& stream, int calls, const std::function<void()>& call) {
  stream.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  stream.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

double warm_seconds(const sj::Stream& stream, const std::function<void()>& call) {
  call();
  double best = INFINITY;
  for (int round = 0; round < 3; ++round) best = std::min(best, seconds_per_call(stream, 10, call));
  return best;
}

double error_against_float64(const std::vector<float>& y, const std::vector<float>& x, double c,
                             std::size_t channels) {
  std::vector<double> states(channels);
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    double& state = states[i % channels];
    state = c * state + x[i];
    error += std::pow(y[i] - state, 2);
    norm += state * state;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

void draw(const std::vector<float>& envelope) {
  constexpr std::string_view kLevels = " .:-=+*#";
  const std::size_t columns = std::min<std::size_t>(64, envelope.size());
  const float peak = std::max(std::ranges::max(envelope), 1e-30F);
  std::printf("envelope       |");
  for (std::size_t column = 0; column < columns; ++column) {
    const auto edge = [&](std::size_t i) {
      return &envelope.front() + i * envelope.size() / columns;
    };
    const float level = *std::max_element(edge(column), edge(column + 1)) / peak;
    std::putchar(kLevels[static_cast<std::size_t>(std::lround(level * (kLevels.size() - 1)))]);
  }
  std::printf("|\n");
}

void report_speed(const sj::Stream& stream, const std::vector<float>& rectified,
                  const sj::TensorView<const float>& c, const Signal& signal) {
  const std::int64_t copies = std::max<std::int64_t>(kBatchSamples / std::ssize(rectified), 1);
  std::vector<float> batch;
  for (std::int64_t i = 0; i < copies; ++i)
    batch.insert(batch.end(), rectified.begin(), rectified.end());
  const sj::Buffer<float> x(stream, {copies, signal.frames(), signal.channels}, batch);
  sj::Buffer<float> y(stream.device(), x.shape());

  const double scan = warm_seconds(
      stream, [&] { sj::linear_recurrence(stream, x.view(), c, y.view(), {.axis = 1}); });
  const double copy = warm_seconds(stream, [&] { y.copy_from(stream, x); });
  const double gigabytes = 2e-9 * sizeof(float) * static_cast<double>(x.size());
  std::printf(
      "speed          %.0f GB/s on %ld copies at once; the limit, a plain copy, is %.0f GB/s\n",
      gigabytes / scan, copies, gigabytes / copy);
}

bool follow_envelope(const Signal& signal) {
  const sj::Stream stream = sj::Stream::create(sj::best_device());
  const sj::DeviceInfo device = sj::device_info(stream.device());
  std::printf("device         %s: %s\n", to_string(stream.device()).c_str(), device.model.c_str());
  std::printf("signal         %ld frames of %ld channel(s) at %d Hz\n", signal.frames(),
              signal.channels, signal.rate);

  const auto decay = static_cast<float>(std::exp(-1 / (kTimeConstantSeconds * signal.rate)));
  std::vector<float> rectified = signal.samples;
  for (float& sample : rectified) sample = (1 - decay) * std::abs(sample);
  const sj::Buffer<float> x(stream, {signal.frames(), signal.channels}, rectified);
  const sj::Buffer<float> c(stream, {}, std::vector{decay});
  sj::Buffer<float> y(stream.device(), x.shape());
  const auto follow = [&](const sj::Stream& on) {
    sj::linear_recurrence(on, x.view(), c.view(), y.view(), {.axis = 0});
  };

  const double cold = seconds_per_call(stream, 1, [&] { follow(stream); });
  const sj::Stats stats = sj::stats();
  std::printf("configuration  %s\n", sj::prepare(stream, follow).front().config.c_str());
  std::printf("cold call      %.1f ms: %lu kernel(s) compiled, %lu read from the cache\n",
              1e3 * cold, stats.compiles, stats.disk_hits);
  std::printf("warm call      %.1f us\n", 1e6 * warm_seconds(stream, [&] { follow(stream); }));
  report_speed(stream, rectified, c.view(), signal);

  const std::vector<float> envelope = y.download(stream);
  const double error =
      error_against_float64(envelope, rectified, decay, static_cast<std::size_t>(signal.channels));
  std::printf("error          %.1e against float64 (%s)\n", error,
              error <= kTolerance ? "good" : "TOO LARGE");
  draw(envelope);
  return error <= kTolerance;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2) throw std::runtime_error("give one sound file at most");
  return follow_envelope(argc == 2 ? read_signal(argv[1]) : generate_signal()) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
