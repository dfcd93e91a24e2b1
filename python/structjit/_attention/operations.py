"""Attention, and the ways to list a mask's blocks on a device."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from structjit._arrays import Array, Framework
from structjit._attention.flops import attention_flops
from structjit._attention.lists import partial_size
from structjit._operation import Operation
from structjit._schema import (
    MOST_CAPTURES,
    Arrays,
    Batch,
    Options,
    Parameter,
    autocast_down,
    autocast_up,
    wants_capture,
)
from structjit._splits import Split


def empty_results(
    framework: Framework, options: Options, q: Array, v: Array, is_biased: bool
) -> Arrays:
    """With a function or an added bias, `lse` has a last axis for what rounding took from it."""
    if v.shape[-1:] in (q.shape[-1:], ()):
        out = framework.empty_like(q)
    else:
        out = framework.empty_with_width(q, v.shape[-1])
    lse = None
    if options["with_lse"]:
        rows = tuple(q.shape[:-1])
        rows = rows[::-1] if q.ndim == 3 else rows
        has_remainders = is_biased or options.get("score_mod")
        lse = framework.empty_of("float32", q, (*rows, 2) if has_remainders else rows)
    return out, lse


def is_added(bias: Array | None) -> bool:
    return bias is not None and bias.dtype.itemsize > 1


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    q, _, v, _, _, _, _, _, bias, *_ = inputs
    return empty_results(framework, options, q, v, is_added(bias))


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    _, _, q, k, v, _, _, _, _, _, bias, sinks, *_ = inputs
    pairs = (q, "with_grad_q"), (k, "with_grad_k"), (v, "with_grad_v")
    grads = tuple([framework.empty_like(like) if options[flag] else None for like, flag in pairs])
    pairs_of_scores = (bias, "with_grad_bias"), (sinks, "with_grad_sinks")
    return grads + tuple(
        [
            framework.empty(own, own.shape) if options[flag] else None
            for own, flag in pairs_of_scores
        ]
    )


def _gradients_with_captures(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    captures = inputs[-2 - 2 * MOST_CAPTURES : -2 - MOST_CAPTURES]
    return _gradients(framework, options, *inputs) + tuple(
        framework.empty(like, like.shape) if wants_capture(options, number) else None
        for number, like in enumerate(captures)
    )


def _autocast(dtype: Any, *inputs: Array) -> Arrays:
    """What is added to the scores is never rounded."""
    slopes, bias, sinks = inputs[3], inputs[8], inputs[9]
    if bias is not None and bias.dtype is not dtype:
        (bias,) = autocast_up(dtype, bias)
    slopes, sinks = (None if own is None else own.float() for own in (slopes, sinks))
    return *autocast_down(dtype, *inputs[:3]), slopes, *inputs[4:8], bias, sinks, *inputs[10:]


def _shares_the_rest(options: Options, shapes: Mapping[str, Sequence[int]]) -> bool:
    """Whether no offsets, slopes, bias, dropout or mask tell one sequence from another."""
    layout, bias = options["mask_layout"], shapes.get("bias", ())
    return (
        "query_offsets" not in shapes
        and "dropout_seed" not in shapes
        and len(shapes.get("alibi_slopes", ())) < 2
        and (len(bias) < 4 or bias[0] == 1)
        and (layout is None or layout[0] == 1)
    )


def _independent_axes(options: Mapping[str, Any], rank: int, axis: int) -> dict[str, int]:
    """The batch and the heads, unless a mask differs along them."""
    layout = options.get("mask_layout") or (1, 1)
    axes = dict.fromkeys(("q", "k", "v", "out", "bias"), axis)
    if axis + rank == 1 and layout[1] == 1:
        return axes | {"lse": rank - 3, "alibi_slopes": -1, "sinks": -1}
    if axis == -4 and layout[0] == 1:
        of_sequences = dict.fromkeys(("key_lengths", "key_starts", "query_lengths"), -1)
        return axes | of_sequences | {"lse": 0, "alibi_slopes": -2}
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


#: Only the backward pass takes it.
_EXTRAS = [Parameter("repeatable", "flag", False)]
_ALSO_HOLDS = {"bias": "bool", "dropout_seed": "int64"}

ATTENTION = Operation(
    "attention",
    _results,
    extras=_EXTRAS,
    also_holds=_ALSO_HOLDS,
    autocast=_autocast,
    gradients=_gradients,
    batch=Batch(
        "q k v key_lengths key_starts query_lengths out lse", axis=0, applies=_shares_the_rest
    ),
    split=Split("q", _independent_axes, groups={"k": 1, "v": 1}, broadcasts=("bias",)),
    flops=attention_flops,
)
ATTENTION_WITH_FUNCTIONS = Operation(
    "attention",
    _results,
    extras=_EXTRAS,
    also_holds=_ALSO_HOLDS,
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
