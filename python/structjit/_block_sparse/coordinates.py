"""A pattern that lives in a layer's buffers, where PyTorch may swap or overwrite it at any time."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from structjit import _native
from structjit._arrays import Array
from structjit._block_sparse.pattern import Pattern, make_pattern
from structjit._places import Place
from structjit._torch.tensors import TORCH, check_storage


class Coordinates:
    """A layer's pattern: whatever its buffers hold when a product runs."""

    def __init__(self, extents: tuple[int, int, int, int], *tensors: Array) -> None:
        """`extents` are the rows, columns, tile and tiles. `tensors` are as in `read_pattern`."""
        self.summary, self._tensors = extents, tensors
        self.shape, self.tile = extents[:2], extents[2]
        self.values_shape = extents[3], self.tile, self.tile

    def __reduce__(self) -> tuple[Any, ...]:
        return self.current().__reduce__()

    def current(self) -> Pattern:
        return read_pattern(self.summary, *self._tensors)

    def operands(self, schedule: None) -> tuple[Any, ...]:
        return None, *self._tensors

    def schedule_for(self, array: Array) -> None:
        """The operations find it themselves."""


@dataclass(eq=False)
class _Reading:
    """What a tensor held when it was last looked at."""

    values: Tensor
    is_fresh: bool = True
    #: For block rows: the latest pattern that was made from them, and what else it was made from.
    pattern: Pattern | None = None
    sources: tuple[object, ...] = ()


def read_pattern(
    extents: Sequence[int], block_rows: Tensor, block_columns: Tensor, shape: Tensor | None
) -> Pattern:
    """The pattern that the tensors hold now. `extents` are the rows, columns, tile and tiles."""
    rows, columns = _read(block_rows), _read(block_columns)
    stored = None if shape is None else _read(shape)
    sources = columns, stored, *extents
    if rows.pattern is None or rows.sources != sources:
        matrix, tile, tiles = list(extents[:2]), *extents[2:]
        if stored is not None and stored.values.tolist() != matrix:
            raise ValueError(f"shape is {stored.values.tolist()}, but the layer's is {matrix}")
        pattern = make_pattern(matrix, tile, rows.values, columns.values)
        if pattern.values_shape[0] != tiles:
            raise ValueError(
                f"there are {tiles} tiles of values, but {len(rows.values)} block rows"
            )
        rows.pattern, rows.sources = pattern, sources
    return rows.pattern


def scheduled(
    dense: Tensor, extents: Sequence[int], block_rows: Tensor, block_columns: Tensor, shape: Tensor
) -> tuple[Any, ...]:
    """A product's schedule and summary, and the coordinates that a graph's replay must check."""
    pattern = read_pattern(extents, block_rows, block_columns, shape)
    schedule = pattern.schedule_at(Place("torch", dense.device))
    if not (block_rows.is_cuda and torch.cuda.is_current_stream_capturing()):
        return schedule, pattern.summary, None, None
    _native.retain_in_graph(TORCH.stream(dense), (schedule, block_rows, block_columns))
    rows, columns = (tensor.int().contiguous() for tensor in (block_rows, block_columns))
    return schedule, pattern.summary, rows, columns


def _read(tensor: Tensor) -> _Reading:
    """Gives the same object for as long as the values stay the same.

    On a GPU a look would wait for it, so the storage's copy-on-write flag says whether one is
    needed. PyTorch clears that whenever anything asks to write, also through `.data` or a
    collective, which leave the tensor's version as it was.
    """
    # Kept on the storage, the readings die with it, and all its views and aliases share them.
    readings: dict[object, _Reading] = vars(tensor.untyped_storage()).setdefault("_structjit", {})
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    known = readings.get(view)
    if tensor.is_cuda:
        is_untouched = torch._C._is_cow_tensor(tensor)  # type: ignore[attr-defined]
        if known is not None and known.is_fresh and is_untouched:
            return known
        if torch.cuda.is_current_stream_capturing():
            if known is None:
                raise ValueError(
                    "a sparse layer's pattern cannot be read while a CUDA graph is captured;"
                    " call the layer once before the capture"
                )
            return known
        for other in () if is_untouched else readings.values():
            other.is_fresh = False
    check_storage("a sparse layer's pattern", tensor)
    values = tensor.cpu()
    if known is None or not torch.equal(known.values, values):
        known = readings[view] = _Reading(values.clone())
    if tensor.is_cuda:
        # With the clone gone, a write only clears the flag. Memory that PyTorch does not own has
        # none, and is looked at in every call.
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(tensor)
        known.is_fresh = True
    return known
