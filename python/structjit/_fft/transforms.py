"""The transforms of scipy.fft.

Each takes any length up to 2**24, and in PyTorch is differentiable any number of times. As in
SciPy, 16-bit data is transformed in single precision and integers in double.
"""

import operator
from typing import Any, Literal, TypeAlias

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import (
    as_array,
    autocast_up,
    checked_axis,
    choice,
    from_parts,
    is_complex,
    precise_type,
    promoted,
    with_extent,
)
from structjit._operation import Operation
from structjit._schema import Gradient

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None

# In the library's order.
_FFT, _IFFT, _RFFT, _IRFFT, _DCT, _DST = range(6)
_NORMS = ("backward", "ortho", "forward")
_LONGEST = 2**24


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
    """The discrete cosine transform of type 2, 3 or 4, as `scipy.fft.dct`.

    `orthogonalize` weighs the constant term so that the rows are orthogonal. Its default is true
    with norm="ortho" only. The other arguments are those of `fft`.
    """
    result: ArrayT = _call(_DCT, x, n, axis, norm, type, orthogonalize)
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
    """The discrete sine transform of type 2, 3 or 4, as `scipy.fft.dst`. See `dct`."""
    result: ArrayT = _call(_DST, x, n, axis, norm, type, orthogonalize)
    return result


def _call(
    kind: int,
    x: Array,
    n: int | None,
    axis: int,
    norm: Norm,
    type: int = 2,
    orthogonalize: bool | None = None,
) -> Any:
    x = as_array("x", x)
    if kind >= _RFFT and kind != _IRFFT and is_complex(x):
        if kind == _RFFT:
            raise TypeError(f"x holds {x.dtype}, but must be real")
        real = _call(kind, x.real, n, axis, norm, type, orthogonalize)
        return from_parts(real, _call(kind, x.imag, n, axis, norm, type, orthogonalize))
    axis = checked_axis(x, axis)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if kind == _IRFFT else x.shape[axis]
    elif not isinstance(n, int):
        n = operator.index(n)
    if n < 1 or n > _LONGEST:
        raise ValueError(f"the transform has n = {n} points, but needs 1 to {_LONGEST}")
    return _TRANSFORM.call(
        promoted(x, kind < _DCT and kind != _RFFT),
        n // 2 + 1 if kind == _RFFT else n,
        False,
        kind,
        2 + choice("type", type, (2, 3, 4)),
        axis,
        n,
        0 if norm is None else choice("norm", norm, _NORMS),
        norm == "ortho" if orthogonalize is None else bool(orthogonalize),
    )


def _transform(
    framework: Framework,
    x: Array,
    length: int,
    adjoint: bool,
    kind: int,
    type: int,
    axis: int,
    *options: int,
) -> Array:
    shape = with_extent(x, axis, length)
    if kind in (_RFFT, _IRFFT):
        y = framework.empty_of(precise_type(x, not is_complex(x)), x, shape)
    else:
        y = framework.empty(x, shape)
    framework.launch(_native.transform, (x,), (y,), kind, adjoint, type, axis, *options)
    return y


def _save(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    x, _, adjoint, kind, type, axis, *options = inputs
    ctx.adjoint_arguments = x.shape[axis], not adjoint, kind, type, axis, *options


def _differentiate(ctx: Any, grad_y: Array) -> tuple[Array | None, ...]:
    return _TRANSFORM.call(grad_y, *ctx.adjoint_arguments), *[None] * len(ctx.adjoint_arguments)


_TRANSFORM: Operation = Operation(
    "fourier_transform(Tensor x, SymInt length, bool adjoint, int kind, int type, int axis,"
    " SymInt n, int norm, bool orthogonalize) -> Tensor",
    _transform,
    Gradient(_save, _differentiate),
    autocast_up,
)
