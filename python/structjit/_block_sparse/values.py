"""A matrix's values and indices, in the forms that the library's conversions read and write."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from structjit._arrays import Array
from structjit._numpy import NUMPY
from structjit._places import HOST, Place, move, place_of, type_name

TILE_TYPES = ("float32", "float16", "bfloat16")


def tile_type(dtype: Any) -> str:
    if (name := type_name(dtype)) not in TILE_TYPES:
        raise TypeError(f"a block-sparse matrix holds one of {', '.join(TILE_TYPES)}, not {name}")
    return name


def readable(array: Array, name: str) -> Array:
    """The real values of an array, on the CPU and in a type that conversions read."""
    if place_of(array, name).framework == "torch":
        array = array.detach().cpu().resolve_neg()
        if type_name(array.dtype) == "bfloat16":
            return array
    array = move(array, HOST)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds {array.dtype}, but a block-sparse matrix is real")
    if array.dtype.kind != "f" or array.dtype.itemsize > 8 or not array.flags.aligned:
        array = array.astype(np.float64)
    return NUMPY.admit(name, array, array)


def flat(array: Array, name: str) -> Array:
    array = readable(array, name)
    return array.ravel() if isinstance(array, np.ndarray) else array.contiguous().view(-1)


def indices(array: Any, name: str) -> NDArray[np.int64]:
    result = move(array, HOST) if hasattr(array, "dtype") else np.asarray(array)
    if result.ndim != 1 or (result.dtype.kind not in "iu" and result.size):
        raise TypeError(f"{name} is {result.dtype} {list(result.shape)}, but must list integers")
    return np.ascontiguousarray(result, np.int64)


def from_bytes(data: NDArray[np.uint8], dtype: str, shape: tuple[int, ...], place: Place) -> Array:
    if dtype != "bfloat16":
        return move(data.view(dtype).reshape(shape), place)
    import torch

    return move(torch.from_numpy(data.view(np.int16).reshape(shape)).view(torch.bfloat16), place)
