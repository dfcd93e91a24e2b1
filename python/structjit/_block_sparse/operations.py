"""The two operations. Each one's gradients are made of both, so they have every derivative."""

from collections.abc import Sequence
from typing import Any

from structjit import _native
from structjit._arrays import Array, Framework
from structjit._operation import Gradient, Operation, autocast_down


def _spmm(
    framework: Framework,
    b: Array,
    values: Array,
    bias: Array | None,
    schedule: Array,
    summary: Sequence[int],
    transpose: bool,
    activation: str,
    route: str,
    stream_k: bool | None,
) -> Array:
    rows = summary[1 if transpose else 0]
    # The library explains what is wrong with a tensor of another rank.
    c = framework.empty_matrix_like(b, rows) if b.ndim == 2 else framework.empty(b, (rows,))
    framework.launch(
        _native.spmm,
        (b, values, bias),
        (c,),
        schedule,
        summary,
        transpose,
        activation,
        route,
        stream_k,
    )
    return c


def _save_spmm(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    b, values, bias, schedule, ctx.summary, ctx.transpose, ctx.activation, *ctx.options = inputs
    ctx.save_for_backward(b, values, bias, schedule)


def _differentiate_spmm(ctx: Any, grad: Array) -> tuple[Array | None, ...]:
    if ctx.activation != "none":
        raise NotImplementedError(
            "a fused activation has no gradient, and none was needed when spmm was called"
        )
    b, values, bias, schedule = ctx.saved_tensors
    grad_b = grad_values = grad_bias = None
    if ctx.needs_input_grad[0]:
        grad_b = SPMM.call(
            grad, values, None, schedule, ctx.summary, not ctx.transpose, "none", *ctx.options
        )
    if ctx.needs_input_grad[1]:
        left, right = (b, grad) if ctx.transpose else (grad, b)
        grad_values = SAMPLED_PRODUCT.call(left, right, schedule, ctx.summary)
    if ctx.needs_input_grad[2]:
        shape = (1,) * (grad.ndim - bias.ndim) + tuple(bias.shape)
        axes = [axis for axis, extent in enumerate(shape) if extent == 1]
        sums = grad.sum(axes, dtype=bias.dtype) if axes else grad.to(bias.dtype)
        grad_bias = sums.reshape(bias.shape)
    return grad_b, grad_values, grad_bias, *[None] * 6


def _autocast_spmm(dtype: Any, b: Array, values: Array, bias: Array, *rest: Any) -> tuple[Any, ...]:
    if bias is not None and bias.dtype != dtype and bias.is_floating_point():
        bias = bias.float()
    return autocast_down(b, dtype), autocast_down(values, dtype), bias, *rest


def _sampled_product(
    framework: Framework, left: Array, right: Array, schedule: Array, summary: Sequence[int]
) -> Array:
    tile, tiles = summary[2:4]
    values = framework.empty(left, (tiles, tile, tile))
    framework.launch(_native.sampled_product, (left, right), (values,), schedule, summary)
    return values


def _save_sampled(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    left, right, schedule, ctx.summary = inputs
    ctx.save_for_backward(left, right, schedule)


def _differentiate_sampled(ctx: Any, grad: Array) -> tuple[Array | None, ...]:
    left, right, schedule = ctx.saved_tensors

    def times(dense: Array, transpose: bool) -> Array:
        return SPMM.call(dense, grad, None, schedule, ctx.summary, transpose, "none", "tiles", None)

    for_left, for_right = ctx.needs_input_grad[:2]
    return (
        times(right, False) if for_left else None,
        times(left, True) if for_right else None,
        None,
        None,
    )


def _autocast_sampled(dtype: Any, left: Array, right: Array, *rest: Any) -> tuple[Any, ...]:
    return autocast_down(left, dtype), autocast_down(right, dtype), *rest


SPMM = Operation(
    "spmm(Tensor b, Tensor values, Tensor? bias, Tensor schedule, SymInt[] summary, bool transpose,"
    " str activation, str route, bool? stream_k) -> Tensor",
    _spmm,
    Gradient(_save_spmm, _differentiate_spmm),
    _autocast_spmm,
    own_arrays=("schedule",),
)
SAMPLED_PRODUCT = Operation(
    "sampled_product(Tensor left, Tensor right, Tensor schedule, SymInt[] summary) -> Tensor",
    _sampled_product,
    Gradient(_save_sampled, _differentiate_sampled),
    _autocast_sampled,
    own_arrays=("schedule",),
)
