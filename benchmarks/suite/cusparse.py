"""cuSPARSE's SpMM, called directly, since PyTorch offers neither Blocked-ELL nor its algorithms."""

import ctypes
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import torch
from torch import Tensor

CSR_ALGORITHMS = {1: 4, 2: 6, 3: 12}
_DEFAULT_ALGORITHM = 0
_DATA_TYPES = {torch.float32: 0, torch.float16: 2}
_INDEX_32, _BASE_ZERO, _ROW_MAJOR, _NOT_TRANSPOSED = 2, 0, 2, 0


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcusparse.so.12")
    except OSError as error:
        raise ImportError(str(error)) from error


def _call(name: str, *arguments: Any) -> None:
    passed = (c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments)
    if status := getattr(_library(), f"cusparse{name}")(*passed):
        raise RuntimeError(f"cusparse{name} returned status {status}")


def _create(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(f"Create{name}", byref(made), *arguments)
    return made


@cache
def _handle() -> c_void_p:
    """It works on the default stream, as the benchmark does."""
    return _create("")


class _Product:
    """Multiplies one sparse matrix by row-major operands of one shape, with sums in float32."""

    def __init__(self, matrix: c_void_p, arrays: list[Tensor], rows: int, algorithm: int) -> None:
        self._matrix, self._rows, self._algorithm = matrix, rows, algorithm
        self._arrays = arrays  # The descriptor points into them.
        self._work: Tensor | None = None

    def __call__(self, b: Tensor) -> Tensor:
        c = b.new_empty(self._rows, b.shape[1])
        if self._work is None:
            self._prepare(b, c)
        _call("DnMatSetValues", self._b, b)
        _call("DnMatSetValues", self._c, c)
        _call("SpMM", *self._arguments, self._work)
        return c

    def _prepare(self, b: Tensor, c: Tensor) -> None:
        self._b, self._c = (
            _create(
                "DnMat", *map(c_int64, (*t.shape, t.shape[1])), t, _DATA_TYPES[t.dtype], _ROW_MAJOR
            )
            for t in (b, c)
        )
        self._arguments = (
            *(_handle(), _NOT_TRANSPOSED, _NOT_TRANSPOSED),
            *(byref(c_float(1)), self._matrix, self._b, byref(c_float(0)), self._c),
            *(_DATA_TYPES[torch.float32], self._algorithm),
        )
        size = c_size_t()
        _call("SpMM_bufferSize", *self._arguments, byref(size))
        self._work = b.new_empty(size.value + 16, dtype=torch.uint8)
        if self._algorithm in (CSR_ALGORITHMS[1], CSR_ALGORITHMS[3]):
            _call("SpMM_preprocess", *self._arguments, self._work)


def csr(matrix: Tensor, algorithm: int) -> _Product:
    """`matrix` is PyTorch's CSR, and `algorithm` is 1, 2 or 3."""
    arrays = [matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values()]
    sizes = map(c_int64, (*matrix.shape, len(arrays[2])))
    types = _INDEX_32, _INDEX_32, _BASE_ZERO, _DATA_TYPES[matrix.dtype]
    descriptor = _create("Csr", *sizes, *arrays, *types)
    return _Product(descriptor, arrays, matrix.shape[0], CSR_ALGORITHMS[algorithm])


def blocked_ell(shape: tuple[int, int], columns: Tensor, tiles: Tensor) -> _Product:
    """`columns` is [block rows, tiles in each], and `tiles` follows it in row-major order."""
    tile = tiles.shape[-1]
    # The values are one dense matrix, in which each block row's tiles stand side by side.
    values = tiles.unflatten(0, columns.shape).transpose(1, 2).contiguous()
    arrays = [columns.int().contiguous(), values]
    sizes = map(c_int64, (*shape, tile, columns.shape[1] * tile))
    types = _INDEX_32, _BASE_ZERO, _DATA_TYPES[tiles.dtype]
    return _Product(
        _create("BlockedEll", *sizes, *arrays, *types), arrays, shape[0], _DEFAULT_ALGORITHM
    )
