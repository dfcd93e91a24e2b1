#include "runtime/ops/fft/filter.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

std::int64_t structjit::fftconv_spectrum_size(std::int64_t length) {
  if (length < 0 || length > ops::fft::kLongestSignal) {
    fail(ErrorCode::invalid_argument, "the signals have a length of ", length,
         ", but a convolution takes 0 to ", ops::fft::kLongestSignal);
  }
  return ceil_power_of_two(std::max<std::int64_t>(length, 2));
}

namespace structjit::ops::fft {

using detail::FilterForm;
using kernels::Signals;

std::int64_t length_of(const Argument& tensor) {
  return tensor ? (*tensor.shape)[tensor.rank() - 1] : 0;
}

void check_absent(const Argument& tensor) {
  if (tensor)
    fail(ErrorCode::invalid_argument, tensor.name, " is given, but this filter has no use for it");
}

Filter::Filter(FilterForm form, const Argument& first, const Argument& second,
               std::int64_t input_length)
    : form_(form), first_(first), second_(second), input_length_(input_length) {
  if (first.rank() != 1 && first.rank() != 2) {
    fail(ErrorCode::invalid_argument, first.name, " has shape ", *first.shape,
         ", but needs [channels, taps] or [taps]");
  }
  points_ = std::max(fftconv_spectrum_size(input_length), fftconv_spectrum_size(output_length()));
  check_dtype(second, first);
  if (form == FilterForm::taps) {
    check_taps(first);
    if (second) check_taps(second);
  } else if (form == FilterForm::toeplitz) {
    if (!second) fail(ErrorCode::invalid_argument, "a Toeplitz matrix needs its first row");
    check_shape(second, shape(input_length), "the channels of column and the length of x");
  } else {
    check_absent(second);
    if (form == FilterForm::spectrum)
      check_spectrum(first);
    else
      check_shape(first, shape(input_length), "with the length of x");
  }
}

std::int64_t Filter::output_length() const {
  return form_ == FilterForm::toeplitz ? length_of(first_) : input_length_;
}

void Filter::check_spectrum(const Argument& spectrum) const {
  check_shape(spectrum, shape(points_), "for signals of this length");
  if (spectrum.has_elements() && (*spectrum.strides)[spectrum.rank() - 1] != 1) {
    fail(ErrorCode::unsupported_layout, spectrum.name, " has strides ", *spectrum.strides,
         ", but its last stride must be 1");
  }
}

Signals Filter::signals(const Argument& tensor) {
  if (!tensor.has_elements()) return {};
  return {const_cast<void*>(tensor.data), 0, broadcast_stride(tensor, 0, 2),
          (*tensor.strides)[tensor.rank() - 1], static_cast<int>(length_of(tensor))};
}

kernels::Taps Filter::taps(const Argument& first, const Argument& second) const {
  const auto length = static_cast<int>(input_length_);
  if (form_ == FilterForm::circulant) return {signals(first), {}, length, false};
  if (form_ == FilterForm::transposed_circulant) return {{}, signals(first), length, false};
  return {signals(first), signals(second), length + static_cast<int>(output_length()),
          form_ == FilterForm::toeplitz};
}

void Filter::transform(Launcher& launcher, const Signals& spectrum) const {
  kernels::ConvolutionArguments call{};
  call.count = {1, channels()};
  call.input.length = static_cast<int>(input_length_);
  call.output.length = static_cast<int>(output_length());
  call.taps = taps(first_, second_);
  call.spectrum = spectrum;
  launcher.run(kConvolution.erase({first_.dtype, false, kernels::ConvolutionPass::spectrum, points_,
                                   1, channels()}),
               &call);
}

Signals Filter::spectrum(Launcher& launcher) const {
  if (form_ == FilterForm::spectrum) return signals(first_);
  void* memory = launcher.scratch(channels() * points_ * size_of(complex_of(first_.dtype)));
  const Signals made = dense_signals(memory, {1, channels()}, points_);
  transform(launcher, made);
  return made;
}

Dims Filter::shape(std::int64_t length) const {
  return with_extent(first_, first_.rank() - 1, length);
}

void Filter::check_taps(const Argument& taps) const {
  if (taps.rank() != first_.rank() || *taps.shape != shape(length_of(taps)) ||
      length_of(taps) > 2 * input_length_) {
    fail(ErrorCode::invalid_argument, taps.name, " has shape ", *taps.shape, ", but needs ",
         shape(2 * input_length_), " or fewer taps, for signals of length ", input_length_);
  }
}

}  // namespace structjit::ops::fft
