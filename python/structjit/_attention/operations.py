"""The two passes of attention, and the two ways to list a mask's blocks on a device."""

import math
from collections.abc import Sequence
from typing import Any

from structjit import _native
from structjit._arrays import Array, Framework
from structjit._operation import Operation
from structjit._schema import Gradient, autocast_down

# What both passes take. `layout` is that of the mask, whose blocks are in `lists`.
_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? alibi_slopes, Tensor? key_lengths,"
    " Tensor? query_offsets, Tensor? key_offsets, Tensor? lists"
)
_OPTIONS = (
    "SymInt[]? layout, bool causal, SymInt left, SymInt right, float? scale, float softcap,"
    " SymInt max_query_length, SymInt max_key_length"
)
_INDEX_ARRAYS = ("key_lengths", "query_offsets", "key_offsets", "lists")
_INPUT_COUNT = _INPUTS.count("Tensor")
_SLOPES, _QUERY_OFFSETS = 3, 5


def _forward(framework: Framework, *arguments: Any) -> tuple[Array, Array | None]:
    inputs, options, with_lse = arguments[:_INPUT_COUNT], arguments[_INPUT_COUNT:-1], arguments[-1]
    q, packed = inputs[0], inputs[_QUERY_OFFSETS] is not None
    out, lse = framework.empty_like(q), None
    if with_lse:
        rows = tuple(q.shape[:-1])
        lse = framework.empty_of("float32", q, rows[::-1] if packed else rows)
    # The library does not write the tokens that are in no sequence.
    if packed:
        out[...] = 0
        if lse is not None:
            lse[...] = -math.inf
    framework.launch(_native.attention, inputs, (out, lse), options)
    return out, lse


def _backward(
    framework: Framework,
    grad_out: Array,
    grad_lse: Array | None,
    out: Array,
    lse: Array,
    *arguments: Any,
) -> tuple[Array | None, ...]:
    inputs, options, wanted = arguments[:_INPUT_COUNT], arguments[_INPUT_COUNT:-1], arguments[-1]
    grads = tuple(framework.empty_like(inputs[i]) if wanted[i] else None for i in range(3))
    if inputs[_QUERY_OFFSETS] is not None:
        for grad in grads:
            if grad is not None:
                grad[...] = 0
    tensors = grad_out, grad_lse, out, lse, *inputs
    framework.launch(_native.attention_backward, tensors, grads, options)
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Array, Array]) -> None:
    *ctx.options, ctx.has_lse = inputs[_INPUT_COUNT:]
    # Most losses do not use the log-sum-exp, and its zeros would cost a kernel.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output, *inputs[:_INPUT_COUNT])


def _differentiate(ctx: Any, grad_out: Array, grad_lse: Array) -> tuple[Array | None, ...]:
    if ctx.needs_input_grad[_SLOPES]:
        raise NotImplementedError("alibi_slopes has no gradient; detach it")
    out, lse, *inputs = ctx.saved_tensors
    if not ctx.has_lse:
        # The forward pass could not tell that a gradient would be needed, as inside torch.vmap.
        grad_lse, lse = None, ATTENTION.call(*inputs, *ctx.options, True)[1]
    if grad_out is None:
        grad_out = out.new_zeros(out.shape)
    wanted = list(ctx.needs_input_grad[:3])
    grads = _BACKWARD.call(grad_out, grad_lse, out, lse, *inputs, *ctx.options, wanted)
    others = [None] * (len(ctx.needs_input_grad) - 3)
    return *(grads[i] if wanted[i] else None for i in range(3)), *others


def _autocast(
    dtype: Any, q: Array, k: Array, v: Array, slopes: Array | None, *rest: Any
) -> tuple[Any, ...]:
    q, k, v = autocast_down(q, dtype), autocast_down(k, dtype), autocast_down(v, dtype)
    return q, k, v, None if slopes is None else slopes.float(), *rest


def _room_for_lists(framework: Framework, like: Array, shape: Sequence[int]) -> Array:
    """Each row and each column has a start, a count, and room for all its blocks."""
    *matrices, rows, columns = shape
    size = 2 * math.prod(matrices) * (rows + columns + rows * columns)
    lists = framework.empty_of("int32", like, (size,))
    # An operator's result may not depend on what memory held before.
    lists[...] = 0
    return lists


def _list_blocks(framework: Framework, keep: Array) -> Array:
    lists = _room_for_lists(framework, keep, keep.shape)
    framework.launch(_native.list_blocks, (keep,), (lists,))
    return lists


def _merge_block_lists(framework: Framework, *arguments: Any) -> Array:
    given, key_blocks = arguments[:-1], arguments[-1]
    lists = _room_for_lists(framework, given[0], (*given[0].shape, key_blocks))
    framework.launch(_native.merge_block_lists, given, (lists,), key_blocks)
    return lists


ATTENTION = Operation(
    f"attention({_INPUTS}, {_OPTIONS}, bool with_lse) -> (Tensor, Tensor)",
    _forward,
    Gradient(_save, _differentiate),
    _autocast,
    own_arrays=_INDEX_ARRAYS,
)
_BACKWARD = Operation(
    "attention_backward(Tensor grad_out, Tensor? grad_lse, Tensor out, Tensor lse,"
    f" {_INPUTS}, {_OPTIONS}, bool[] wanted) -> (Tensor, Tensor, Tensor)",
    _backward,
    own_arrays=_INDEX_ARRAYS,
)
LIST_BLOCKS = Operation("list_blocks(Tensor keep) -> Tensor", _list_blocks, own_arrays=("keep",))
MERGE_BLOCK_LISTS = Operation(
    "merge_block_lists(Tensor counts, Tensor indices, Tensor? full_counts, Tensor? full_indices,"
    " SymInt key_blocks) -> Tensor",
    _merge_block_lists,
    own_arrays=("counts", "indices", "full_counts", "full_indices"),
)
