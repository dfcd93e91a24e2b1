"""The two operations. Each one's gradients are made of both, so they have every derivative."""

from collections.abc import Sequence
from typing import Any

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._schema import Gradient, autocast_down

# A schedule and its summary, or else a layer's buffers and the first four numbers of a summary.
_PATTERN = (
    "Tensor? schedule, Tensor? block_rows, Tensor? block_columns, Tensor? shape, SymInt[] summary"
)
_INDEX_ARRAYS = ("schedule", "block_rows", "block_columns", "shape")


def activate(tensor: ArrayT, activation: str) -> ArrayT:
    from torch.nn import functional

    options = {"approximate": "tanh"} if activation == "gelu" else {}
    result: ArrayT = getattr(functional, activation)(tensor, **options)
    return result


def _scheduled(
    framework: Framework,
    dense: Array,
    schedule: Array | None,
    block_rows: Array,
    block_columns: Array,
    shape: Array,
    summary: Sequence[int],
) -> tuple[Any, ...]:
    """The schedule, its summary, and the coordinates that a graph's replay checks it against."""
    if schedule is not None or not framework.has_values:
        return schedule, summary, None, None
    import structjit._block_sparse.coordinates as coordinates

    return coordinates.scheduled(dense, summary, block_rows, block_columns, shape)


def _spmm(framework: Framework, b: Array, values: Array, bias: Array | None, *rest: Any) -> Array:
    pattern, options = rest[:5], rest[5:]
    rows = pattern[-1][1 if options[0] else 0]
    # The library explains what is wrong with a tensor of another rank.
    c = framework.empty_matrix_like(b, rows) if b.ndim == 2 else framework.empty(b, (rows,))
    scheduled = _scheduled(framework, b, *pattern)
    framework.launch(_native.spmm, (b, values, bias), (c,), *scheduled, *options)
    return c


def _save_spmm(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    ctx.summary, ctx.transpose, ctx.activation, *ctx.options = inputs[7:]
    ctx.save_for_backward(*inputs[:7])


def _differentiate_spmm(ctx: Any, grad: Array) -> tuple[Array | None, ...]:
    b, values, bias, *indices = ctx.saved_tensors
    pattern = *indices, ctx.summary
    if ctx.activation != "none":
        # The call could not tell that a gradient would be needed, as in an exported program.
        import torch

        product = SPMM.call(b, values, bias, *pattern, ctx.transpose, "none", *ctx.options)
        (grad,) = torch.func.vjp(lambda z: activate(z, ctx.activation), product)[1](grad)
    grad_b = grad_values = grad_bias = None
    if ctx.needs_input_grad[0]:
        grad_b = SPMM.call(grad, values, None, *pattern, not ctx.transpose, "none", *ctx.options)
    if ctx.needs_input_grad[1]:
        left, right = (b, grad) if ctx.transpose else (grad, b)
        grad_values = SAMPLED_PRODUCT.call(left, right, *pattern)
    if ctx.needs_input_grad[2]:
        shape = (1,) * (grad.ndim - bias.ndim) + tuple(bias.shape)
        axes = [axis for axis, extent in enumerate(shape) if extent == 1]
        sums = grad.sum(axes, dtype=bias.dtype) if axes else grad.to(bias.dtype)
        grad_bias = sums.reshape(bias.shape)
    return grad_b, grad_values, grad_bias, *[None] * 9


def _autocast_spmm(dtype: Any, b: Array, values: Array, bias: Array, *rest: Any) -> tuple[Any, ...]:
    if bias is not None and bias.dtype != dtype and bias.is_floating_point():
        bias = bias.float()
    return autocast_down(b, dtype), autocast_down(values, dtype), bias, *rest


def _sampled_product(framework: Framework, left: Array, right: Array, *pattern: Any) -> Array:
    tile, tiles = pattern[-1][2:4]
    values = framework.empty(left, (tiles, tile, tile))
    scheduled = _scheduled(framework, left, *pattern)
    framework.launch(_native.sampled_product, (left, right), (values,), *scheduled)
    return values


def _save_sampled(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    *tensors, ctx.summary = inputs
    ctx.save_for_backward(*tensors)


def _differentiate_sampled(ctx: Any, grad: Array) -> tuple[Array | None, ...]:
    left, right, *indices = ctx.saved_tensors

    def times(dense: Array, transpose: bool) -> Array:
        return SPMM.call(dense, grad, None, *indices, ctx.summary, transpose, "none", "tiles", None)

    for_left, for_right = ctx.needs_input_grad[:2]
    return (
        times(right, False) if for_left else None,
        times(left, True) if for_right else None,
        *[None] * 5,
    )


def _autocast_sampled(dtype: Any, left: Array, right: Array, *rest: Any) -> tuple[Any, ...]:
    return autocast_down(left, dtype), autocast_down(right, dtype), *rest


SPMM = Operation(
    f"spmm(Tensor b, Tensor values, Tensor? bias, {_PATTERN}, bool transpose, str activation,"
    " str route, bool? stream_k) -> Tensor",
    _spmm,
    Gradient(_save_spmm, _differentiate_spmm),
    _autocast_spmm,
    own_arrays=_INDEX_ARRAYS,
)
SAMPLED_PRODUCT = Operation(
    f"sampled_product(Tensor left, Tensor right, {_PATTERN}) -> Tensor",
    _sampled_product,
    Gradient(_save_sampled, _differentiate_sampled),
    _autocast_sampled,
    own_arrays=_INDEX_ARRAYS,
)
