#include <structjit/fftconv.hpp>

#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/fft/filter.hpp"
#include "runtime/ops/fft/schema.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::detail {
namespace {

using namespace ops::fft;
using kernels::ConvolutionArguments;
using kernels::ConvolutionPass;
using kernels::Signals;

struct Names {
  std::string_view x, first, second, grad_x, grad_first, grad_second;
};

Names names_of(FilterForm form) {
  if (form == FilterForm::taps) return {"u", "k", "k_rev", "grad_u", "grad_k", "grad_k_rev"};
  if (form == FilterForm::spectrum)
    return {"u", "spectrum", "k_rev", "grad_u", "grad_k", "grad_k_rev"};
  return {"x", "column", "row", "grad_x", "grad_column", "grad_row"};
}

/// Checks what both passes share. `result` is y or its gradient.
Filter checked_filter(FilterForm form, const Argument& x, const Argument& first,
                      const Argument& second, const Argument& skip, const Argument& result) {
  if (is_complex(x.dtype))
    fail(ErrorCode::invalid_type, x.name, " is ", x.dtype, ", but must be f32, f64, f16 or bf16");
  if (form == FilterForm::spectrum)
    check_has_dtype(first, complex_of(x.dtype), "to match u");
  else
    check_dtype_or_accumulator(first, x);
  check_dtype_or_accumulator(skip, x);
  check_dtype(result, x);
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
  std::int64_t merged = 1;
  for (int axis = tensor.rank() - (filter.has_channels() ? 3 : 2); axis >= 0; --axis) {
    if ((*tensor.shape)[axis] == 1) continue;
    const std::int64_t stride = (*tensor.strides)[axis];
    if (merged == 1) signals.outer_stride = stride;
    if (stride != merged * signals.outer_stride) {
      fail(ErrorCode::unsupported_layout, tensor.name, " has stride ", stride, " along axis ", axis,
           ", but needs ", merged * signals.outer_stride, " for its batch to be evenly spaced");
    }
    merged *= (*tensor.shape)[axis];
  }
  return signals;
}

kernels::Channels channels_of(const Argument& tensor, DType data) {
  if (!tensor) return {};
  return {const_cast<void*>(tensor.data), broadcast_stride(tensor, 0, 1), tensor.dtype != data};
}

auto problem_of(ConvolutionPass pass, DType data, const Filter& filter, kernels::SignalCount count,
                bool wide_taps = false) {
  return kConvolution.erase({data, wide_taps, pass, filter.points(), count.outer, count.inner});
}

void check_gradient(const Argument& gradient, const Argument& of) {
  if (!of) {
    check_absent(gradient);
    return;
  }
  check_dtype(gradient, of);
  check_shape(gradient, *of.shape, "the shape of its tensor");
}

}  // namespace

void fftconv_spectrum(const Stream& stream, std::int64_t length, const TensorView<const void>& k,
                      const TensorView<const void>* k_rev, const TensorView<void>& spectrum) {
  Argument forward("k", &k);
  Argument reversed("k_rev", k_rev);
  Argument output("spectrum", &spectrum);
  for (Argument* tensor : {&forward, &reversed, &output}) check_view(*tensor, stream.device());
  if (is_complex(k.dtype()))
    fail(ErrorCode::invalid_type, "k is ", k.dtype(), ", but must be f32, f64, f16 or bf16");
  check_has_dtype(output, complex_of(k.dtype()), "to match k");
  const Filter filter(FilterForm::taps, forward, reversed, length);
  filter.check_spectrum(output);
  check_disjoint(output, {&forward, &reversed});
  if (!output.has_elements()) return;
  execute(stream, [&](Launcher& launcher) { filter.transform(launcher, Filter::signals(output)); });
}

void convolve(const Stream& stream, ConvolutionMode mode, const TensorView<const void>& x,
              const TensorView<const void>& first, const TensorView<const void>* second,
              const TensorView<const void>* skip, const TensorView<void>& y) {
  const Names names = names_of(mode.form);
  Argument input(names.x, &x);
  Argument forward(names.first, &first);
  Argument reversed(names.second, second);
  Argument direct("skip", skip);
  Argument output("y", &y);
  for (Argument* tensor : {&input, &forward, &reversed, &direct, &output})
    check_view(*tensor, stream.device());
  const Filter filter = checked_filter(mode.form, input, forward, reversed, direct, output);
  check_disjoint_or_in_place(output, {&input});
  check_disjoint(output, {&forward, &reversed, &direct});
  if (!output.has_elements()) return;

  ConvolutionArguments call{};
  call.count = {batch_of(input, filter), filter.channels()};
  call.input = data_signals(input, filter);
  call.output = data_signals(output, filter);
  call.skip = channels_of(direct, x.dtype());
  const ConvolutionPass pass = mode.gelu ? ConvolutionPass::gelu : ConvolutionPass::plain;
  execute(stream, [&](Launcher& launcher) {
    call.spectrum = filter.spectrum(launcher);
    launcher.run(problem_of(pass, x.dtype(), filter, call.count), &call);
  });
}

void convolve_backward(const Stream& stream, ConvolutionMode mode,
                       const TensorView<const void>& grad_y, const TensorView<const void>& x,
                       const TensorView<const void>& first, const TensorView<const void>* second,
                       const TensorView<const void>* skip, const TensorView<void>* grad_x,
                       const TensorView<void>* grad_first, const TensorView<void>* grad_second,
                       const TensorView<void>* grad_skip) {
  const Names names = names_of(mode.form);
  Argument incoming("grad_y", &grad_y);
  Argument input(names.x, &x);
  Argument forward(names.first, &first);
  Argument reversed(names.second, second);
  Argument direct("skip", skip);
  Argument of_input(names.grad_x, grad_x);
  Argument of_forward(names.grad_first, grad_first);
  Argument of_reversed(names.grad_second, grad_second);
  Argument of_direct("grad_skip", grad_skip);
  for (Argument* tensor : {&incoming, &input, &forward, &reversed, &direct, &of_input, &of_forward,
                           &of_reversed, &of_direct})
    check_view(*tensor, stream.device());
  const Filter filter = checked_filter(mode.form, input, forward, reversed, direct, incoming);
  check_gradient(of_input, input);
  check_gradient(of_forward, mode.form == FilterForm::spectrum ? Argument() : forward);
  check_gradient(of_reversed, reversed);
  check_gradient(of_direct, direct);
  for (const Argument* gradient : {&of_input, &of_forward, &of_reversed, &of_direct})
    check_disjoint(*gradient, {&incoming, &input, &forward, &reversed, &direct});
  check_disjoint(of_input, {&of_forward, &of_reversed, &of_direct});
  check_disjoint(of_forward, {&of_reversed, &of_direct});
  check_disjoint(of_reversed, {&of_direct});
  const bool correlates =
      of_forward.has_elements() || of_reversed.has_elements() || of_direct.has_elements();
  const bool propagates = of_input.has_elements();
  if (!correlates && !propagates) return;

  const DType data = x.dtype();
  ConvolutionArguments given{};
  given.count = {batch_of(input, filter), filter.channels()};
  given.input = data_signals(input, filter);
  given.other = data_signals(incoming, filter);
  given.skip = channels_of(direct, data);
  const Signals input_gradient = data_signals(of_input, filter);
  const bool activates = mode.gelu && incoming.has_elements();
  execute(stream, [&](Launcher& launcher) {
    ConvolutionArguments call = given;
    if (propagates || activates) call.spectrum = filter.spectrum(launcher);
    void* before_gelu =
        launcher.scratch(activates ? element_count(grad_y.shape()) * size_of(data) : 0);
    call.output = dense_signals(before_gelu, call.count, filter.output_length());
    if (activates) {
      launcher.run(problem_of(ConvolutionPass::gelu_gradient, data, filter, call.count), &call);
      call.other = call.output;
    }
    if (correlates) {
      ConvolutionArguments correlation = call;
      correlation.taps = filter.taps(of_forward, of_reversed);
      correlation.skip = channels_of(of_direct, data);
      const bool wide_taps = is_16_bit(data) && first.dtype() != data;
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

}  // namespace structjit::detail
