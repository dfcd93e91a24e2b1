"""NumPy's arrays."""

from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np

from structjit import _native
from structjit._arrays import (
    CPU,
    ELEMENT_TYPES,
    Array,
    Framework,
    borrow_stream,
    wrong_element_type,
    wrong_kind,
)

# NumPy has no bfloat16, and does not export the ones that other packages add.
DTYPES = frozenset(np.dtype(name) for name in ELEMENT_TYPES if name != "bfloat16")

#: The number of threads that the current call asks for, or 0.
WORKERS = ContextVar("workers", default=0)


def is_built_in(dtype: np.dtype[np.generic], name: str) -> bool:
    return dtype.name == name and dtype.isbuiltin == 1


class NumPy(Framework):
    def admit(self, name: str, array: Array, first: Array, also: str = "") -> Array:
        if type(array) is not np.ndarray:
            if not isinstance(array, np.ndarray | np.generic):
                raise wrong_kind(name, array, "a NumPy array, like the first argument")
            if isinstance(array, np.ma.MaskedArray):
                raise wrong_kind(name, array, "a NumPy array without a mask")
            array = np.asarray(array)
        if array.dtype not in DTYPES and not is_built_in(array.dtype, also):
            native = array.dtype.newbyteorder("=")
            if native not in DTYPES:
                raise wrong_element_type(name, array.dtype, also)
            return array.astype(native)
        # DLPack counts strides in whole elements, which those of a record's field need not be.
        if array.flags.forc or all(stride % array.itemsize == 0 for stride in array.strides):
            return array
        return self.copy(array)

    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        return np.empty(shape, like.dtype)

    def empty_of(self, dtype: str, like: Array, shape: Sequence[int]) -> Array:
        return np.empty(shape, dtype)

    def empty_like(self, like: Array) -> Array:
        return np.empty_like(like)

    def empty_matrix_like(self, like: Array, rows: int) -> Array:
        down, across = like.strides
        return np.empty((rows, like.shape[1]), like.dtype, "F" if 0 < down < across else "C")

    def stream(self, array: Array) -> _native.Stream:
        return borrow_stream(self, CPU, 0, False, 0, WORKERS.get())

    def scratch(self, gpu: int, count: int) -> Array | None:
        try:
            return np.empty(count, np.float32)
        except MemoryError:
            return None


NUMPY = NumPy()
