"""A pattern that lives in a layer's buffers, where PyTorch may swap or overwrite it at any time."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import _C, Tensor

from structjit import _native
from structjit._arrays import Array
from structjit._block_sparse.pattern import Pattern, make_pattern
from structjit._schema import Arrays, Options
from structjit._torch.tensors import TORCH, check_storage

_is_cow_tensor = _C._is_cow_tensor  # type: ignore[attr-defined]

#: A number of examples that differs in every call must not fill the memory.
_MOST_EXPANDED = 8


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


@dataclass(eq=False, slots=True)
class _Reading:
    """What a tensor held when it was last looked at."""

    values: Tensor
    #: On a GPU: whether the storage's flag has been set ever since that look.
    is_fresh: bool = False
    #: On the CPU: its bytes if it is contiguous, and how large a storage must be to hold them.
    memory: bytes | None = None
    end: int = 0
    #: For block rows: what else their latest pattern was made from, and that pattern.
    latest: tuple[Any, Any] = None, None


def read_pattern(
    extents: Sequence[int],
    block_rows: Tensor,
    block_columns: Tensor,
    shape: Tensor | None,
    example_shape: Sequence[int] | None = None,
) -> Pattern:
    """The pattern that the tensors hold now. `extents` are the rows, columns, tile and tiles."""
    rows, columns, stored = _read(block_rows), _read(block_columns), _read(shape)
    pattern: Pattern
    sources, pattern = rows.latest
    if sources != (columns, stored, extents, example_shape):
        matrix, tile, tiles = list(example_shape or extents[:2]), *extents[2:]
        if stored is not None:
            each = stored.values.flatten(0, -2) if example_shape else [stored.values]
            if wrong := [own.tolist() for own in each if own.tolist() != matrix]:
                raise ValueError(f"shape is {wrong[0]}, but the layer's is {matrix}")
        make = _block_diagonal if example_shape else make_pattern
        pattern = make(matrix, tile, rows.values, columns.values)
        if pattern.values_shape[0] != tiles:
            raise ValueError(
                f"there are {tiles} tiles of values, but {rows.values.numel()} block rows"
            )
        rows.latest = (columns, stored, extents, example_shape), pattern
    return pattern


def scheduled(options: Options, inputs: Arrays) -> tuple[Arrays, Options]:
    """Gives a product its schedule and summary, and the coordinates that a replay must check."""
    dense, (given, rows, columns, shape) = inputs[0], inputs[-4:]
    extents, example = tuple(options["pattern_summary"]), options.get("example_shape")
    if given is None:
        pattern = read_pattern(extents, rows, columns, shape, example)
    else:
        pattern = _joined_schedules(extents, given, options["example_shape"])
    schedule = pattern.schedule_on(dense.device)
    options = {**options, "pattern_summary": pattern.summary}
    checked: Sequence[Tensor | None] = None, None
    if dense.is_cuda and _C._cuda_isCurrentStreamCapturing():
        _native.retain_in_graph(TORCH.stream(dense), (schedule, rows, columns))
        if given is None and rows.is_cuda:
            if example is not None:
                rows = _along_diagonal(rows, example[0], pattern.tile)
                columns = _along_diagonal(columns, example[1], pattern.tile)
            checked = rows.int().contiguous(), columns.int().contiguous()
    return (*inputs[:-4], schedule, *checked), options


def _block_diagonal(shape: Sequence[int], tile: int, *coordinates: Tensor) -> Pattern:
    """The coordinates have leading axes of examples, each of this shape."""
    rows, columns = (tensor.flatten(0, -2) for tensor in coordinates)
    for own in zip(rows, columns, strict=True):
        make_pattern(shape, tile, *own)  # No tile may stray into another example.
    return make_pattern(
        [len(rows) * (extent + -extent % tile) for extent in shape],
        tile,
        _along_diagonal(rows, shape[0], tile),
        _along_diagonal(columns, shape[1], tile),
    )


def _along_diagonal(coordinates: Tensor, extent: int, tile: int) -> Tensor:
    each = coordinates.flatten(0, -2)
    starts = torch.arange(len(each), device=each.device) * -(-extent // tile)
    return (each + starts[:, None]).flatten()


def _joined_schedules(extents: Sequence[int], schedules: Tensor, shape: Sequence[int]) -> Pattern:
    """A schedule is never written, so it is read once."""
    known: dict[object, Pattern] = vars(schedules.untyped_storage()).setdefault("_joined", {})
    key = schedules.storage_offset(), schedules.shape, schedules.stride(), extents, *shape
    pattern = known.get(key)
    if pattern is None:
        each = schedules.cpu().flatten(0, -2)
        tiles = extents[3] // len(each)
        # It ends with the links of the matrix and of its transpose: a block column and a slot each.
        links = each[:, each.shape[1] - 4 * tiles :].unflatten(1, (2, tiles, 2))
        columns, rows = links[..., 0].gather(2, links[..., 1].argsort(2)).unbind(1)
        pattern = _block_diagonal(shape, extents[2], rows, columns)
        _keep(known, key, pattern)
    return pattern


def _keep(known: dict[Any, Any], view: tuple[Any, ...], value: object) -> None:
    """Drops the oldest views that repeat a tensor for each example, which have a stride of 0."""
    for old in [own for own in list(known) if 0 in own[2]][:-_MOST_EXPANDED]:
        known.pop(old, None)
    known[view] = value


def _look(tensor: Tensor, view: tuple[Any, ...]) -> _Reading:
    """Gives the same object for as long as the values stay the same.

    On a GPU a look waits for it, so `_read` first asks the storage's copy-on-write flag whether one
    is needed. PyTorch clears that whenever anything asks to write, also through `.data` or a
    collective, which leave the tensor's version as it was. NumPy writes without asking, so on the
    CPU it compares the bytes.
    """
    # Kept on the storage, the readings die with it, and all its views and aliases share them.
    readings: dict[object, _Reading] = vars(tensor.untyped_storage()).setdefault("_structjit", {})
    known = readings.get(view)
    if tensor.is_cuda:
        if torch.cuda.is_current_stream_capturing():
            if known is None:
                raise ValueError(
                    "a sparse layer's pattern cannot be read while a CUDA graph is captured;"
                    " call the layer once before the capture"
                )
            return known
        for other in () if _is_cow_tensor(tensor) else readings.values():
            other.is_fresh = False
    check_storage("a sparse layer's pattern", tensor)
    values = tensor.cpu()
    if known is None or not torch.equal(known.values, values):
        known = _Reading(values.clone())
        _keep(readings, view, known)
    if tensor.is_cuda:
        # With the clone gone, a write only clears the flag. Memory that PyTorch does not own has
        # none, and is looked at in every call.
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(tensor)
        known.is_fresh = True
    elif tensor.is_contiguous():
        known.end = int(tensor.storage_offset()) * tensor.itemsize + tensor.nbytes
        known.memory = ctypes.string_at(known.values.data_ptr(), tensor.nbytes)
    return known


_read: Callable[[Tensor | None], Any] = _native.PatternReader(_is_cow_tensor, _look).read
