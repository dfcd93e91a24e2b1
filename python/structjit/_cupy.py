"""CuPy's arrays."""

from collections.abc import Sequence
from typing import Any

import cupy
from cupy import ndarray
from cupy.cuda import get_current_stream
from cupy.cuda.runtime import getDevice

from structjit import _native
from structjit._arrays import Array, Framework, borrow_stream, wrong_element_type, wrong_kind
from structjit._numpy import DTYPES
from structjit._operation import SHORTCUTS, Operation

_native.add_reader(ndarray, None)


class CuPy(Framework):
    def admit(self, name: str, array: Array, first: Array) -> Array:
        if not isinstance(array, ndarray):
            raise wrong_kind(name, array, "a CuPy array, like the first argument")
        if array.dtype not in DTYPES:
            raise wrong_element_type(name, array.dtype)
        if array._c_contiguous or all(stride % array.itemsize == 0 for stride in array.strides):
            return array
        return self.copy(array)

    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        return ndarray(shape, like.dtype)

    def empty_of(self, dtype: str, like: Array, shape: Sequence[int]) -> Array:
        return ndarray(shape, dtype)

    def empty_like(self, like: Array) -> Array:
        return ndarray(like.shape, like.dtype) if like._c_contiguous else cupy.empty_like(like)

    def empty_matrix_like(self, like: Array, rows: int) -> Array:
        down, across = like.strides
        return ndarray((rows, like.shape[1]), like.dtype, order="F" if 0 < down < across else "C")

    def stream(self, array: Array) -> _native.Stream:
        gpu = array.data.device_id
        return borrow_stream(self, gpu, get_current_stream(gpu).ptr, False, 0)

    def scratch(self, gpu: int, count: int) -> Array | None:
        try:
            return cupy.empty(count, cupy.float32)
        except cupy.cuda.memory.OutOfMemoryError:
            return None


CUPY = CuPy()


def call(operation: Operation, arguments: tuple[Any, ...]) -> Any:
    first = arguments[0]
    # CuPy allocates on the current device.
    if first.data.device_id != getDevice():
        with first.device:
            return operation.run(CUPY, arguments)
    for index, _, optional in operation.arrays:
        array = arguments[index]
        if array is None and optional:
            continue
        if not (type(array) is ndarray and array._c_contiguous and array.dtype in DTYPES):
            return operation.run(CUPY, arguments)
    return operation.compute(CUPY, *arguments)


SHORTCUTS[ndarray] = call
