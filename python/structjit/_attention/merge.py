"""Joins the results of attention over disjoint sets of keys."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._places import namespace_of, place_of
from structjit._schema import Arrays, Batch, Options
from structjit._splits import Split


def _results(framework: Framework, options: Options, outs: Array, lses: Array) -> Arrays:
    lse = framework.empty(lses, lses.shape[1:]) if options["with_lse"] else None
    return framework.empty(outs, outs.shape[1:]), lse


def _independent_axes(options: Mapping[str, Any], rank: int, axis: int) -> dict[str, int]:
    """All but the parts and d. A packed batch's tokens and heads change places in `lses`."""
    if axis in (-rank, -1):
        return {}
    of_lse = axis + 1 if rank == 5 else -4 - axis
    return {"outs": axis, "out": axis, "lses": of_lse, "lse": of_lse}


MERGE = Operation(
    "merge_attention",
    _results,
    autocast=lambda dtype, outs, lses: (outs, lses.float()),
    # No axis is in the same place in the parts and in the result, so each example has a call.
    batch=Batch(""),
    split=Split("outs", _independent_axes),
    flops=lambda options, tensors: 2 * math.prod(tensors["outs"].shape),
)


def merge_attention(
    outs: ArrayT | Sequence[ArrayT], lses: ArrayT | Sequence[ArrayT]
) -> tuple[ArrayT, ArrayT]:
    """Joins attention's results for disjoint sets of keys into its results for all of them.

    In PyTorch it is differentiable once, in both arguments and through both results.

    Args:
        outs: Each part's output: [batch, heads, queries, d], or [tokens, heads, d] if packed. A
            list of them is stacked, in the widest of their types; one array with the parts on its
            first axis is read where it lies.
        lses: Each part's log-sum-exp, as `attention` returns it. Where that is -inf the part is
            left out.

    Returns:
        (out, lse), each shaped like one part.
    """
    return MERGE.call(_stacked("outs", outs), _stacked("lses", lses), with_lse=True)  # type: ignore[no-any-return]


def _stacked(name: str, parts: Any) -> Array:
    if not isinstance(parts, (list, tuple)):
        return parts
    if not parts:
        raise ValueError(f"{name} is empty, but needs at least one part")
    first = parts[0]
    for index, part in enumerate(parts):
        own = f"{name}[{index}]"
        if place_of(part, own) != place_of(first):
            raise ValueError(f"{own} is not the same kind of array as {name}[0], on its device")
        if part.shape != first.shape:
            raise ValueError(
                f"{own} has shape {list(part.shape)}, but {name}[0] has {list(first.shape)}"
            )
    return namespace_of(first).stack(parts)
