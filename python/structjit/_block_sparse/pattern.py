"""Which tiles a matrix stores, and the schedule that the kernels follow."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from structjit import _native
from structjit._arrays import Array
from structjit._block_sparse.values import indices
from structjit._places import Place, move, place_of, usable_in_training


class Pattern:
    """It is immutable, so matrices share it."""

    def __init__(self, native: _native.SparsePattern) -> None:
        self.native = native
        self.summary = tuple(native.summary())
        rows, columns, self.tile, tiles = self.summary[:4]
        self.shape = rows, columns
        self.values_shape = tiles, self.tile, self.tile
        self._schedules: dict[object, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A schedule's layout may change in any release, so it is made again.
        coordinates = self.native.block_rows(), self.native.block_columns()
        return make_pattern, (self.shape, self.tile, *coordinates, self.native.counts())

    def current(self) -> "Pattern":
        return self

    def operands(self, schedule: Array) -> tuple[Any, ...]:
        """The operations' inputs for a pattern."""
        return schedule, None, None, None

    def schedule_for(self, array: Array) -> Array:
        """The schedule in the array's framework, and on its device."""
        return self.schedule_at(place_of(array))

    def schedule_on(self, device: Any) -> Array:
        """For PyTorch. A plain pair finds the same entry as a Place, which is slow to make."""
        schedule = self._schedules.get(("torch", device))
        return self.schedule_at(Place("torch", device)) if schedule is None else schedule

    def schedule_at(self, place: Place) -> Array:
        schedule = self._schedules.get(place)
        if schedule is None:
            with usable_in_training(place.framework):
                schedule = self._schedules.setdefault(place, move(self.native.schedule(), place))
        return schedule


def make_pattern(
    shape: Sequence[int],
    tile: int,
    block_rows: Any,
    block_columns: Any,
    counts: Sequence[int] | None = None,
) -> Pattern:
    """Without `counts` of non-zeros, the tiles are taken to be full. Pickles name this function."""
    if len(shape) != 2:
        raise ValueError(f"shape is {tuple(shape)}, but a matrix has two axes")
    if isinstance(tile, str):
        raise ValueError(f"tile is {tile!r}, but must be one of 1, 16, 32, 64, 128")
    # An index past 32 bits must stay out of range, so that it is refused.
    rows, columns = (
        indices(array, name).clip(-(2**31), 2**31 - 1).astype(np.int32)
        for array, name in ((block_rows, "block_rows"), (block_columns, "block_columns"))
    )
    extents = [operator.index(extent) for extent in shape]
    return Pattern(_native.SparsePattern.make(extents, tile, rows, columns, counts))
