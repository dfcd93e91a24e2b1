#pragma once

#include <cstdint>

#include <structjit/fftconv.hpp>

#include "core/tensor_checks.hpp"
#include "fft/arguments.hpp"
#include "runtime/engine/plan.hpp"

namespace structjit::ops::fft {

/// The extent of the last axis, or 0 for a tensor that is absent.
std::int64_t length_of(const Argument& tensor);

/// Throws an Error if the tensor is given.
void check_absent(const Argument& tensor);

/// The checked filter of a call, for signals of `input_length` samples.
/// Its two tensors must outlive it.
class Filter {
 public:
  Filter(detail::FilterForm form, const Argument& first, const Argument& second,
         std::int64_t input_length);

  [[nodiscard]] bool has_channels() const { return first_.rank() == 2; }
  [[nodiscard]] std::int64_t channels() const { return has_channels() ? (*first_.shape)[0] : 1; }
  [[nodiscard]] std::int64_t points() const { return points_; }
  [[nodiscard]] std::int64_t output_length() const;

  void check_spectrum(const Argument& spectrum) const;

  /// A tensor of [channels, length] or [length].
  static kernels::Signals signals(const Argument& tensor);

  /// The taps that two tensors in the places of `first` and `second` make.
  [[nodiscard]] kernels::Taps taps(const Argument& first, const Argument& second) const;

  void transform(Launcher& launcher, const kernels::Signals& spectrum) const;

  /// The one that was given, or else one that is made now in scratch.
  [[nodiscard]] kernels::Signals spectrum(Launcher& launcher) const;

 private:
  [[nodiscard]] Dims shape(std::int64_t length) const;
  void check_taps(const Argument& taps) const;

  detail::FilterForm form_;
  const Argument& first_;
  const Argument& second_;
  std::int64_t input_length_;
  std::int64_t points_ = 0;
};

}  // namespace structjit::ops::fft
