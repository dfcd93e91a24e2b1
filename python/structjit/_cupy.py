"""CuPy's arrays."""

from collections.abc import Sequence
from typing import Any

import cupy

from structjit import _native
from structjit._arrays import Array, Framework, borrow_stream, wrong_element_type, wrong_kind
from structjit._numpy import DTYPES
from structjit._operation import Operation

_native.add_reader(cupy.ndarray, None)


class CuPy(Framework):
    def admit(self, name: str, array: Array, first: Array) -> Array:
        if not isinstance(array, cupy.ndarray):
            raise wrong_kind(name, array, "a CuPy array, like the first argument")
        if array.dtype not in DTYPES:
            raise wrong_element_type(name, array.dtype)
        if array._c_contiguous or all(stride % array.itemsize == 0 for stride in array.strides):
            return array
        return self.copy(array)

    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        return cupy.ndarray(shape, like.dtype)

    def empty_like(self, like: Array) -> Array:
        return cupy.ndarray(like.shape, like.dtype) if like._c_contiguous else cupy.empty_like(like)

    def stream(self, array: Array) -> _native.Stream:
        gpu = array.data.device_id
        return borrow_stream(self, gpu, cupy.cuda.get_current_stream(gpu).ptr, False, 0)

    def scratch(self, gpu: int, count: int) -> Array | None:
        try:
            return cupy.empty(count, cupy.float32)
        except cupy.cuda.memory.OutOfMemoryError:
            return None


CUPY = CuPy()


def call(operation: Operation, arguments: tuple[Any, ...]) -> Any:
    """CuPy allocates on the current device, so that must be the arrays'."""
    first = arguments[0]
    if first.data.device_id == cupy.cuda.runtime.getDevice():
        return operation.run(CUPY, arguments)
    with first.device:
        return operation.run(CUPY, arguments)
