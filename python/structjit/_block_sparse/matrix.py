"""The block-sparse matrix."""

import math
import operator
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structjit._arrays import Array, ArrayT
from structjit._block_sparse import interop
from structjit._block_sparse.operations import SPMM, SPMM_WITH_EPILOGUE
from structjit._block_sparse.pattern import Pattern, make_pattern
from structjit._block_sparse.values import TILE_TYPES, flat, from_bytes, readable, tile_type
from structjit._native import HostMatrix, SparseGoal, SparseReport
from structjit._places import HOST, Place, choose_place, move, place_of, type_name

if TYPE_CHECKING:
    from structjit._block_sparse.coordinates import Coordinates

Tile: TypeAlias = int | Literal["auto"]
Order: TypeAlias = Literal["row_major", "morton"]
Path: TypeAlias = str | os.PathLike[str]


class BlockSparse:
    """A matrix of square tiles, most of which are absent. Make one with a `from_` method or `load`.

    Its pattern never changes. Its `values` are an ordinary array, which may be changed in place
    and, in PyTorch, may require a gradient. Conversions go through host memory, and only `to`,
    `astype` and `to_dense` are differentiable. They add the entries of one position in float64,
    round once, and refuse a value that overflows. They share these arguments:

    Args:
        tile: 16, 32, 64 or 128; 1 for scattered entries; or "auto" for the size that is expected
            to be fastest on `device`.
        dtype: float32, float16 or bfloat16, as NumPy's or PyTorch's type or by name. The default is
            the source's type if that is one of these, and otherwise float32.
        device: As in `to`. The default is the source's. SciPy and files give NumPy values, unless
            `dtype` or `device` needs PyTorch.
        order: The order of the tiles in memory. The matrix is the same in either.
    """

    # Otherwise NumPy takes the matrix for a scalar in `array @ matrix`, and blames its shape.
    __array_ufunc__ = None

    def __init__(
        self, pattern: "Pattern | Coordinates", values: Array, schedule: Array | None = None
    ) -> None:
        self._pattern = pattern
        self._values = values
        self._schedule = pattern.schedule_for(values) if schedule is None else schedule

    @staticmethod
    def from_dense(
        a: Array,
        tile: Tile = 32,
        threshold: float = 0,
        *,
        keep: float = 1,
        dtype: Any = None,
        device: Any = None,
        order: Order = "row_major",
    ) -> "BlockSparse":
        """Keeps the tiles whose absolute values add up to more than `threshold`, or to NaN.

        Of those it keeps the heaviest, up to the share `keep` of all the tiles in the grid.
        """
        place, goal = _target(place_of(a, "a"), a.dtype, tile, dtype, device, order)
        if "sparse" in str(getattr(a, "layout", "")):
            raise TypeError("a is a sparse tensor, which from_torch takes")
        dense = readable(a, "a")
        return _placed(HostMatrix.from_dense(dense, float(threshold), float(keep), goal), place)

    @staticmethod
    def from_scipy(
        a: Any,
        tile: Tile = 32,
        *,
        dtype: Any = None,
        device: Any = None,
        order: Order = "row_major",
    ) -> "BlockSparse":
        """Takes any of SciPy's formats. A tile is stored if it has an entry, even a zero."""
        interop.check_scipy(a)
        place, goal = _target(HOST, a.dtype, tile, dtype, device, order)
        return _placed(interop.read_scipy(a, goal), place)

    @staticmethod
    def from_torch(
        a: Any,
        tile: Tile = 32,
        *,
        dtype: Any = None,
        device: Any = None,
        order: Order = "row_major",
    ) -> "BlockSparse":
        """Takes a tensor of any sparse layout. A tile is stored if it has an entry, even a zero."""
        interop.check_torch(a)
        place, goal = _target(place_of(a), a.dtype, tile, dtype, device, order)
        return _placed(interop.read_torch(a, goal), place)

    @staticmethod
    def from_matrix_market(
        path: Path,
        tile: Tile = 32,
        *,
        dtype: Any = None,
        device: Any = None,
        order: Order = "row_major",
    ) -> "BlockSparse":
        """Takes a real, integer or pattern matrix of any symmetry. An error names its line."""
        place, goal = _target(HOST, "float32", tile, dtype, device, order)
        return _placed(HostMatrix.from_matrix_market(path, goal), place)

    @staticmethod
    def from_tiles(
        shape: Sequence[int], block_rows: Any, block_columns: Any, values: Array
    ) -> "BlockSparse":
        """Puts `values[i]` at `(block_rows[i], block_columns[i])` in the grid of tiles.

        `values` is [tiles, tile, tile], and is not copied. The tiles may come in any order.
        """
        place_of(values, "values")
        if values.ndim != 3:
            raise ValueError(f"values has shape {tuple(values.shape)}, but needs three axes")
        pattern = make_pattern(shape, values.shape[1], block_rows, block_columns)
        _check_values(pattern, values)
        return BlockSparse(pattern, values)

    @staticmethod
    def load(path: Path, *, dtype: Any = None, device: Any = None) -> "BlockSparse":
        """Reads what `save` wrote."""
        matrix = HostMatrix.load(path)
        dtype = matrix.dtype() if dtype is None else dtype
        return _placed(matrix.astype(tile_type(dtype)), choose_place(HOST, device, dtype))

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def tile(self) -> int:
        return self._pattern.tile

    @property
    def values(self) -> Array:
        """[tiles, tile, tile]. What lies past the matrix's edges has no effect if it is finite."""
        return self._values

    @values.setter
    def values(self, values: Array) -> None:
        _check_values(self._pattern, values)
        self._values, self._schedule = values, self._pattern.schedule_for(values)

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def device(self) -> str:
        return str(place_of(self._values))

    @property
    def block_rows(self) -> NDArray[np.int32]:
        """A copy of each stored tile's row in the grid."""
        return self._pattern.current().native.block_rows()

    @property
    def block_columns(self) -> NDArray[np.int32]:
        return self._pattern.current().native.block_columns()

    def with_values(self, values: Array) -> "BlockSparse":
        """The same pattern with other values, which are not copied. It can be compiled."""
        _check_values(self._pattern, values)
        return BlockSparse(self._pattern, values, self._schedule_for(values))

    def to(self, device: Any) -> "BlockSparse":
        """The matrix on "cpu", "cuda" or "cuda:N". It shares the values if they are there already.

        A `torch.device` gives PyTorch values, and a `cupy.cuda.Device` CuPy's. NumPy values that
        move to a GPU become PyTorch's if that is installed.
        """
        place = choose_place(place_of(self._values), device)
        return BlockSparse(self._pattern, move(self._values, place))

    def astype(self, dtype: Any) -> "BlockSparse":
        """A copy with the same pattern. A value that overflows the new type is an error."""
        place = choose_place(place_of(self._values), dtype=dtype)
        result = _placed(self._on_host().astype(tile_type(dtype)), place, self._pattern.current())
        if self._has_derivative():
            return result.with_values(self._values.to(result.dtype, copy=True))
        return result

    def to_dense(self) -> Array:
        """An array of the same kind as `values`, on their device."""
        if self._has_derivative():
            return self._scatter_tiles()
        matrix = self._on_host()
        data = np.zeros(math.prod(self.shape) * self.dtype.itemsize, np.uint8)
        matrix.write_dense(data)
        return from_bytes(data, matrix.dtype(), self.shape, place_of(self._values))

    def to_scipy(self, format: str = "csr") -> Any:
        """A float32 sparse array. Zeros are left out, unless the format's blocks are the tiles."""
        return interop.write_scipy(self._on_host(), self._pattern.current(), format)

    def to_torch(self, layout: Any = None) -> Any:
        """A `torch.sparse_csr` (the default), `sparse_coo` or `sparse_bsr` tensor."""
        import torch

        place = choose_place(place_of(self._values), torch.device(self.device))
        layout = torch.sparse_csr if layout is None else layout
        result = interop.write_torch(self._on_host(), self._pattern.current(), layout, place)
        if not self._has_derivative():
            return result
        from structjit._torch.operators import without_gradient

        return without_gradient("to_torch", self._values, result)

    def save(self, path: Path) -> None:
        """Replaces the file in one step, or leaves it as it was."""
        self._on_host().save(path)

    def save_matrix_market(self, path: Path) -> None:
        self._on_host().save_matrix_market(path)

    def report(self) -> SparseReport:
        """The fill, the balance of the rows, the route that products take and the best tile."""
        return self._on_host().report(place_of(self._values).is_gpu)

    def __matmul__(self, b: ArrayT) -> ArrayT:
        """`spmm`, with its defaults."""
        return self._multiply(b, None)

    def __repr__(self) -> str:
        return (
            f"BlockSparse(shape={self.shape}, tile={self.tile}, tiles={len(self._values)},"
            f" dtype={type_name(self.dtype)}, device={self.device})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockSparse, (self._pattern, self._values)

    def _multiply(
        self, b: ArrayT, bias: Array | None, epilogue: Any = None, **options: Any
    ) -> ArrayT:
        result: ArrayT
        product: Any = SPMM
        if epilogue is not None:
            product, options["epilogue"] = SPMM_WITH_EPILOGUE, epilogue
        options["pattern_summary"] = self._pattern.summary
        try:
            pattern = self._pattern.operands(self._schedule)
            result = product.call(b, self._values, bias, *pattern, **options)
        except (TypeError, ValueError):
            # Looking only now for a matrix that is elsewhere keeps that out of other calls' time.
            if place_of(self._values) == (place := place_of(b, "b")):
                raise
            if self.device != str(place):
                warnings.warn(
                    f"the sparse matrix is on {self.device}, so every call copies it to {place};"
                    f" move it once with .to({str(place)!r})",
                    stacklevel=3,
                )
            pattern = self._pattern.operands(self._schedule_for(b))
            result = product.call(b, move(self._values, place), bias, *pattern, **options)
        return result

    def _schedule_for(self, array: Array) -> Array | None:
        if self._schedule is not None and place_of(array) == place_of(self._schedule):
            return self._schedule
        return self._pattern.schedule_for(array)

    def _has_derivative(self) -> bool:
        if place_of(self._values).framework != "torch":
            return False
        import structjit._torch

        return structjit._torch.carries_derivative(self._values)

    def _scatter_tiles(self) -> Array:
        """`to_dense`, by operators that autograd follows."""
        (rows, columns), tile, place = self.shape, self.tile, place_of(self._values)
        grid = self._values.new_zeros(math.ceil(rows / tile), math.ceil(columns / tile), tile, tile)
        where = move(self.block_rows, place), move(self.block_columns, place)
        padded = grid.index_put(where, self._values).transpose(1, 2).flatten(2).flatten(0, 1)
        return padded[:rows, :columns].contiguous()

    def _on_host(self) -> HostMatrix:
        return HostMatrix.from_tiles(self._pattern.current().native, flat(self._values, "values"))


def _check_values(pattern: "Pattern | Coordinates", values: Array) -> None:
    place_of(values, "values")
    if tuple(values.shape) != pattern.values_shape:
        raise ValueError(
            f"values has shape {tuple(values.shape)}, but the pattern needs {pattern.values_shape}"
        )
    tile_type(values.dtype)


def _target(
    source: Place, source_dtype: Any, tile: Tile, dtype: Any, device: Any, order: Order
) -> tuple[Place, SparseGoal]:
    if dtype is None:
        name = type_name(source_dtype)
        dtype = name if name in TILE_TYPES else "float32"
    if tile != "auto" and (isinstance(tile, str) or not 0 < operator.index(tile) <= 128):
        raise ValueError(f"tile is {tile!r}, but must be 1, 16, 32, 64, 128 or 'auto'")
    place = choose_place(source, device, dtype)
    size = 0 if tile == "auto" else operator.index(tile)
    return place, SparseGoal.make(tile_type(dtype), place.is_gpu, size, order)


def _placed(matrix: HostMatrix, place: Place, pattern: Pattern | None = None) -> BlockSparse:
    pattern = pattern or Pattern(matrix.pattern())
    values = from_bytes(matrix.value_bytes(), matrix.dtype(), pattern.values_shape, place)
    return BlockSparse(pattern, values)
