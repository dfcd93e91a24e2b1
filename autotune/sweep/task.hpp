#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/ops/learned/fourier.hpp"

namespace structjit::sweep {

enum class Direction {
  forward,  ///< The DFT of complex signals.
  inverse,
  welch,   ///< SciPy's defaults, on real signals of eight segments.
  filter,  ///< The circular convolution of real signals with taps whose spectrum is kept.
};

/// In the order of Direction. These spellings are stored in files.
inline constexpr std::array<std::string_view, 4> kDirectionNames{"forward", "inverse", "welch",
                                                                 "filter"};

/// Throws an Error unless the host has this much memory free. Asking for more can end the process.
void require_host_memory(double bytes);

/// One cell's seeded signals, and their results in float64. `size` is a power of two.
class Task {
 public:
  Task(Direction direction, std::int64_t size, std::int64_t batch, std::uint64_t seed);

  [[nodiscard]] Direction direction() const { return direction_; }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::int64_t batch() const { return batch_; }
  [[nodiscard]] std::int64_t input_length() const;
  [[nodiscard]] std::int64_t output_length() const;

  /// Float holds these exactly.
  [[nodiscard]] std::span<const Exact> signal(std::int64_t row) const;
  [[nodiscard]] std::span<const Exact> taps() const { return taps_; }

  [[nodiscard]] std::span<const Exact> taps_spectrum() const { return taps_spectrum_; }

  /// The reference: one row's result, by the host's FFT.
  void compute(std::int64_t row, std::span<Exact> result) const;

  /// The largest error in the whole batch's results, over the reference's largest value.
  template <class T>
  [[nodiscard]] double error_of(const std::vector<T>& results) const {
    double largest = 0;
    for (std::size_t i = 0; i < results.size(); ++i)
      largest = worse(largest, std::norm(Exact(results[i]) - expected_[i % expected_.size()]));
    return std::sqrt(largest) / peak_;
  }

  /// The same for a sample of them against the defining sums, which checks the reference itself.
  [[nodiscard]] double error_by_definition(std::span<const Exact> results) const;

 private:
  /// NaN is the worst.
  static double worse(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }

  [[nodiscard]] Exact define(std::int64_t row, std::int64_t position) const;
  [[nodiscard]] std::vector<Exact> windowed_segment(std::int64_t row, std::int64_t number) const;
  [[nodiscard]] double weight_of_bin(std::int64_t bin) const;

  Direction direction_;
  std::int64_t size_;
  std::int64_t batch_;
  ops::learned::HostFourier forward_;
  ops::learned::HostFourier inverse_;
  std::vector<Exact> taps_;
  std::vector<Exact> taps_spectrum_;
  /// Both hold a few rows, which the batch repeats.
  std::vector<Exact> signals_;
  std::vector<Exact> expected_;
  double peak_ = 0;
};

}  // namespace structjit::sweep
