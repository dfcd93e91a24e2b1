"""Numbers and real arrays, where a call takes an option or an array of another type."""

import math
import operator
from typing import Any

import numpy as np

from structjit._arrays import Array, wrong_kind
from structjit._places import is_instance, namespace_of


def integer(name: str, value: Any) -> int:
    # Converting a size that `torch.compile` keeps symbolic would fix its value.
    if isinstance(value, int) or type(value).__name__ == "SymInt":
        return value  # type: ignore[no-any-return]
    try:
        return operator.index(value)
    except TypeError:
        raise wrong_kind(name, value, "an integer") from None


def number(name: str, value: Any) -> float:
    """The value of an option, which has no derivative."""
    # PyTorch 2.6 cannot compile `float | int`.
    if not isinstance(value, (float, int)) and is_instance(value, "torch", "Tensor"):
        import structjit._torch

        if structjit._torch.carries_derivative(value):
            raise TypeError(
                f"{name} is a tensor that needs a derivative, but it is an option and has none;"
                " detach it, or apply it to the call's tensors yourself"
            )
    if not isinstance(value, (float, int)) and math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name} has shape {list(value.shape)}, but must be one number")
    try:
        return float(value)
    except (TypeError, ValueError):
        raise wrong_kind(name, value, "a real number") from None


def as_operand(value: Any, like: Array) -> Array:
    """A number becomes an array with no axes beside `like`, in the precision that sums have."""
    if not isinstance(value, (int, float, complex, np.number)) or not hasattr(like, "dtype"):
        return value
    bits = max(_part_bits(like), 32)
    is_complex = isinstance(value, (complex, np.complexfloating))
    name = f"complex{2 * bits}" if is_complex else f"float{bits}"
    namespace = namespace_of(like)
    if namespace.__name__ == "torch":
        # A sum with zeros, unlike `full`, takes a number that torch.compile keeps symbolic.
        plain = value.item() if isinstance(value, np.number) else value
        return like.new_zeros((), dtype=getattr(namespace, name)) + plain
    return namespace.full_like(like, value, name, shape=())


def of_one_kind(*arrays: Any) -> tuple[Any, ...]:
    """If one array is complex, the real ones become complex too. Others are left to be refused."""
    first = getattr(arrays[0], "dtype", None)
    for array in arrays:
        if array is not None and getattr(array, "dtype", None) is not first:
            break
    else:
        return arrays
    dtypes = [getattr(array, "dtype", None) for array in arrays]
    kinds = ["" if dtype is None else kind_of(dtype) for dtype in dtypes]
    if "c" not in kinds or "f" not in kinds:
        return arrays
    floats = [kind in ("c", "f") for kind in kinds]
    bits = max(
        _part_bits(array) for array, is_float in zip(arrays, floats, strict=True) if is_float
    )
    name = "complex128" if bits > 32 else "complex64"
    pairs = zip(arrays, floats, strict=True)
    return tuple(as_type(array, name) if is_float else array for array, is_float in pairs)


def kind_of(dtype: Any) -> str:
    """NumPy's letter for the kind of element."""
    if hasattr(dtype, "kind"):
        return str(dtype.kind)
    return "c" if dtype.is_complex else "f" if dtype.is_floating_point else "i"


def as_type(array: Array, name: str) -> Array:
    """The array itself if it has the type of this name."""
    if not is_instance(array, "torch", "Tensor"):
        return array.astype(name, copy=False)
    import torch

    from structjit._torch.tensors import check_storage

    check_storage("a tensor", array)
    dtype = getattr(torch, name)
    # An exported `to` would assert the type that it met, which autocast may change.
    return array if array.dtype is dtype else array.type(dtype)


def _part_bits(array: Array) -> int:
    return int(array.dtype.itemsize) * (4 if kind_of(array.dtype) == "c" else 8)
