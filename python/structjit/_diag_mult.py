"""The product of two shifted vectors."""

import operator
from typing import Any

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._promotion import of_one_kind
from structjit._schema import Gradient


def diag_mult(subdiag: ArrayT, v: ArrayT, shift_subdiag: int, shift_v: int) -> ArrayT:
    """Computes y[k] = subdiag[(k + shift_subdiag) % n] * v[(k + shift_v) % n] along the last axis.

    `subdiag` is [n], or has the shape of `v`, and has its type. In PyTorch it is differentiable
    once, in both. Autocast promotes the two to one type.
    """
    shifts = operator.index(shift_subdiag), operator.index(shift_v)
    result: ArrayT = _FORWARD.call(*of_one_kind(subdiag, v), *shifts)
    return result


def _forward(framework: Framework, subdiag: Array, v: Array, *shifts: int) -> Array:
    y = framework.empty(v, v.shape)
    framework.launch(_native.diag_mult, (subdiag, v), (y,), *shifts)
    return y


def _backward(
    framework: Framework,
    grad_y: Array,
    subdiag: Array,
    v: Array,
    for_subdiag: bool,
    for_v: bool,
    *shifts: int,
) -> tuple[Array | None, Array | None]:
    gradients = (
        framework.empty(subdiag, subdiag.shape) if for_subdiag else None,
        framework.empty(v, v.shape) if for_v else None,
    )
    framework.launch(_native.diag_mult_backward, (grad_y, subdiag, v), gradients, *shifts)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    subdiag, v, *ctx.shifts = inputs
    ctx.save_for_backward(subdiag, v)


def _differentiate(ctx: Any, grad_y: Array) -> tuple[Array | None, ...]:
    for_subdiag, for_v = ctx.needs_input_grad[:2]
    grad_subdiag, grad_v = _BACKWARD.call(
        grad_y, *ctx.saved_tensors, for_subdiag, for_v, *ctx.shifts
    )
    return grad_subdiag if for_subdiag else None, grad_v if for_v else None, None, None


def _autocast(dtype: Any, subdiag: Array, v: Array, *shifts: int) -> tuple[Any, ...]:
    import torch

    common = torch.promote_types(subdiag.dtype, v.dtype)
    return subdiag.to(common), v.to(common), *shifts


_FORWARD = Operation(
    "diag_mult(Tensor subdiag, Tensor v, int shift_subdiag, int shift_v) -> Tensor",
    _forward,
    Gradient(_save, _differentiate),
    _autocast,
)
_BACKWARD = Operation(
    "diag_mult_backward(Tensor grad_y, Tensor subdiag, Tensor v, bool for_subdiag, bool for_v,"
    " int shift_subdiag, int shift_v) -> (Tensor, Tensor)",
    _backward,
)
