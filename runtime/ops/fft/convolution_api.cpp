#include <structjit/fftconv.hpp>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/ops/common/rows.hpp"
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
namespace {

using namespace parameters;
using kernels::ConvolutionPass;
using kernels::Signals;

constexpr Parameter taps(std::string_view name) {
  return input(name).of(Holds::data_or_wide).gradient();
}

constexpr std::array kFftconv{input("u").gradient(),
                              taps("k"),
                              taps("k_rev").typed_like("k").optional(),
                              taps("skip").optional(),
                              common::kEpilogueParameter,
                              output("y").may_be("u").gradient(),
                              flag("gelu").by_default(false)};
constexpr std::array kPrepared{input("u").gradient(),
                               input("spectrum").of(Holds::complex),
                               taps("skip").optional(),
                               common::kEpilogueParameter,
                               output("y").may_be("u").gradient(),
                               flag("gelu").by_default(false),
                               integer("length")};
constexpr std::array kSpectrum{input("k"), input("k_rev").optional(),
                               output("spectrum").of(Holds::complex), integer("length")};
constexpr std::array kCirculant{input("x").gradient(), taps("column"), common::kEpilogueParameter,
                                output("y").may_be("x").gradient(),
                                flag("transposed").by_default(false)};
constexpr std::array kToeplitz{input("x").gradient(), taps("column"),
                               taps("row").typed_like("column"), common::kEpilogueParameter,
                               output("y").may_be("x").gradient()};

/// What a filter's two tensors are.
enum class FilterForm {
  taps,      ///< k and k_rev.
  spectrum,  ///< The result of fftconv_spectrum, and nothing.
  circulant,
  transposed_circulant,
  toeplitz,  ///< The first column and the first row.
};

std::int64_t length_of(const Argument& tensor) { return tensor ? tensor.extent(-1) : 0; }

/// The checked filter of a call, for signals of `input_length` samples.
/// Its two tensors must outlive it.
class Filter {
 public:
  Filter(FilterForm form, const Argument& first, const Argument& second, std::int64_t input_length);

  [[nodiscard]] bool has_channels() const { return first_.rank() == 2; }
  [[nodiscard]] std::int64_t channels() const { return has_channels() ? (*first_.shape)[0] : 1; }
  [[nodiscard]] std::int64_t points() const { return points_; }
  [[nodiscard]] std::int64_t output_length() const;

  void check_spectrum(const Argument& spectrum) const;

  /// A tensor of [channels, length] or [length].
  static Signals signals(const Argument& tensor);

  /// The taps that two tensors in the places of `first` and `second` make.
  [[nodiscard]] kernels::Taps taps(const Argument& first, const Argument& second) const;

  void transform(Launcher& launcher, const Signals& spectrum) const;

  /// The one that was given, or else one that is made now in scratch.
  [[nodiscard]] Signals spectrum(Launcher& launcher) const;

 private:
  [[nodiscard]] Dims shape(std::int64_t length) const;
  void check_taps(const Argument& taps) const;

  FilterForm form_;
  const Argument& first_;
  const Argument& second_;
  std::int64_t input_length_;
  std::int64_t points_ = 0;
};

Filter::Filter(FilterForm form, const Argument& first, const Argument& second,
               std::int64_t input_length)
    : form_(form), first_(first), second_(second), input_length_(input_length) {
  if (first.rank() != 1 && first.rank() != 2) {
    fail(ErrorCode::invalid_argument, first.name, " has shape ", *first.shape,
         ", but needs [channels, taps] or [taps]");
  }
  points_ = std::max(fftconv_spectrum_size(input_length), fftconv_spectrum_size(output_length()));
  if (form == FilterForm::taps) {
    check_taps(first);
    if (second) check_taps(second);
  } else if (form == FilterForm::toeplitz) {
    check_shape(second, shape(input_length), "the channels of column and the length of x");
  } else if (form == FilterForm::spectrum) {
    check_spectrum(first);
  } else {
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
  ConvolutionCall call{};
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

/// The arguments of either pass.
struct Convolution {
  FilterForm form;
  const Argument& result;  ///< y, or its gradient.
  WithGradient x;
  WithGradient first;
  WithGradient second{};
  WithGradient skip{};
  bool gelu = false;
};

Filter checked_filter(FilterForm form, const Argument& x, const Argument& first,
                      const Argument& second, const Argument& skip, const Argument& result) {
  if (x.rank() == 0)
    fail(ErrorCode::invalid_argument, x.name, " has shape [], but needs at least one axis");
  const Filter filter(form, first, second, length_of(x));
  if (filter.has_channels() && (x.rank() < 2 || (*x.shape)[x.rank() - 2] != filter.channels())) {
    fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape, ", but needs [..., ",
         filter.channels(), ", length], for the channels of ", first.name);
  }
  check_shape(skip, filter.has_channels() ? Dims{filter.channels()} : Dims{},
              filter.has_channels() ? "one value for each channel"
                                    : "since one filter serves all the signals");
  check_shape(result, with_extent(x, x.rank() - 1, filter.output_length()),
              "for this input and filter");
  return filter;
}

std::int64_t batch_of(const Argument& tensor, const Filter& filter) {
  std::int64_t batch = 1;
  for (int axis = 0; axis < tensor.rank() - (filter.has_channels() ? 2 : 1); ++axis)
    batch *= (*tensor.shape)[axis];
  return batch;
}

/// [batch, channels, length].
Signals data_signals(const Argument& tensor, const Filter& filter) {
  if (!tensor.has_elements()) return {nullptr, 0, 0, 1, static_cast<int>(length_of(tensor))};
  Signals signals = Filter::signals(tensor);
  if (!filter.has_channels()) signals.inner_stride = 0;
  signals.outer_stride = merged_stride(tensor, tensor.rank() - (filter.has_channels() ? 2 : 1));
  return signals;
}

kernels::Channels channels_of(const Argument& tensor, DType data) {
  if (!tensor) return {};
  return {const_cast<void*>(tensor.data), broadcast_stride(tensor, 0, 1), tensor.dtype != data};
}

auto problem_of(ConvolutionPass pass, DType data, const Filter& filter, kernels::SignalCount count,
                bool wide_taps = false, const UserCode* epilogue = nullptr) {
  return kConvolution.erase(
      {data, wide_taps, pass, filter.points(), count.outer, count.inner, epilogue});
}

void forward(const Stream& stream, const Filter& filter, const Convolution& tensors,
             const common::Epilogue& epilogue) {
  const Argument& x = tensors.x.tensor;
  ConvolutionCall call{};
  call.count = {batch_of(x, filter), filter.channels()};
  call.input = data_signals(x, filter);
  call.output = data_signals(tensors.result, filter);
  call.skip = channels_of(tensors.skip.tensor, x.dtype);
  call.epilogue = epilogue.arguments();
  const ConvolutionPass pass = tensors.gelu ? ConvolutionPass::gelu : ConvolutionPass::plain;
  execute(stream, [&](Launcher& launcher) {
    call.spectrum = filter.spectrum(launcher);
    launcher.run(problem_of(pass, x.dtype, filter, call.count, false, epilogue.code), &call);
  });
}

void backward(const Stream& stream, const Filter& filter, const Convolution& tensors) {
  const auto& [form, grad_y, x, first, second, skip, gelu] = tensors;
  const bool correlates = first.gradient.has_elements() || second.gradient.has_elements() ||
                          skip.gradient.has_elements();
  const bool propagates = x.gradient.has_elements();
  const DType data = x.tensor.dtype;
  ConvolutionCall given{};
  given.count = {batch_of(x.tensor, filter), filter.channels()};
  given.input = data_signals(x.tensor, filter);
  given.other = data_signals(grad_y, filter);
  given.skip = channels_of(skip.tensor, data);
  const Signals input_gradient = data_signals(x.gradient, filter);
  const bool activates = gelu && grad_y.has_elements();
  execute(stream, [&](Launcher& launcher) {
    ConvolutionCall call = given;
    if (propagates || activates) call.spectrum = filter.spectrum(launcher);
    void* before_gelu =
        launcher.scratch(activates ? element_count(*grad_y.shape) * size_of(data) : 0);
    call.output = dense_signals(before_gelu, call.count, filter.output_length());
    if (activates) {
      launcher.run(problem_of(ConvolutionPass::gelu_gradient, data, filter, call.count), &call);
      call.other = call.output;
    }
    if (correlates) {
      ConvolutionCall correlation = call;
      correlation.taps = filter.taps(first.gradient, second.gradient);
      correlation.skip = channels_of(skip.gradient, data);
      const bool wide_taps = is_16_bit(data) && first.tensor.dtype != data;
      launcher.run(problem_of(ConvolutionPass::correlation, data, filter, call.count, wide_taps),
                   &correlation);
    }
    if (propagates) {
      call.input = call.other;
      call.output = input_gradient;
      call.adjoint = true;
      launcher.run(problem_of(ConvolutionPass::plain, data, filter, call.count), &call);
    }
  });
}

template <const auto& kParameters>
void convolve(const Call& call, const Convolution& tensors) {
  const Filter filter = checked_filter(tensors.form, tensors.x.tensor, tensors.first.tensor,
                                       tensors.second.tensor, tensors.skip.tensor, tensors.result);
  if (!call.writes()) return;
  if (call.function().is_backward) {
    backward(call.stream(), filter, tensors);
  } else {
    forward(call.stream(), filter, tensors,
            common::Epilogue(call, Args<kParameters>::slot("epilogue"), tensors.result));
  }
}

void run_fftconv(const Call& call) {
  const Args<kFftconv> args(call);
  convolve<kFftconv>(
      call, {FilterForm::taps, args.of_pass("y"), args.with_gradient("u"), args.with_gradient("k"),
             args.with_gradient("k_rev"), args.with_gradient("skip"), args.get<bool>("gelu")});
}

void run_prepared(const Call& call) {
  const Args<kPrepared> args(call);
  // Many lengths have spectra of one shape, but not the same values.
  if (const auto length = args.get<std::int64_t>("length");
      args["u"].rank() > 0 && args["u"].extent(-1) != length) {
    fail(ErrorCode::invalid_argument, "u has shape ", *args["u"].shape,
         ", but the spectrum is for a length of ", length);
  }
  convolve<kPrepared>(call, {FilterForm::spectrum,
                             args.of_pass("y"),
                             args.with_gradient("u"),
                             {args["spectrum"]},
                             {},
                             args.with_gradient("skip"),
                             args.get<bool>("gelu")});
}

void run_circulant(const Call& call) {
  const Args<kCirculant> args(call);
  convolve<kCirculant>(
      call,
      {args.get<bool>("transposed") ? FilterForm::transposed_circulant : FilterForm::circulant,
       args.of_pass("y"), args.with_gradient("x"), args.with_gradient("column")});
}

void run_toeplitz(const Call& call) {
  const Args<kToeplitz> args(call);
  convolve<kToeplitz>(call, {FilterForm::toeplitz, args.of_pass("y"), args.with_gradient("x"),
                             args.with_gradient("column"), args.with_gradient("row")});
}

void run_spectrum(const Call& call) {
  const Args<kSpectrum> args(call);
  const Filter filter(FilterForm::taps, args["k"], args["k_rev"], args.get<std::int64_t>("length"));
  filter.check_spectrum(args["spectrum"]);
  if (!call.writes()) return;
  execute(call.stream(), [&](Launcher& launcher) {
    filter.transform(launcher, Filter::signals(args["spectrum"]));
  });
}

}  // namespace

constexpr Schema kFftconvSchema{"fftconv", kReals, kFftconv, run_fftconv};
constexpr Schema kPreparedSchema{"fftconv_prepared", kReals, kPrepared, run_prepared};
constexpr Schema kSpectrumSchema{"fftconv_spectrum", kReals, kSpectrum, run_spectrum};
constexpr Schema kCirculantSchema{"circulant_multiply", kReals, kCirculant, run_circulant};
constexpr Schema kToeplitzSchema{"toeplitz_multiply", kReals, kToeplitz, run_toeplitz};

}  // namespace structjit::ops::fft
