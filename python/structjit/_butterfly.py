"""The butterfly product."""

import operator
from typing import Any

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._promotion import of_one_kind
from structjit._schema import Gradient


def butterfly_multiply(
    twiddle: ArrayT,
    x: ArrayT,
    increasing_stride: bool = True,
    output_size: int | None = None,
    *,
    bias: ArrayT | None = None,
) -> ArrayT:
    """Multiplies rows by butterfly matrices of size n, a power of two up to 2**20.

    In PyTorch it is differentiable once, in `twiddle`, `x` and `bias`. Autocast casts a real `x`
    to its own type and keeps `twiddle` and `bias` in float32. It leaves float64 as it is.

    Args:
        twiddle: [stacks, blocks, log2(n), n/2, 2, 2]. It has the type of `x`, or float32 beside
            16-bit data.
        x: [batch, stacks, size], or [batch, 1, size] for all stacks. Its rows are padded with
            zeros, or cut, to n.
        increasing_stride: The first block's strides run 1, 2, 4 and so on. Each later block runs
            the other way.
        output_size: How many entries of each product to keep: at most n, which is the default.
        bias: Added to the result. It has the type of `twiddle`, and broadcasts to
            [stacks, output_size].

    Returns:
        [batch, stacks, output_size], with the type of `x`.
    """
    size = None if output_size is None else operator.index(output_size)
    arrays = of_one_kind(twiddle, x, bias)
    result: ArrayT = MULTIPLY.call(*arrays, bool(increasing_stride), size, False)
    return result


def _forward(
    framework: Framework,
    twiddle: Array,
    x: Array,
    bias: Array | None,
    increasing_stride: bool,
    output_size: int | None,
    base4: bool,
) -> Array:
    # The library explains what is wrong with a tensor of another rank.
    stacks, n = (twiddle.shape[0], max(2 * twiddle.shape[3], 1)) if twiddle.ndim == 6 else (1, 1)
    if output_size is None or twiddle.ndim != 6:
        output_size = n
    elif not 0 <= output_size <= n:
        raise ValueError(f"output_size is {output_size}, but must be from 0 to n = {n}")
    y = framework.empty(x, (x.shape[0] if x.ndim else 1, stacks, output_size))
    framework.launch(_native.butterfly_multiply, (twiddle, x, bias), (y,), increasing_stride, base4)
    return y


def _backward(
    framework: Framework,
    grad_y: Array,
    twiddle: Array,
    x: Array,
    bias: Array | None,
    increasing_stride: bool,
    base4: bool,
    for_twiddle: bool,
    for_x: bool,
) -> tuple[Array | None, ...]:
    """Gives the gradient of `bias` if there is one."""
    wanted = (twiddle if for_twiddle else None, x if for_x else None, bias)
    gradients = tuple(
        None if like is None else framework.empty(like, like.shape) for like in wanted
    )
    call = _native.butterfly_multiply_backward
    framework.launch(call, (grad_y, twiddle, x), gradients, increasing_stride, base4)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    twiddle, x, bias, ctx.increasing_stride, _, ctx.base4 = inputs
    ctx.save_for_backward(twiddle, x, bias)


def _differentiate(ctx: Any, grad_y: Array) -> tuple[Array | None, ...]:
    twiddle, x, bias = ctx.saved_tensors
    needed = ctx.needs_input_grad[:3]
    bias = bias if needed[2] else None
    gradients = _BACKWARD.call(
        grad_y, twiddle, x, bias, ctx.increasing_stride, ctx.base4, *needed[:2]
    )
    return *(g if need else None for g, need in zip(gradients, needed, strict=True)), *[None] * 3


def _autocast(dtype: Any, twiddle: Array, x: Array, bias: Array, *options: Any) -> tuple[Any, ...]:
    if all(t.is_floating_point() and t.dtype.itemsize <= 4 for t in (twiddle, x)):
        twiddle, x, bias = twiddle.float(), x.to(dtype), None if bias is None else bias.float()
    return twiddle, x, bias, *options


#: With `base4`, the memory of each two steps holds one step of 4 x 4 matrices.
MULTIPLY = Operation(
    "butterfly_multiply(Tensor twiddle, Tensor x, Tensor? bias, bool increasing_stride,"
    " SymInt? output_size, bool base4) -> Tensor",
    _forward,
    Gradient(_save, _differentiate),
    _autocast,
)
_BACKWARD = Operation(
    "butterfly_multiply_backward(Tensor grad_y, Tensor twiddle, Tensor x, Tensor? bias,"
    " bool increasing_stride, bool base4, bool for_twiddle, bool for_x)"
    " -> (Tensor, Tensor, Tensor)",
    _backward,
)
