"""CuPy's arrays. The caller makes their device current."""

from collections.abc import Sequence

import cupy

from structjit import _native
from structjit._arrays import Array, Framework, borrow_stream, wrong_element_type, wrong_kind
from structjit._numpy import DTYPES

# Stream -1 tells it not to synchronise, since we run on CuPy's own stream.
_native.add_reader(cupy.ndarray, lambda array: array.__dlpack__(stream=-1))


class CuPy(Framework):
    def admit(self, name: str, array: Array, first: Array) -> Array:
        if not isinstance(array, cupy.ndarray):
            raise wrong_kind(name, array, "a CuPy array, like the first argument")
        if array.dtype not in DTYPES:
            raise wrong_element_type(name, array.dtype)
        # Versions of CuPy differ in what they export for a negative stride.
        if array.flags.forc or all(s >= 0 and s % array.itemsize == 0 for s in array.strides):
            return array
        return self.copy(array)

    def empty(self, like: Array, shape: Sequence[int]) -> Array:
        return cupy.empty(shape, like.dtype)

    def empty_like(self, like: Array) -> Array:
        return cupy.empty_like(like)

    def stream(self, array: Array) -> _native.Stream:
        gpu = cupy.cuda.runtime.getDevice()
        return borrow_stream(self, gpu, cupy.cuda.get_current_stream(gpu).ptr, False, 0)

    def scratch(self, gpu: int, count: int) -> Array | None:
        try:
            return cupy.empty(count, cupy.float32)
        except cupy.cuda.memory.OutOfMemoryError:
            return None


CUPY = CuPy()
