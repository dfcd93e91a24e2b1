"""The transforms of scipy.fft along several axes. Types and derivatives are as along one."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import (
    NORMS,
    Norm,
    as_array,
    by_parts,
    check_points,
    choice,
    is_complex,
    precise_type,
    promoted,
    real_length,
    trigonometric_options,
)
from structjit._flops import real_fft
from structjit._operation import Operation
from structjit._promotion import integer
from structjit._schema import Batch, Linear, Options, Tensors, autocast_up
from structjit._splits import other_axes

Integers: TypeAlias = int | Sequence[int] | None


def fftn(x: ArrayT, s: Integers = None, axes: Integers = None, norm: Norm = None) -> ArrayT:
    """The discrete Fourier transform along several axes, as `scipy.fft.fftn`.

    Args:
        x: Real or complex data.
        s: Along each axis, `x` is padded with zeros or cut to this length. -1 leaves it as it is.
        axes: By default as many of the last as `s` has lengths, or else all.
        norm: As in `fft`.
    """
    result: ArrayT = _call(_FFTN, x, s, axes, norm)
    return result


def ifftn(x: ArrayT, s: Integers = None, axes: Integers = None, norm: Norm = None) -> ArrayT:
    """The inverse of `fftn`, with the same arguments."""
    result: ArrayT = _call(_IFFTN, x, s, axes, norm)
    return result


def rfftn(x: ArrayT, s: Integers = None, axes: Integers = None, norm: Norm = None) -> ArrayT:
    """The `fftn` of real data, with n // 2 + 1 frequencies along the last of the axes."""
    result: ArrayT = _call(_RFFTN, x, s, axes, norm)
    return result


def irfftn(x: ArrayT, s: Integers = None, axes: Integers = None, norm: Norm = None) -> ArrayT:
    """The inverse of `rfftn`. `s` is the result's shape, with the default of `irfft` at its end."""
    result: ArrayT = _call(_IRFFTN, x, s, axes, norm)
    return result


def fft2(x: ArrayT, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> ArrayT:
    """`fftn`, by default along the last two axes."""
    result: ArrayT = _call(_FFTN, x, s, axes, norm)
    return result


def ifft2(x: ArrayT, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> ArrayT:
    """`ifftn`, by default along the last two axes."""
    result: ArrayT = _call(_IFFTN, x, s, axes, norm)
    return result


def rfft2(x: ArrayT, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> ArrayT:
    """`rfftn`, by default along the last two axes."""
    result: ArrayT = _call(_RFFTN, x, s, axes, norm)
    return result


def irfft2(x: ArrayT, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> ArrayT:
    """`irfftn`, by default along the last two axes."""
    result: ArrayT = _call(_IRFFTN, x, s, axes, norm)
    return result


def dctn(
    x: ArrayT,
    type: int = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """`dct` along several axes, which are chosen as in `fftn`."""
    options = trigonometric_options(type, orthogonalize)
    result: ArrayT = by_parts(lambda part: _call(_DCTN, part, s, axes, norm, **options), x)
    return result


def idctn(
    x: ArrayT,
    type: int = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """The inverse of `dctn`, with the same arguments."""
    options = trigonometric_options(type, orthogonalize)
    result: ArrayT = by_parts(lambda part: _call(_IDCTN, part, s, axes, norm, **options), x)
    return result


def dstn(
    x: ArrayT,
    type: int = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """`dst` along several axes, which are chosen as in `fftn`."""
    options = trigonometric_options(type, orthogonalize)
    result: ArrayT = by_parts(lambda part: _call(_DSTN, part, s, axes, norm, **options), x)
    return result


def idstn(
    x: ArrayT,
    type: int = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm = None,
    *,
    orthogonalize: bool | None = None,
) -> ArrayT:
    """The inverse of `dstn`, with the same arguments."""
    options = trigonometric_options(type, orthogonalize)
    result: ArrayT = by_parts(lambda part: _call(_IDSTN, part, s, axes, norm, **options), x)
    return result


def _integers(name: str, values: Any) -> list[int]:
    is_one = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    return [integer(name, value) for value in ([values] if is_one else values)]


def _checked_axes(x: Array, axes: Integers, sizes: list[int] | None) -> list[int]:
    """Counted from the end, so that `torch.vmap` can put an axis before them."""
    if axes is None:
        count = x.ndim if sizes is None else len(sizes)
        if count > x.ndim:
            raise ValueError(f"s has {count} lengths, but x has shape {list(x.shape)}")
        return list(range(-count, 0))
    given = _integers("each of axes", axes)
    if not all(-x.ndim <= axis < x.ndim for axis in given):
        raise ValueError(f"axes is {given}, but x has shape {list(x.shape)}")
    checked = [axis % x.ndim - x.ndim for axis in given]
    if len(set(checked)) != len(checked):
        raise ValueError(f"axes is {given}, which has one axis twice")
    if sizes is not None and len(sizes) != len(checked):
        raise ValueError(f"s has {len(sizes)} lengths, but there are {len(checked)} axes")
    return checked


def _call(
    transform: Operation, x: Array, s: Integers, axes: Integers, norm: Norm, **options: Any
) -> Any:
    x = as_array("x", x)
    if transform is _RFFTN and is_complex(x):
        raise TypeError(f"x holds {x.dtype}, but must be real")
    given = None if s is None else _integers("each of s", s)
    checked = _checked_axes(x, axes, given)
    if norm is not None:
        options["norm"] = choice("norm", norm, NORMS)
    if not checked:
        if "rfft" in transform.name:
            raise ValueError("a real transform needs at least one axis")
        unchanged = promoted(x, is_complex(x))
        return unchanged.clone() if hasattr(unchanged, "clone") else unchanged.copy()
    takes_complex = transform.name in ("fftn", "ifftn", "irfftn")
    # The extents of `x` stay out of the options, where a trace would fix them.
    return transform.call(promoted(x, takes_complex), axes=checked, sizes=given, **options)


def _shape(options: Options, x: Array, *, from_half: bool = False) -> list[int]:
    """With each axis as long as its transform."""
    shape, axes, sizes = list(x.shape), options["axes"], options.get("sizes")
    if sizes is None and from_half:
        shape[axes[-1]] = real_length(shape[axes[-1]])
    for axis, size in zip(axes, sizes or [-1] * len(axes), strict=True):
        shape[axis] = shape[axis] if size == -1 else size
        check_points(shape[axis])
    return shape


def _same_type(framework: Framework, options: Options, x: Array) -> Array:
    return framework.empty(x, _shape(options, x))


def _other_type(framework: Framework, options: Options, x: Array) -> Array:
    is_real, last = not is_complex(x), options["axes"][-1]
    shape = _shape(options, x, from_half=not is_real)
    if is_real:
        shape[last] = shape[last] // 2 + 1
    return framework.empty_of(precise_type(x, is_real), x, shape)


def _flops(options: Options, tensors: Tensors) -> float:
    x, y = tensors["x"], tensors["y"]
    shape = _shape(options, x) if is_complex(y) else y.shape
    points = math.prod(shape[axis] for axis in options["axes"])
    parts = 2 if is_complex(x) and is_complex(y) else 1
    return float(parts * (math.prod(shape) // points) * real_fft(points))


_FFTN, _IFFTN, _RFFTN, _IRFFTN, _DCTN, _IDCTN, _DSTN, _IDSTN = (
    Operation(
        name,
        _other_type if "rfft" in name else _same_type,
        autocast=autocast_up,
        batch=Batch("x y"),
        split=other_axes("x y"),
        flops=_flops,
        linear=Linear(("x",)),
    )
    for name in ("fftn", "ifftn", "rfftn", "irfftn", "dctn", "idctn", "dstn", "idstn")
)
