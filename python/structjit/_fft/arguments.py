"""SciPy's conventions for arguments, in any of the three frameworks."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from structjit._arrays import Array, wrong_kind
from structjit._places import is_instance, namespace_of
from structjit._promotion import as_type, kind_of

T = TypeVar("T")
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None

NORMS = ("backward", "ortho", "forward")
_LONGEST = 2**24


def as_array(name: str, value: Array) -> Array:
    if isinstance(value, (list, tuple, range)):
        return np.asarray(value)
    if not hasattr(value, "dtype"):
        raise wrong_kind(name, value, "a NumPy, PyTorch or CuPy array")
    return value


def _is_tensor(array: Array) -> bool:
    return is_instance(array, "torch", "Tensor")


def is_complex(array: Array) -> bool:
    return kind_of(array.dtype) == "c"


def precise_type(array: Array, complex: bool) -> str:
    """The name of the type to compute in: single precision for 16 bits, and double for integers."""
    kind = kind_of(array.dtype)
    part_bytes = array.dtype.itemsize // (2 if kind == "c" else 1)
    if kind not in "biufc" or part_bytes > 8:
        raise TypeError(f"the array holds {array.dtype}, but must hold numbers of up to 64 bits")
    if kind in "fc" and part_bytes <= 4:
        return "complex64" if complex else "float32"
    return "complex128" if complex else "float64"


def converted(array: Array, dtype: str, like: Array) -> Array:
    """`array` with that type, in the framework of `like` and on its device."""
    namespace = namespace_of(like)
    if _is_tensor(like):
        if isinstance(array, np.ndarray):
            # PyTorch shares no array that is reversed, byte-swapped or read-only.
            array = np.array(array, dtype)
        tensor = array if _is_tensor(array) else namespace.as_tensor(array)
        tensor = as_type(tensor, dtype)
        return tensor if tensor.device == like.device else tensor.to(like.device)
    if namespace is np:
        return np.asanyarray(array, dtype)
    with like.device:
        return namespace.asarray(array, dtype)


def is_precise_tensor(value: Any, complex: bool) -> bool:
    """Whether it is a PyTorch tensor of that kind, in single or double precision."""
    dtype: Any = getattr(value, "dtype", None)
    # Only PyTorch's types have these two attributes.
    if complex:
        return bool(getattr(dtype, "is_complex", False) and dtype.itemsize >= 8)
    return bool(getattr(dtype, "is_floating_point", False) and dtype.itemsize >= 4)


def promoted(array: Array, complex: bool) -> Array:
    if is_precise_tensor(array, complex):
        return array
    return converted(array, precise_type(array, complex), array)


def by_parts(transform: Callable[[Array], Array], x: Array) -> Array:
    """Applies a real transform to real data, or to each part of complex data."""
    x = as_array("x", x)
    if not is_complex(x):
        return transform(x)
    # In `real + 1j * imaginary`, a NaN or an infinity in the second would spoil the first.
    real, imaginary = transform(x.real), transform(x.imag)
    if _is_tensor(real):
        return namespace_of(real).complex(real, imaginary)
    result = promoted(real, True)
    result.imag = imaginary
    return result


def trigonometric_options(type: int, orthogonalize: bool | None) -> dict[str, Any]:
    return {
        "type": choice("type", type, (1, 2, 3, 4)),
        "orthogonalize": None if orthogonalize is None else bool(orthogonalize),
    }


def check_points(n: int) -> None:
    if n < 1 or n > _LONGEST:
        raise ValueError(f"the transform has n = {n} points, but needs 1 to {_LONGEST}")


def real_length(frequencies: int) -> int:
    """The default length of an inverse real transform."""
    if frequencies == 1:
        raise ValueError("x has 1 frequency, so the default length is 0; give the length")
    return 2 * (frequencies - 1) if frequencies else 0


def checked_axis(array: Array, axis: int) -> int:
    """Counted from the front."""
    axis, rank = operator.index(axis), array.ndim
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}, but x has shape {list(array.shape)}")
    return int(axis % rank)


def with_extent(array: Array, axis: int, extent: int) -> list[int]:
    shape = list(array.shape)
    shape[axis] = extent
    return shape


def choice(name: str, value: T, choices: Sequence[T]) -> T:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")
    return choices[choices.index(value)]
