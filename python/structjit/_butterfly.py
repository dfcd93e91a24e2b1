"""The butterfly product and its relatives."""

import math
import operator
from typing import Any

from structjit._arrays import Array, ArrayT, Framework
from structjit._fft.arguments import as_array, is_complex
from structjit._fft.windows import weights_beside
from structjit._flops import multiply_adds, rows_of
from structjit._operation import Operation
from structjit._promotion import integer, number, of_one_kind
from structjit._schema import (
    Arrays,
    Batch,
    Join,
    Linear,
    Options,
    Parameter,
    Tensors,
    like_input,
    with_gradients,
)
from structjit._splits import leading_axes, other_axes
from structjit._user.epilogue import WithEpilogue
from structjit._user.function import Function


def butterfly_multiply(
    twiddle: ArrayT,
    x: ArrayT,
    increasing_stride: bool = True,
    output_size: int | None = None,
    *,
    bias: ArrayT | None = None,
    epilogue: Function | None = None,
) -> ArrayT:
    """Multiplies rows by butterfly matrices of size n, a power of two up to 2**20.

    In PyTorch it has every derivative, in `twiddle`, `x` and `bias`. Autocast casts a real `x`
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
        epilogue: `epilogue(value, row, column)` gives each element of a real result, after the
            bias. The row is batch * stacks + stack. With one there are first derivatives only.

    Returns:
        [batch, stacks, output_size], with the type of `x`.
    """
    size = None if output_size is None else operator.index(output_size)
    arrays = of_one_kind(twiddle, x, bias)
    result: ArrayT
    if epilogue is None:
        result = MULTIPLY.call(*arrays, increasing_stride=bool(increasing_stride), output_size=size)
    else:
        result = _WITH_EPILOGUE.call(
            *arrays, increasing_stride=bool(increasing_stride), output_size=size, epilogue=epilogue
        )
    return result


def hadamard_transform(
    x: ArrayT,
    normalize: bool = False,
    *,
    scale: float = 1.0,
    axis: int = -1,
    transposed: bool = False,
    factor: Any = None,
) -> ArrayT:
    """Multiplies by a Hadamard matrix of size n = m * 2**k, up to 2**20.

    For a power of two it is Sylvester's: y[k] = sum over t of (-1)**popcount(k & t) * x[t].
    Otherwise it is the Kronecker product of Paley's matrix of order m and Sylvester's.

    In PyTorch it is differentiable in `x` any number of times. Autocast leaves it alone.

    Args:
        x: Real data.
        normalize: Divide by the norm of the matrix's first row, which makes the transform
            orthogonal. For a Hadamard matrix that is sqrt(n).
        scale: Also multiply the result by this, before it is rounded.
        axis: The axis to transform.
        transposed: Multiply by the transpose. With `normalize`, that is the inverse.
        factor: Your own orthogonal [m, m], with m up to 256, in the place of Paley's matrix. It may
            be a list or a NumPy array, of any real type.
    """
    if factor is not None:
        factor = _factor_beside(as_array("factor", factor), x)
    result: ArrayT = HADAMARD.call(
        x,
        factor,
        normalize=bool(normalize),
        scale=number("scale", scale),
        axis=integer("axis", axis),
        transposed=bool(transposed),
    )
    return result


def _factor_beside(factor: Array, x: Array) -> Array:
    if is_complex(factor):
        raise TypeError(f"factor holds {factor.dtype}, but must be real")
    # The call explains an `x` that is no array.
    if not hasattr(x, "dtype") or (type(factor) is type(x) and factor.dtype == x.dtype):
        return factor
    return weights_beside(factor, x)


def diag_mult(subdiag: ArrayT, v: ArrayT, shift_subdiag: int, shift_v: int) -> ArrayT:
    """Computes y[k] = subdiag[(k + shift_subdiag) % n] * v[(k + shift_v) % n] along the last axis.

    `subdiag` is [n], or has the shape of `v`, and has its type. In PyTorch it has every
    derivative, in both. Autocast promotes the two to one type.
    """
    result: ArrayT = _DIAG_MULT.call(
        *of_one_kind(subdiag, v),
        shift_subdiag=operator.index(shift_subdiag),
        shift_v=operator.index(shift_v),
    )
    return result


def _product(
    framework: Framework, options: Options, twiddle: Array, x: Array, bias: Array
) -> Array:
    output_size = options["output_size"]
    # The library explains what is wrong with a tensor of another rank.
    stacks, n = (twiddle.shape[0], max(2 * twiddle.shape[3], 1)) if twiddle.ndim == 6 else (1, 1)
    if output_size is None or twiddle.ndim != 6:
        output_size = n
    elif not 0 <= output_size <= n:
        raise ValueError(f"output_size is {output_size}, but must be from 0 to n = {n}")
    return framework.empty(x, (x.shape[0] if x.ndim else 1, stacks, output_size))


def _side_by_side(
    framework: Framework, options: Options, twiddle: Array, x: Array, bias: Array
) -> Array:
    return framework.empty(x, (*x.shape[:-1], options["outputs"]))


def _twiddle_tangent(
    product: Operation, options: Options, inputs: Arrays, tangents: Arrays
) -> Array:
    """The product is linear in each step, and with `base4` in each pair of them."""
    import torch

    (twiddle, x, _), tangent = inputs, tangents[0]
    blocks, steps = twiddle.shape[1:3]
    span = 2 if options.get("base4") else 1
    step_of = torch.arange(blocks * steps, device=x.device).view(blocks, steps, 1, 1, 1)
    total = product.call(twiddle, torch.zeros_like(x), **options) if steps == 0 else None
    for first in (
        block * steps + step for block in range(blocks) for step in range(0, steps, span)
    ):
        end = min(first + span, (first // steps + 1) * steps)
        term = product.call(
            tangent.where((step_of >= first) & (step_of < end), twiddle), x, **options
        )
        total = term if total is None else total + term
    return total


def _spread(tensor: Array, *shape: int) -> Array:
    """Broadcasts each example."""
    return tensor[(slice(None), *[None] * (len(shape) + 1 - tensor.ndim))].expand(-1, *shape)


def _each_product(join: Join, options: Options, tensors: Tensors) -> Tensors:
    """The examples become more stacks."""
    stacks = tensors["twiddle"].shape[1]
    own = with_gradients(
        tensors, x=lambda x: _spread(x, -1, stacks, -1), bias=lambda b: _spread(b, stacks, -1)
    )
    return join(MULTIPLY, options, own, twiddle=-6, x=-2, bias=-2, y=-2)


def _each_linear(join: Join, options: Options, tensors: Tensors) -> Tensors:
    count, stacks = tensors["twiddle"].shape[:2]
    size, rows = options["outputs"] // stacks, math.prod(tensors["x"].shape[1:-1])
    own = with_gradients(
        tensors,
        x=lambda x: x.reshape(count, rows, 1, x.shape[-1]),
        y=lambda y: y.reshape(count, rows, stacks, size),
        bias=lambda bias: bias.reshape(count, stacks, size),
    )
    results = _each_product(join, options | {"output_size": size}, own)
    return with_gradients(results, x=lambda grad: grad.sum(2))


def _each_diagonal(join: Join, options: Options, tensors: Tensors) -> Tensors:
    own = with_gradients(tensors, subdiag=lambda subdiag: _spread(subdiag, *tensors["v"].shape[1:]))
    return join(_DIAG_MULT, options, own)


def _flops(options: Options, tensors: Tensors) -> float:
    """Each row meets every entry of the twiddles once."""
    y = tensors["y"]
    rows = rows_of(y) if "outputs" in options else len(y)
    return multiply_adds(rows * tensors["twiddle"].numel(), y)


def _hadamard_flops(options: Options, tensors: Tensors) -> float:
    y, factor = tensors["y"], tensors.get("factor")
    size = y.shape[options["axis"]]
    if factor is not None:
        order = factor.shape[0]
        return float(y.numel() * (2 * order + math.log2(size / order)))
    odd = size // (size & -size)
    order = 1 if odd == 1 else 4 * odd
    return float(y.numel() * (order - 1 + math.log2(size / order)))


def _autocast(dtype: Any, twiddle: Array, x: Array, bias: Array) -> Arrays:
    if all(t.is_floating_point() and t.dtype.itemsize <= 4 for t in (twiddle, x)):
        return twiddle.float(), x.to(dtype), None if bias is None else bias.float()
    return twiddle, x, bias


def _promote(dtype: Any, subdiag: Array, v: Array) -> Arrays:
    import torch

    common = torch.promote_types(subdiag.dtype, v.dtype)
    return subdiag.to(common), v.to(common)


MULTIPLY: Operation = Operation(
    "butterfly_multiply",
    _product,
    extras=[Parameter("output_size", "integer")],
    autocast=_autocast,
    batch=Batch("x y", axis=0, each=_each_product),
    split=leading_axes(("x", "bias"), x=1, y=1, twiddle=5, bias=1),
    flops=_flops,
    linear=Linear(("x",), "bias", rules={"twiddle": lambda *own: _twiddle_tangent(MULTIPLY, *own)}),
)
_WITH_EPILOGUE = WithEpilogue(MULTIPLY)
#: A layer's form, which needs no views around it: x is [..., inputs], and y is [..., outputs].
LINEAR: Operation = Operation(
    "butterfly_linear",
    _side_by_side,
    extras=[Parameter("outputs", "integer")],
    autocast=_autocast,
    batch=Batch("x y", each=_each_linear),
    split=leading_axes(x=1, y=1),
    flops=_flops,
    linear=Linear(("x",), "bias", rules={"twiddle": lambda *own: _twiddle_tangent(LINEAR, *own)}),
)
HADAMARD = Operation(
    "hadamard_transform",
    like_input(),
    batch=Batch("x y"),
    split=other_axes("x y"),
    flops=_hadamard_flops,
    linear=Linear(("x",)),
)
_DIAG_MULT: Operation = Operation(
    "diag_mult",
    like_input(1),
    autocast=_promote,
    batch=Batch(
        "v y", applies=lambda options, shapes: len(shapes["subdiag"]) == 1, each=_each_diagonal
    ),
    split=leading_axes(v=1, y=1, subdiag=1),
    flops=lambda options, tensors: multiply_adds(tensors["y"].numel(), tensors["y"]) / 2,
    linear=Linear(("subdiag", "v")),
)
