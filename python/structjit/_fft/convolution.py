"""Long convolutions of real signals, and the matrices that they multiply by."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import precise_type, with_extent
from structjit._flops import convolution, real_fft, rows_of
from structjit._operation import Operation
from structjit._schema import Arrays, Batch, Join, Linear, Options, Tensors, autocast_up, like_input
from structjit._splits import leading_axes
from structjit._user.epilogue import WithEpilogue
from structjit._user.function import Function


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
    epilogue: Function | None = None,
) -> ArrayT:
    """Computes y[t] = sum over s of (k[(t - s) % 2L] + k_rev[(s - t) % 2L]) u[s] + D u[t].

    In PyTorch it has every derivative, in every tensor.

    Args:
        u: Real signals, [..., channels, L].
        k: [channels, taps], with at most 2L taps; with at most L it is causal. It may be float32
            beside 16-bit data. One filter of [taps] serves all the signals. Or a kept spectrum.
        D: One value for each channel of `k`: [channels], or [] beside one filter of [taps].
        gelu: Pass the sum through the GELU, in its form with erf.
        k_rev: Taps for the samples to come, with the channels and the type of `k`.
        epilogue: `epilogue(value, row, column)` gives each element of the result, after the GELU.
            The column is t, and the row counts the signals. With one there are first derivatives
            only.
    """
    result: ArrayT
    if not isinstance(k, FilterSpectrum):
        result = (
            _FFTCONV.call(u, k, k_rev, D, gelu=bool(gelu))
            if epilogue is None
            else _FFTCONV_WITH_EPILOGUE.call(u, k, k_rev, D, gelu=bool(gelu), epilogue=epilogue)
        )
        return result
    if k_rev is not None:
        raise ValueError("k_rev is given, but a kept spectrum holds its own")
    result = (
        _PREPARED.call(u, k.values, D, gelu=bool(gelu), length=k.length)
        if epilogue is None
        else _PREPARED_WITH_EPILOGUE.call(
            u, k.values, D, gelu=bool(gelu), length=k.length, epilogue=epilogue
        )
    )
    return result


def fftconv_spectrum(k: ArrayT, length: int, *, k_rev: ArrayT | None = None) -> FilterSpectrum:
    """Transforms a filter once, for any number of `fftconv` calls on signals of `length` samples.

    The spectrum passes no gradient back to the filter, so detach one that needs a gradient.
    """
    length = operator.index(length)
    return FilterSpectrum(_SPECTRUM.call(k, k_rev, length=length), length)


def circulant_multiply(
    column: ArrayT, x: ArrayT, *, transposed: bool = False, epilogue: Function | None = None
) -> ArrayT:
    """Computes y[k] = sum over t of column[(k - t) % n] x[t] along the last axis, for real data.

    `column` is [n], or [channels, n] beside an `x` of [..., channels, n]. `epilogue` is as in
    `fftconv`.
    """
    result: ArrayT = (
        _CIRCULANT.call(x, column, transposed=bool(transposed))
        if epilogue is None
        else _CIRCULANT_WITH_EPILOGUE.call(
            x, column, transposed=bool(transposed), epilogue=epilogue
        )
    )
    return result


def toeplitz_multiply(
    column: ArrayT, row: ArrayT | None, x: ArrayT, *, epilogue: Function | None = None
) -> ArrayT:
    """Computes y[k] = sum over t of (column[k - t] if k >= t else row[t - k]) x[t], for real data.

    The result is as long as `column`, and `x` as `row`. Without a row the matrix is symmetric.
    Channels and `epilogue` are as in `circulant_multiply`.
    """
    inputs = x, column, column if row is None else row
    result: ArrayT = (
        _TOEPLITZ.call(*inputs)
        if epilogue is None
        else _TOEPLITZ_WITH_EPILOGUE.call(*inputs, epilogue=epilogue)
    )
    return result


def _rectangular(
    framework: Framework, options: Options, x: Array, column: Array, row: Array
) -> Array:
    has_axes = x.ndim > 0 and column.ndim > 0
    return framework.empty(x, with_extent(x, -1, column.shape[-1]) if has_axes else x.shape)


def _spectrum(framework: Framework, options: Options, k: Array, k_rev: Array) -> Array:
    length = int(options["length"])
    if not 0 <= length <= 2**24:
        raise ValueError(f"length is {length}, but must be from 0 to 2**24")
    points = 1 << (max(length, 2) - 1).bit_length()
    return framework.empty_of(precise_type(k, True), k, (*k.shape[:-1], points))


def _autocast(dtype: Any, x: Array, *filters: Array) -> Arrays:
    is_mixed = any(f is not None and f.dtype != x.dtype for f in filters)
    return x, *(autocast_up(dtype, *filters) if is_mixed else filters)


def _gelu(options: Options) -> tuple[Options, Any] | None:
    from torch.nn.functional import gelu

    return (options | {"gelu": False}, gelu) if options.get("gelu") else None


def _skip_tangent(options: Options, inputs: Arrays, tangents: Arrays) -> Array:
    return (inputs[0] * tangents[2][..., None]).to(inputs[0].dtype)


def _has_channels(options: Options, shapes: Mapping[str, Sequence[int]]) -> bool:
    """Or else the examples would pass for the filter's channels."""
    data = shapes.get("u") or shapes["x"]
    return all(len(shape) <= len(data) for shape in shapes.values())


def _flops(options: Options, tensors: Tensors) -> float:
    y = tensors["y"]
    # A circulant matrix needs no padding.
    points = y.shape[-1] + (tensors["x" if "x" in tensors else "u"].shape[-1])
    if "column" in tensors and "row" not in tensors:
        points //= 2
    filters = sum(rows_of(tensors[name]) for name in ("k", "column") if name in tensors)
    return convolution(points, rows_of(y), filters)


def _convolution(name: str, results: Any, data: str, linear: Linear) -> Operation:
    filters = dict.fromkeys(("k", "k_rev", "spectrum", "column", "row"), 1)

    def each(join: Join, options: Options, tensors: Tensors) -> Tensors:
        """The examples become more channels, or the only ones."""
        axes = dict.fromkeys((data, "y", *filters), -2) | {"skip": -1}
        if tensors[operation.inputs[1].name].ndim == 2:
            tensors = {n: t.unsqueeze(axes[n.removeprefix("grad_")]) for n, t in tensors.items()}
        return join(operation, options, tensors, **axes)

    operation = Operation(
        name,
        results,
        autocast=_autocast,
        batch=Batch("u x y", applies=_has_channels, each=each),
        split=leading_axes(**{data: 1}, y=1, skip=0, **filters),
        flops=_flops,
        linear=linear,
    )
    return operation


_FFTCONV = _convolution(
    "fftconv", like_input(), "u", Linear(("u", "k k_rev skip"), activation=_gelu)
)
_PREPARED = _convolution(
    "fftconv_prepared",
    like_input(),
    "u",
    Linear(("u",), activation=_gelu, rules={"skip": _skip_tangent}),
)
_CIRCULANT = _convolution("circulant_multiply", like_input(), "x", Linear(("x", "column")))
_TOEPLITZ = _convolution("toeplitz_multiply", _rectangular, "x", Linear(("x", "column row")))
_FFTCONV_WITH_EPILOGUE = WithEpilogue(_FFTCONV)
_PREPARED_WITH_EPILOGUE = WithEpilogue(_PREPARED)
_CIRCULANT_WITH_EPILOGUE = WithEpilogue(_CIRCULANT)
_TOEPLITZ_WITH_EPILOGUE = WithEpilogue(_TOEPLITZ)
_SPECTRUM = Operation(
    "fftconv_spectrum",
    _spectrum,
    batch=Batch("k k_rev spectrum", axis=0, applies=lambda options, shapes: len(shapes["k"]) == 2),
    split=leading_axes(k=1, k_rev=1, spectrum=1),
    flops=lambda options, tensors: rows_of(tensors["k"]) * real_fft(2 * options["length"]),
)
