"""Long convolutions of real signals, and the matrices that they multiply by."""

import operator
from typing import Any, NamedTuple

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import as_array, precise_type, with_extent
from structjit._operation import Operation
from structjit._schema import Gradient

# In the library's order.
_TAPS, _SPECTRUM, _CIRCULANT, _TRANSPOSED_CIRCULANT, _TOEPLITZ = range(5)


class FilterSpectrum(NamedTuple):
    """A filter that `fftconv_spectrum` has prepared for signals of `length` samples."""

    values: Array
    length: int


def fftconv(
    u: ArrayT,
    k: ArrayT | FilterSpectrum,
    D: ArrayT | None = None,
    *,
    gelu: bool = False,
    k_rev: ArrayT | None = None,
) -> ArrayT:
    """Computes y[t] = sum over s of (k[(t - s) % 2L] + k_rev[(s - t) % 2L]) u[s] + D u[t].

    In PyTorch it is differentiable once, in every tensor.

    Args:
        u: Real signals, [..., channels, L].
        k: [channels, taps], with at most 2L taps; with at most L it is causal. It may be float32
            beside 16-bit data. One filter of [taps] serves all the signals. Or a kept spectrum.
        D: One value for each channel of `k`: [channels], or [] beside one filter of [taps].
        gelu: Pass the sum through the GELU, in its form with erf.
        k_rev: Taps for the samples to come, with the channels and the type of `k`.
    """
    form, first = _TAPS, k
    if isinstance(k, FilterSpectrum):
        shape = as_array("u", u).shape
        if len(shape) == 0 or shape[-1] != k.length:
            raise ValueError(
                f"u has shape {list(shape)}, but the spectrum is for a length of {k.length}"
            )
        form, first = _SPECTRUM, k.values
    result: ArrayT = _FORWARD.call(u, first, k_rev, D, form, bool(gelu))
    return result


def fftconv_spectrum(k: ArrayT, length: int, *, k_rev: ArrayT | None = None) -> FilterSpectrum:
    """Transforms a filter once, for any number of `fftconv` calls on signals of `length` samples.

    The spectrum passes no gradient back to the filter, so detach one that needs a gradient.
    """
    length = operator.index(length)
    return FilterSpectrum(_PREPARE.call(k, k_rev, length), length)


def circulant_multiply(column: ArrayT, x: ArrayT, *, transposed: bool = False) -> ArrayT:
    """Computes y[k] = sum over t of column[(k - t) % n] x[t] along the last axis, for real data.

    `column` is [n], or [channels, n] beside an `x` of [..., channels, n].
    """
    form = _TRANSPOSED_CIRCULANT if transposed else _CIRCULANT
    result: ArrayT = _FORWARD.call(x, column, None, None, form, False)
    return result


def toeplitz_multiply(column: ArrayT, row: ArrayT | None, x: ArrayT) -> ArrayT:
    """Computes y[k] = sum over t of (column[k - t] if k >= t else row[t - k]) x[t], for real data.

    The result is as long as `column`, and `x` as `row`. Without a row the matrix is symmetric.
    Channels are as in `circulant_multiply`.
    """
    result: ArrayT = _FORWARD.call(
        x, column, column if row is None else row, None, _TOEPLITZ, False
    )
    return result


def _forward(
    framework: Framework, x: Array, first: Array, second: Array, skip: Array, form: int, gelu: bool
) -> Array:
    is_rectangular = form == _TOEPLITZ and x.ndim > 0 and first.ndim > 0
    y = framework.empty(x, with_extent(x, -1, first.shape[-1]) if is_rectangular else x.shape)
    framework.launch(_native.convolve, (x, first, second, skip), (y,), form, gelu)
    return y


def _backward(framework: Framework, grad_y: Array, *arguments: Any) -> tuple[Array | None, ...]:
    *inputs, wanted, form, gelu = arguments
    gradients = tuple(
        framework.empty(array, array.shape) if is_wanted else None
        for array, is_wanted in zip(inputs, wanted, strict=True)
    )
    framework.launch(_native.convolve_backward, (grad_y, *inputs), gradients, form, gelu)
    return gradients


def _prepare(framework: Framework, k: Array, k_rev: Array, length: int) -> Array:
    if not 0 <= length <= 2**24:
        raise ValueError(f"length is {length}, but must be from 0 to 2**24")
    points = 1 << (max(length, 2) - 1).bit_length()
    spectrum = framework.empty_of(precise_type(k, True), k, (*k.shape[:-1], points))
    framework.launch(_native.fftconv_spectrum, (k, k_rev), (spectrum,), length)
    return spectrum


def _save(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    *tensors, ctx.form, ctx.gelu = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, grad_y: Array) -> tuple[Array | None, ...]:
    # The dispatcher may leave trailing arguments that are None out of this.
    wanted = [*ctx.needs_input_grad, False, False][:4]
    if wanted[1] and ctx.form == _SPECTRUM:
        raise NotImplementedError("a kept spectrum has no gradient: pass the taps, or detach them")
    gradients = _BACKWARD.call(grad_y, *ctx.saved_tensors, wanted, ctx.form, ctx.gelu)
    pairs = zip(gradients, wanted, strict=True)
    return *(gradient if is_wanted else None for gradient, is_wanted in pairs), None, None


def _autocast(dtype: Any, x: Array, *arguments: Any) -> tuple[Any, ...]:
    *filters, form, gelu = arguments
    if any(f is not None and f.dtype != x.dtype for f in filters):
        filters = [f.float() if f is not None and f.dtype.itemsize == 2 else f for f in filters]
    return x, *filters, form, gelu


_FORWARD = Operation(
    "fftconv(Tensor x, Tensor taps, Tensor? reversed_taps, Tensor? skip, int form, bool gelu)"
    " -> Tensor",
    _forward,
    Gradient(_save, _differentiate),
    _autocast,
)
_BACKWARD = Operation(
    "fftconv_backward(Tensor grad_y, Tensor x, Tensor taps, Tensor? reversed_taps, Tensor? skip,"
    " bool[] wanted, int form, bool gelu) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
)
_PREPARE = Operation("fftconv_spectrum(Tensor k, Tensor? k_rev, int length) -> Tensor", _prepare)
