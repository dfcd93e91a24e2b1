"""The products of a block-sparse matrix."""

from typing import Literal, TypeAlias

from structjit._arrays import Array, ArrayT, wrong_kind
from structjit._block_sparse.matrix import BlockSparse
from structjit._block_sparse.operations import SAMPLED_PRODUCT, activate
from structjit._places import place_of
from structjit._user.function import Function

Activation: TypeAlias = Literal["relu", "gelu", "silu", "tanh", "sigmoid"]
Route: TypeAlias = Literal["auto", "tiles", "rows"]

ACTIVATIONS = ("relu", "gelu", "silu", "tanh", "sigmoid")


def spmm(
    a: BlockSparse,
    b: ArrayT,
    *,
    transpose: bool = False,
    bias: ArrayT | None = None,
    activation: Activation | None = None,
    route: Route = "auto",
    stream_k: bool | None = None,
    epilogue: Function | None = None,
) -> ArrayT:
    """Computes `activation(a @ b + bias)`, with sums in float32.

    In PyTorch it is differentiable in `a.values`, `b` and `bias`. Autocast casts the first two to
    its own type.

    Args:
        a: If it is on another device than `b`, it is copied for the call, with a warning.
        b: [columns, n] or [columns], with the type of `a` and any strides.
        transpose: Multiplies by the transpose of `a`.
        bias: [rows, 1] has a value for each row, and [n] for each column. It may be float32 beside
            16-bit data.
        activation: "gelu" is the form with tanh. It is fused unless a gradient is needed.
        route: "tiles" multiplies whole tiles, and "rows" skips their zeros. `a.report()` shows
            which one "auto" takes.
        stream_k: Whether a GPU splits long rows over thread blocks. None leaves it to the library.
        epilogue: `epilogue(value, row, column)` gives each element of the result, after the
            activation. A vector is column 0. Tensors that it reads get gradients.

    Returns:
        [rows, n] or [rows], of the kind and type of `b`. It is column-major if `b` is.
    """
    if not isinstance(a, BlockSparse):
        raise wrong_kind("a", a, "a structjit.BlockSparse")
    if stream_k is not None and not isinstance(stream_k, bool):
        raise wrong_kind("stream_k", stream_k, "True, False or None")
    if getattr(b, "ndim", 0) == 1 and getattr(bias, "shape", ())[1:] == (1,):
        column: Array = bias
        bias = column[:, 0]
    fused = activation
    if activation is not None:
        check_activation(activation)
        if epilogue is None and needs_gradient(b, a._values, bias):
            fused = None
    result = a._multiply(
        b,
        bias,
        epilogue,
        transpose=bool(transpose),
        activation=fused,
        route=route,
        stream_k=None if stream_k is None else "on" if stream_k else "off",
    )
    return result if activation is None or fused else activate(result, activation)


def spmv(
    a: BlockSparse,
    x: ArrayT,
    *,
    transpose: bool = False,
    bias: ArrayT | None = None,
    activation: Activation | None = None,
    route: Route = "auto",
    stream_k: bool | None = None,
    epilogue: Function | None = None,
) -> ArrayT:
    """`spmm` for `x` of shape [columns] or [columns, 1]. The result has as many axes as `x`."""
    shape: tuple[int, ...] = getattr(x, "shape", ())
    if len(shape) > 1 and shape[1] != 1:
        raise ValueError(f"x has shape {tuple(shape)}, but must be one column; spmm takes more")
    return spmm(
        a,
        x,
        transpose=transpose,
        bias=bias,
        activation=activation,
        route=route,
        stream_k=stream_k,
        epilogue=epilogue,
    )


def sampled_product(a: BlockSparse, left: ArrayT, right: ArrayT) -> ArrayT:
    """The tiles of `left @ right.T` that `a` stores, shaped like `a.values`, which are not read.

    `left` is [rows, n] and `right` is [columns, n], or both are vectors. Padding is zero. In
    PyTorch it is differentiable in both, and autocast casts both to its own type.
    """
    if not isinstance(a, BlockSparse):
        raise wrong_kind("a", a, "a structjit.BlockSparse")
    place_of(left, "left")
    pattern = a._pattern.operands(a._schedule_for(left))
    result: ArrayT = SAMPLED_PRODUCT.call(left, right, *pattern, pattern_summary=a._pattern.summary)
    return result


def check_activation(activation: str | None) -> None:
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(
            f"activation is {activation!r}, but must be None or one of {', '.join(ACTIVATIONS)}"
        )


def needs_gradient(b: Array, values: Array, bias: Array | None) -> bool:
    if not hasattr(b, "requires_grad"):
        return False
    import torch

    others = getattr(values, "requires_grad", False) or getattr(bias, "requires_grad", False)
    return torch.is_grad_enabled() and bool(b.requires_grad or others)
