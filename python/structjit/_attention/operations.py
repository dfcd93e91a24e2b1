"""Attention, and the ways to list a mask's blocks on a device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from structjit._arrays import Array, Framework
from structjit._attention.flops import attention_flops
from structjit._attention.lists import partial_size
from structjit._operation import Operation
from structjit._schema import MOST_CAPTURES, Arrays, Batch, Options, autocast_down
from structjit._splits import Split


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    q, _, _, _, _, offsets, *_ = inputs
    out, lse = framework.empty_like(q), None
    if options["with_lse"]:
        rows = tuple(q.shape[:-1])
        rows = rows if offsets is None else rows[::-1]
        lse = framework.empty_of("float32", q, (*rows, 2) if options.get("score_mod") else rows)
    # The library does not write the tokens that are in no sequence.
    if offsets is not None:
        framework.fill(out, 0)
        if lse is not None:
            framework.fill(lse, -math.inf)
    return out, lse


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    _, _, q, k, v, _, _, offsets, *_ = inputs
    pairs = (q, "with_grad_q"), (k, "with_grad_k"), (v, "with_grad_v")
    grads = tuple([framework.empty_like(like) if options[flag] else None for like, flag in pairs])
    for grad in () if offsets is None else grads:
        if grad is not None:
            framework.fill(grad, 0)
    return grads


def _gradients_with_captures(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    captures = inputs[-2 - 2 * MOST_CAPTURES : -2 - MOST_CAPTURES]
    return _gradients(framework, options, *inputs) + tuple(
        framework.empty(like, like.shape) if options[f"with_grad_score_mod_{number}"] else None
        for number, like in enumerate(captures)
    )


def _autocast(dtype: Any, q: Array, k: Array, v: Array, slopes: Array, *indices: Array) -> Arrays:
    return *autocast_down(dtype, q, k, v), None if slopes is None else slopes.float(), *indices


def _shares_the_rest(options: Options, shapes: Mapping[str, Sequence[int]]) -> bool:
    """Whether no offsets, slopes or mask tell one sequence of the batch from another."""
    layout = options["mask_layout"]
    return (
        "query_offsets" not in shapes
        and len(shapes.get("alibi_slopes", ())) < 2
        and (layout is None or layout[0] == 1)
    )


def _independent_axes(options: Mapping[str, Any], rank: int, axis: int) -> dict[str, int]:
    """The batch and the heads, unless a mask differs along them."""
    layout = options.get("mask_layout") or (1, 1)
    axes = dict.fromkeys(("q", "k", "v", "out"), axis)
    if axis + rank == 1 and layout[1] == 1:
        return axes | {"lse": -2, "alibi_slopes": -1}
    if axis == -4 and layout[0] == 1:
        return axes | {"lse": -3, "alibi_slopes": -2, "key_lengths": -1}
    return {}


def _room_for_lists(
    framework: Framework, like: Array, shape: Sequence[int], more: int = 0
) -> Array:
    """Each row and each column has a start, a count, and room for all its blocks."""
    *matrices, rows, columns = shape
    size = 2 * math.prod(matrices) * (rows + columns + rows * columns) + more
    lists = framework.empty_of("int32", like, (size,))
    # An operator's result may not depend on what memory held before.
    return framework.fill(lists, 0)


ATTENTION = Operation(
    "attention",
    _results,
    autocast=_autocast,
    gradients=_gradients,
    batch=Batch("q k v key_lengths out lse", axis=0, applies=_shares_the_rest),
    split=Split("q", _independent_axes, groups={"k": 1, "v": 1}),
    flops=attention_flops,
)
ATTENTION_WITH_FUNCTIONS = Operation(
    "attention",
    _results,
    autocast=_autocast,
    gradients=_gradients_with_captures,
    # Examples would change the sequences' numbers, so each has a call of its own.
    batch=Batch(""),
    flops=attention_flops,
    functions=True,
)
CLASSIFY_BLOCKS = Operation(
    "classify_blocks",
    lambda framework, options, counts, *others: _room_for_lists(
        framework, counts, options["mask_layout"][:4], partial_size(options["mask_layout"])
    ),
)
LIST_BLOCKS = Operation(
    "list_blocks", lambda framework, options, keep: _room_for_lists(framework, keep, keep.shape)
)
MERGE_BLOCK_LISTS = Operation(
    "merge_block_lists",
    lambda framework, options, counts, *others: _room_for_lists(
        framework, counts, (*counts.shape, options["key_blocks"])
    ),
)
