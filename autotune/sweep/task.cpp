#include "autotune/sweep/task.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "core/host_limits.hpp"
#include "core/text.hpp"

namespace structjit::sweep {
namespace {

constexpr std::int64_t kSegments = 8;
/// It is odd, so no tile of rows lines up with another.
constexpr std::int64_t kDistinctRows = 7;

std::int64_t input_length_of(Direction direction, std::int64_t size) {
  return direction == Direction::welch ? (kSegments + 1) * size / 2 : size;
}

/// Returns `size` if the host has room for a Task, and for any one variant's tensors beside it.
std::int64_t size_that_fits(Direction direction, std::int64_t size, std::int64_t batch) {
  constexpr double kBytesPerSample = 64;
  constexpr double kRowsOfTables = 4;
  require_host_memory(kBytesPerSample * static_cast<double>(input_length_of(direction, size)) *
                      (static_cast<double>(batch) + kRowsOfTables));
  return size;
}

/// Multiples of 2^-23 between -1 and 1. The standard's distributions differ between libraries.
std::vector<Exact> random_samples(std::int64_t count, bool complex, std::mt19937_64& random) {
  const auto draw = [&] { return static_cast<double>(random() >> 40) * 0x1p-23 - 1; };
  std::vector<Exact> samples(count);
  for (Exact& sample : samples) sample = {draw(), complex ? draw() : 0};
  return samples;
}

Exact one_bin(const ops::learned::HostFourier& fourier, std::span<const Exact> values,
              std::int64_t bin) {
  Exact sum = 0;
  for (std::int64_t t = 0; t < fourier.size(); ++t) sum += fourier.root(bin * t) * values[t];
  return fourier.scale() * sum;
}

}  // namespace

void require_host_memory(double bytes) {
  const std::size_t free = available_host_memory();
  if (bytes <= static_cast<double>(free)) return;
  fail(ErrorCode::out_of_memory, "it needs about ", std::llround(bytes / 0x1p20),
       " MiB of host memory, but ", free >> 20, " MiB are free");
}

Task::Task(Direction direction, std::int64_t size, std::int64_t batch, std::uint64_t seed)
    : direction_(direction),
      size_(size_that_fits(direction, size, batch)),
      batch_(batch),
      forward_(size, /*inverse=*/false),
      inverse_(size, /*inverse=*/true) {
  std::mt19937_64 random(seed);
  if (direction == Direction::filter) {
    taps_spectrum_ = taps_ = random_samples(size, /*complex=*/false, random);
    forward_.transform(taps_spectrum_);
  }
  const std::int64_t rows = std::min(batch, kDistinctRows);
  signals_ = random_samples(rows * input_length(), direction <= Direction::inverse, random);
  expected_.resize(rows * output_length());
  for (std::int64_t row = 0; row < rows; ++row)
    compute(row, std::span(expected_).subspan(row * output_length(), output_length()));
  for (const Exact value : expected_) peak_ = std::max(peak_, std::abs(value));
}

std::int64_t Task::input_length() const { return input_length_of(direction_, size_); }

std::int64_t Task::output_length() const {
  return direction_ == Direction::welch ? size_ / 2 + 1 : size_;
}

std::span<const Exact> Task::signal(std::int64_t row) const {
  return std::span(signals_).subspan(row % kDistinctRows * input_length(), input_length());
}

void Task::compute(std::int64_t row, std::span<Exact> result) const {
  if (direction_ == Direction::welch) {
    std::ranges::fill(result, 0);
    for (std::int64_t number = 0; number < kSegments; ++number) {
      std::vector<Exact> segment = windowed_segment(row, number);
      forward_.transform(segment);
      for (std::int64_t bin = 0; bin < output_length(); ++bin)
        result[bin] += weight_of_bin(bin) * std::norm(segment[bin]);
    }
    return;
  }
  std::ranges::copy(signal(row), result.begin());
  if (direction_ != Direction::inverse) forward_.transform(result);
  for (std::size_t bin = 0; bin < taps_spectrum_.size(); ++bin) result[bin] *= taps_spectrum_[bin];
  if (direction_ != Direction::forward) inverse_.transform(result);
}

double Task::error_by_definition(std::span<const Exact> results) const {
  constexpr std::int64_t kSamples = 12;
  double largest = 0;
  for (std::int64_t sample = 0; sample < kSamples; ++sample) {
    const std::int64_t index = sample * (std::ssize(results) - 1) / (kSamples - 1);
    const Exact defined = define(index / output_length(), index % output_length());
    largest = worse(largest, std::abs(results[index] - defined));
  }
  return largest / peak_;
}

Exact Task::define(std::int64_t row, std::int64_t position) const {
  const std::span<const Exact> x = signal(row);
  Exact sum = 0;
  switch (direction_) {
    case Direction::forward: return one_bin(forward_, x, position);
    case Direction::inverse: return one_bin(inverse_, x, position);
    case Direction::welch:
      for (std::int64_t number = 0; number < kSegments; ++number)
        sum += std::norm(one_bin(forward_, windowed_segment(row, number), position));
      return weight_of_bin(position) * sum;
    case Direction::filter:
      for (std::int64_t t = 0; t < size_; ++t) sum += taps_[(position - t + size_) % size_] * x[t];
      break;
  }
  return sum;
}

std::vector<Exact> Task::windowed_segment(std::int64_t row, std::int64_t number) const {
  const std::span<const Exact> samples = signal(row).subspan(number * size_ / 2, size_);
  const Exact mean = std::reduce(samples.begin(), samples.end()) / static_cast<double>(size_);
  std::vector<Exact> segment(size_);
  for (std::int64_t t = 0; t < size_; ++t)
    segment[t] = (samples[t] - mean) * ((1 - forward_.root(t).real()) / 2);
  return segment;
}

double Task::weight_of_bin(std::int64_t bin) const {
  const double sides = bin == 0 || bin == size_ / 2 ? 1 : 2;
  const double squares_of_window = 3 * static_cast<double>(size_) / 8;
  return sides / squares_of_window / kSegments;
}

}  // namespace structjit::sweep
