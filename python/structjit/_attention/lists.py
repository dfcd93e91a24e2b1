"""A mask's lists: the one int32 array that names its kept blocks, and its copies elsewhere."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from structjit._arrays import Array
from structjit._imports import imported
from structjit._places import HOST, Place, move, place_of, usable_in_training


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


def _is_capturing(place: Place) -> bool:
    cuda = imported(place.framework).cuda
    if place.framework == "torch":
        return bool(cuda.is_current_stream_capturing())
    return bool(cuda.get_current_stream(place.device).is_capturing())
