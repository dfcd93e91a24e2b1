"""The transforms of scipy.fft along one axis.

Each takes any length up to 2**24, or for type 1 about half of that, and in PyTorch is
differentiable any number of times. As in SciPy, 16-bit data is transformed in single precision and
integers in double.
"""

import operator
from typing import Any

from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import (
    NORMS,
    Norm,
    as_array,
    by_parts,
    check_points,
    checked_axis,
    choice,
    is_complex,
    is_precise_tensor,
    precise_type,
    promoted,
    real_length,
    trigonometric_options,
    with_extent,
)
from structjit._flops import real_fft
from structjit._operation import Operation
from structjit._schema import Batch, Linear, Options, Tensors, autocast_up
from structjit._splits import other_axes


def fft(x: ArrayT, n: int | None = None, axis: int = -1, norm: Norm = None) -> ArrayT:
    """The discrete Fourier transform, as `scipy.fft.fft`.

    Args:
        x: Real or complex data.
        n: `x` is padded with zeros, or cut, to this length.
        axis: The axis to transform.
        norm: Which direction is divided by n: "backward" (the default), "forward", or with
            "ortho" both by its square root.
    """
    result: ArrayT = _call(_FFT, x, n, axis, norm)
    return result


def ifft(x: ArrayT, n: int | None = None, axis: int = -1, norm: Norm = None) -> ArrayT:
    """The inverse of `fft`, with the same arguments."""
    result: ArrayT = _call(_IFFT, x, n, axis, norm)
    return result


def rfft(x: ArrayT, n: int | None = None, axis: int = -1, norm: Norm = None) -> ArrayT:
    """The first n // 2 + 1 frequencies of the `fft` of real data."""
    result: ArrayT = _call(_RFFT, x, n, axis, norm)
    return result


def irfft(x: ArrayT, n: int | None = None, axis: int = -1, norm: Norm = None) -> ArrayT:
    """The inverse of `rfft`. `n` is the result's length, which for m frequencies is 2 (m - 1)."""
    result: ArrayT = _call(_IRFFT, x, n, axis, norm)
    return result


def dct(
    x: ArrayT,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """The discrete cosine transform of type 1 to 4, as `scipy.fft.dct`.

    `orthogonalize` weighs the constant term so that the rows are orthogonal. Its default is true
    with norm="ortho" only. The other arguments are those of `fft`.
    """
    result: ArrayT = _trigonometric(_DCT, x, n, axis, norm, type, orthogonalize)
    return result


def dst(
    x: ArrayT,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """The discrete sine transform of type 1 to 4, as `scipy.fft.dst`. See `dct`."""
    result: ArrayT = _trigonometric(_DST, x, n, axis, norm, type, orthogonalize)
    return result


def idct(
    x: ArrayT,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """The inverse of `dct`, with the same arguments."""
    result: ArrayT = _trigonometric(_IDCT, x, n, axis, norm, type, orthogonalize)
    return result


def idst(
    x: ArrayT,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """The inverse of `dst`, with the same arguments."""
    result: ArrayT = _trigonometric(_IDST, x, n, axis, norm, type, orthogonalize)
    return result


def _trigonometric(
    transform: Operation,
    x: Array,
    n: int | None,
    axis: int,
    norm: Norm,
    type: int,
    orthogonalize: bool | None,
) -> Any:
    options = trigonometric_options(type, orthogonalize)
    return by_parts(lambda part: _call(transform, part, n, axis, norm, **options), x)


def _call(
    transform: Operation, x: Array, n: int | None, axis: int, norm: Norm, **options: Any
) -> Any:
    takes_complex = transform is _FFT or transform is _IFFT or transform is _IRFFT
    if not is_precise_tensor(x, takes_complex):
        x = as_array("x", x)
        if transform is _RFFT and is_complex(x):
            raise TypeError(f"x holds {x.dtype}, but must be real")
        x = promoted(x, takes_complex)
    shape = x.shape
    axis = len(shape) - 1 if shape and type(axis) is int and axis == -1 else checked_axis(x, axis)
    if n is None:
        n = real_length(shape[axis]) if transform is _IRFFT else shape[axis]
    elif not isinstance(n, int):
        n = operator.index(n)
    check_points(n)
    if norm is not None:
        options["norm"] = choice("norm", norm, NORMS)
    return transform.call(x, axis=axis, n=n, **options)


def _same_type(framework: Framework, options: Options, x: Array) -> Array:
    return framework.empty(x, with_extent(x, options["axis"], options["n"]))


def _other_type(framework: Framework, options: Options, x: Array) -> Array:
    """Half a spectrum from a real signal, or that signal from the half."""
    is_real, n = not is_complex(x), options["n"]
    shape = with_extent(x, options["axis"], n // 2 + 1 if is_real else n)
    return framework.empty_of(precise_type(x, is_real), x, shape)


def _flops(options: Options, tensors: Tensors) -> float:
    x, y = tensors["x"], tensors["y"]
    count = y.numel() // y.shape[options["axis"]]
    return float(count * real_fft(options["n"]) * (2 if is_complex(x) and is_complex(y) else 1))


# An exported program has lost the call's own promotion, if its example needed none.
_FFT, _IFFT, _RFFT, _IRFFT, _DCT, _DST, _IDCT, _IDST = (
    Operation(
        name,
        _other_type if "rfft" in name else _same_type,
        autocast=autocast_up,
        batch=Batch("x y"),
        split=other_axes("x y"),
        flops=_flops,
        linear=Linear(("x",)),
    )
    for name in ("fft", "ifft", "rfft", "irfft", "dct", "dst", "idct", "idst")
)
