"""CuPy's arrays."""

from collections.abc import Sequence
from typing import Any

import cupy
from cupy import ndarray
from cupy.cuda import get_current_stream
from cupy.cuda.runtime import getDevice

from structjit import _native
from structjit._arrays import Array, Framework, borrow_stream, wrong_element_type, wrong_kind
from structjit._numpy import DTYPES, is_built_in
from structjit._schema import SHORTCUTS, Arrays, Options, Schema

_native.add_reader(ndarray, None)


class CuPy(Framework):
    def admit(self, name: str, array: Array, first: Array, also: str = "") -> Array:
        if not isinstance(array, ndarray):
            raise wrong_kind(name, array, "a CuPy array, like the first argument")
        if array.dtype not in DTYPES and not is_built_in(array.dtype, also):
            raise wrong_element_type(name, array.dtype, also)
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

    def cached_bytes(self, gpu: int) -> int:
        with cupy.cuda.Device(gpu):
            return int(cupy.get_default_memory_pool().free_bytes())

    def retain_in_graph(self, array: Array, *others: object) -> None:
        """Keeps them for as long as the graph that is being captured, if there is one."""
        _native.retain_in_graph(self.stream(array), (array, *others))


class CapturingCuPy(CuPy):
    """CuPy's pool would hand out again memory that a captured graph uses at every replay."""

    def scratch(self, gpu: int, count: int) -> Array | None:
        if (array := super().scratch(gpu, count)) is not None:
            self.retain_in_graph(array)
        return array

    def copy(self, array: Array) -> Array:
        result = super().copy(array)
        self.retain_in_graph(result, array)
        return result

    def launch(
        self, function: _native.Function, inputs: Arrays, outputs: Any, options: Options
    ) -> None:
        self.retain_in_graph(inputs[0], inputs, outputs)
        super().launch(function, inputs, outputs, options)


CUPY = CuPy()
_CAPTURING = CapturingCuPy()


def call(operation: Schema, inputs: Arrays, options: Options) -> Any:
    gpu = inputs[0].data.device_id
    # CuPy allocates on the current device.
    if gpu != getDevice():
        with inputs[0].device:
            return call(operation, inputs, options)
    stream = get_current_stream(gpu)
    if stream.ptr and stream.is_capturing():
        return operation.run(_CAPTURING, inputs, options)
    for index, _, optional in operation.arrays:
        array = inputs[index]
        if array is None and optional:
            continue
        if not (type(array) is ndarray and array._c_contiguous and array.dtype in DTYPES):
            return operation.run(CUPY, inputs, options)
    return operation.compute(CUPY, inputs, options)


SHORTCUTS[ndarray] = call
