"""A mask's lists: the one int32 array that names its kept blocks, and its copies elsewhere."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from structjit._arrays import Array
from structjit._imports import imported
from structjit._places import HOST, Place, move, place_of, usable_in_training

# As in kernel_templates/attention/arguments.hpp.
EMPTY, FULL, PARTIAL = range(3)
CELL_TOKENS = 16
_PARTIAL_ENTRY = 1 << 30

_MOST_TOKENS_IN_CELLS = 1 << 16


def is_traced(array: Array) -> bool:
    """Whether it is a tensor whose operators PyTorch is compiling, recording or transforming."""
    torch = imported("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return False
    import structjit._torch

    return structjit._torch.is_traced()


def for_compiling(lists: Array) -> Array:
    """The same lists, in the form that lets one compiled graph serve every mask."""
    if imported("torch") is None or place_of(lists).framework == "cupy" or is_traced(lists):
        return lists
    with usable_in_training("torch"):
        tensor = imported("torch").from_numpy(lists) if isinstance(lists, np.ndarray) else lists
    # This is torch._dynamo.maybe_mark_dynamic, without the seconds that importing it takes.
    tensor._dynamo_weak_dynamic_indices = {0}
    return tensor


def copy_to(lists: Array, place: Place) -> Array:
    if place.is_gpu and not place_of(lists).is_gpu and _is_capturing(place):
        raise ValueError(
            "the mask is on the host, and cannot be uploaded while a CUDA graph is captured;"
            f" call .to({str(place)!r}) on it, or use it once, before the capture"
        )
    with usable_in_training(place.framework):
        return move(lists, place)


def kept_blocks(lists: Array, shape: Sequence[int]) -> NDArray[np.bool_]:
    return np.not_equal(block_kinds(lists, shape), EMPTY)


def block_kinds(lists: Array, shape: Sequence[int]) -> NDArray[np.uint8]:
    """EMPTY, FULL or PARTIAL for each block."""
    batch, heads, rows, columns = shape
    matrices = batch * heads
    spans, entries = np.split(move(lists, HOST), [2 * matrices * (rows + columns)])
    kinds = np.zeros((matrices * rows, columns), np.uint8)
    row_spans = spans.reshape(matrices, rows + columns, 2)[:, :rows].reshape(len(kinds), 2)
    for row, (start, count) in zip(kinds, row_spans, strict=True):
        own = entries[start : start + count]
        row[own % _PARTIAL_ENTRY] = FULL + own // _PARTIAL_ENTRY
    return kinds.reshape(shape)


def kinds_on_device(lists: Array, shape: Sequence[int]) -> Array:
    """The same with no wait, for a tensor of lists that each have room for their whole row."""
    torch = imported("torch")
    batch, heads, rows, columns = shape
    spans = 2 * batch * heads * (rows + columns)
    counts = lists[:spans].view(batch, heads, rows + columns, 2)[:, :, :rows, 1:]
    entries = lists[spans : spans + 2 * math.prod(shape)].view(batch, heads, 2, rows, columns)
    entries = entries[:, :, 0].long()
    is_listed = torch.arange(columns, device=lists.device) < counts
    places = (entries % _PARTIAL_ENTRY).where(is_listed, columns)
    kinds = entries.new_zeros(batch, heads, rows, columns + 1)
    return kinds.scatter(-1, places, FULL + entries // _PARTIAL_ENTRY)[..., :-1]


def shares_shown(lists: Array, layout: Sequence[int], batch: int, head: int) -> NDArray[np.float32]:
    """1, 1/2 or 0 for each cell of a mask with a function, or else for each block."""
    batches, heads, rows, columns, block, _, queries, keys = layout
    side = block // CELL_TOKENS
    if queries < 0 or max(queries, keys) > _MOST_TOKENS_IN_CELLS:
        return np.array([0, 1, 0.5], np.float32)[block_kinds(lists, layout[:4])[batch, head]]
    lines = -(-queries // CELL_TOKENS)
    cells = move(lists, HOST)[len(lists) - batches * heads * rows * columns * side :]
    flags = cells.view(np.uint8)[: 2 * batches * heads * lines * columns]
    bits = np.unpackbits(
        flags.reshape(batches, heads, lines, columns, 2, 1)[batch, head], -1, side, "little"
    )
    shares = bits[:, :, 0] / np.float32(1 + bits[:, :, 1])
    return np.asarray(shares.reshape(lines, columns * side)[:, : -(-keys // CELL_TOKENS)])


def _is_capturing(place: Place) -> bool:
    cuda = imported(place.framework).cuda
    if place.framework == "torch":
        return bool(cuda.is_current_stream_capturing())
    return bool(cuda.get_current_stream(place.device).is_capturing())
