"""A mask's lists: the one int32 array that names its kept blocks, and its copies elsewhere."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from structjit._arrays import Array
from structjit._imports import imported
from structjit._places import HOST, Place, move, place_of, usable_in_training

EMPTY, FULL, PARTIAL = range(3)

# As in kernel_templates/attention/arguments.hpp.
_NOT_PARTIAL = -1
_WORDS_IN_ROW = 4

#: A picture of a mask with a function has squares of this many tokens, unless it is too long.
_SQUARE = 8
_MOST_TOKENS_IN_SQUARES = 1 << 14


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
    batch, heads, rows, columns = shape
    matrices = batch * heads
    spans, entries = np.split(move(lists, HOST), [2 * matrices * (rows + columns)])
    keep = np.zeros((matrices * rows, columns), bool)
    row_spans = spans.reshape(matrices, rows + columns, 2)[:, :rows].reshape(len(keep), 2)
    for row, (start, count) in zip(keep, row_spans, strict=True):
        row[entries[start : start + count]] = True
    return keep.reshape(shape)


def partial_size(layout: Sequence[int]) -> int:
    """What a function adds to the lists, as in runtime/ops/attention/mask_layout.cpp."""
    batch, heads, rows, columns, block = layout[:5]
    words = 2 * block * _WORDS_IN_ROW
    slots = min(rows * columns, 8 * (rows + columns), 2**24 // words // max(batch * heads, 1))
    return batch * heads * (rows * columns + slots * words)


def _slots_and_bits(lists: Array, layout: Sequence[int]) -> tuple[Array, Array]:
    own, blocks = lists[len(lists) - partial_size(layout) :], math.prod(layout[:4])
    return own[:blocks].reshape(layout[:4]), own[blocks:]


def block_kinds(lists: Array, layout: Sequence[int]) -> NDArray[np.uint8]:
    """EMPTY, FULL or PARTIAL for each block."""
    lists = move(lists, HOST)
    kinds = kept_blocks(lists, layout[:4]).astype(np.uint8)
    if layout[6] >= 0:
        kinds[_slots_and_bits(lists, layout)[0] != _NOT_PARTIAL] = PARTIAL
    return kinds


def kinds_on_device(lists: Array, layout: Sequence[int]) -> Array:
    """The same with no wait, for a mask with a function that PyTorch holds."""
    torch = imported("torch")
    batch, heads, rows, columns = layout[:4]
    spans = 2 * batch * heads * (rows + columns)
    counts = lists[:spans].view(batch, heads, rows + columns, 2)[:, :, :rows, 1:]
    entries = lists[spans : spans + 2 * math.prod(layout[:4])].view(batch, heads, 2, rows, columns)
    is_listed = torch.arange(columns, device=lists.device) < counts
    places = entries[:, :, 0].long().where(is_listed, columns)
    kept = lists.new_zeros(batch, heads, rows, columns + 1).scatter(-1, places, FULL)[..., :-1]
    return kept + (_slots_and_bits(lists, layout)[0] != _NOT_PARTIAL)


def shares_shown(lists: Array, layout: Sequence[int], batch: int, head: int) -> NDArray[np.float32]:
    """The visible share of each square. A partial block whose bits were not kept counts as half."""
    lists, (block, _, queries, keys) = move(lists, HOST), layout[4:]
    shares: NDArray[np.float32] = np.array([0, 1, 0.5], np.float32)[
        block_kinds(lists, layout)[batch, head]
    ]
    if queries <= 0 or not 0 < max(queries, keys) <= _MOST_TOKENS_IN_SQUARES:
        return shares
    side = block // _SQUARE
    squares = np.tile(shares[:, :, None, None], (side, side))
    slots, bits = _slots_and_bits(lists, layout)
    own = slots[batch, head]
    words = bits.reshape(*layout[:2], -1, 2, block, _WORDS_IN_ROW)[batch, head, own[own >= 0], 0]
    # Bits 2 n and 2 n + 1 of a row's four words are its eight columns from 8 n.
    pairs = words[..., None] >> np.arange(2 * side).reshape(side, 2, 1, 1, 1, 1) & 1
    shown = pairs.reshape(side, 2, -1, side, _SQUARE, _WORDS_IN_ROW).mean((1, 4, 5))
    squares[own >= 0] = shown.transpose(1, 2, 0)
    whole = squares.swapaxes(1, 2).reshape(len(shares) * side, -1)
    return whole[: -(-queries // _SQUARE), : -(-keys // _SQUARE)]


def _is_capturing(place: Place) -> bool:
    cuda = imported(place.framework).cuda
    if place.framework == "torch":
        return bool(cuda.is_current_stream_capturing())
    return bool(cuda.get_current_stream(place.device).is_capturing())
