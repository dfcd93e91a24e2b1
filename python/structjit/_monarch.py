"""Block-diagonal and Monarch matrices."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._flops import multiply_adds, rows_of
from structjit._operation import Operation
from structjit._places import move, on_host, place_of
from structjit._promotion import of_one_kind
from structjit._schema import Batch, Join, Linear, Options, Tensors, autocast_down
from structjit._splits import leading_axes
from structjit._user.epilogue import WithEpilogue
from structjit._user.function import Function

#: With this many inputs, the mean side of both factors' blocks is too long to stay on chip.
_LARGE_BLOCK = 256
#: Unless the rows fill vectors of 16 bytes, keeping u takes three copies of it.
_BLOCK_WORTH_COPIES = 2048
_MANY_ROWS = 256


class MonarchFactors(NamedTuple):
    w1: Array
    w2: Array
    #: The Frobenius norm of the error, over that of the matrix.
    residual: float


def blockdiag_multiply(
    x: ArrayT, weight: ArrayT, *, bias: ArrayT | None = None, epilogue: Function | None = None
) -> ArrayT:
    """Computes y[..., j * q + a] = sum over t of weight[j, a, t] * x[..., j * p + t].

    `weight` is [k, q, p] and `bias` is [k * q], both with the type of `x`. In PyTorch it has
    every derivative, in all three. Autocast casts real ones to its own type.

    `epilogue(value, row, column)` gives each element of a real result, after the bias. The row
    counts the leading axes. With one there are first derivatives only.
    """
    result: ArrayT = (
        _BLOCKDIAG.call(*of_one_kind(x, weight, bias))
        if epilogue is None
        else _BLOCKDIAG_WITH_EPILOGUE.call(*of_one_kind(x, weight, bias), epilogue=epilogue)
    )
    return result


def blockdiag_butterfly_multiply(
    x: ArrayT,
    w1: ArrayT,
    w2: ArrayT,
    *,
    bias: ArrayT | None = None,
    epilogue: Function | None = None,
    keep_middle: bool | None = None,
) -> ArrayT:
    """Multiplies by a Monarch matrix.

    With u = blockdiag_multiply(x, w1), y[..., c * l + j] = sum over i of w2[j, c, i] *
    u[..., i * l + j]. `w1` is [k, q, p], `w2` is [l, s, r] with l * r = k * q, and `bias` is
    [s * l]. Types, gradients, autocast and `epilogue` are as in `blockdiag_multiply`.

    With `keep_middle`, autograd saves u, and the backward pass need not compute it again. The
    default is to keep it where that is faster. True cannot be combined with an epilogue.
    """
    if w2 is None:
        raise TypeError("w2 is None; blockdiag_multiply takes a single factor")
    if keep_middle is not None and not isinstance(keep_middle, bool):
        raise TypeError(f"keep_middle is {keep_middle!r}, but must be True, False or None")
    inputs = of_one_kind(x, w1, w2, bias)
    result: ArrayT
    if epilogue is not None:
        if keep_middle:
            raise ValueError("keep_middle is true, but a call with an epilogue cannot keep it")
        result = _MONARCH_WITH_EPILOGUE.call(*inputs, epilogue=epilogue)
    elif _gains_by_keeping(x, w1, w2) if keep_middle is None else keep_middle:
        result = _MONARCH_WITH_MIDDLE.call(*inputs)[0]
    else:
        result = _MONARCH.call(*inputs)
    return result


def _gains_by_keeping(x: Array, w1: Array, w2: Array) -> bool:
    """Large blocks on a GPU pass u through memory anyway."""
    shape: Sequence[int] = getattr(w1, "shape", ())
    if len(shape) != 3 or shape[2] < _LARGE_BLOCK or not getattr(x, "is_cuda", False):
        return False
    import structjit._torch

    rows = rows_of(x)
    return (
        rows >= _MANY_ROWS
        and (shape[2] >= _BLOCK_WORTH_COPIES or rows % 8 == 0)
        and hasattr(w2, "requires_grad")
        and structjit._torch.is_training(w2, x, w1)
    )


def project_to_monarch(
    matrix: Array,
    nblocks: int | None = None,
    *,
    shapes: tuple[Sequence[int], Sequence[int]] | None = None,
) -> MonarchFactors:
    """The Monarch matrix that is nearest to `matrix` in the Frobenius norm. It works on the CPU.

    Args:
        matrix: [outputs, inputs], like the weight of a linear layer.
        nblocks: Of both factors, as in `nn.MonarchLinear`. It must divide both extents. The
            default is the square root of the inputs.
        shapes: Those of w1 and w2, in place of `nblocks`.

    Returns:
        Factors of the kind, type and device of `matrix`. The residual of bfloat16 ones is taken
        before they are rounded.
    """
    place, values = place_of(matrix, "matrix"), on_host("matrix", matrix)
    if shapes is None:
        shapes = _layer_shapes(values.shape, nblocks)
    elif nblocks is not None:
        raise ValueError("nblocks and shapes are both given, but only one may be")
    elif len(shapes) != 2:
        raise ValueError(f"shapes is {shapes}, but must be a pair: those of w1 and w2")
    factors = [np.empty(shape, values.dtype) for shape in shapes]
    residual = _native.project_to_monarch(values, *factors)
    w1, w2 = (move(factor, place) for factor in factors)
    if place.framework == "torch":
        from structjit._torch.operators import without_gradient

        w1, w2 = (
            without_gradient("project_to_monarch", matrix, w.to(matrix.dtype)) for w in (w1, w2)
        )
    return MonarchFactors(w1, w2, residual)


def _layer_shapes(shape: Sequence[int], nblocks: int | None) -> tuple[list[int], list[int]]:
    if len(shape) != 2:
        raise ValueError(f"matrix has shape {list(shape)}, but needs [outputs, inputs]")
    blocks = math.isqrt(shape[1]) if nblocks is None else operator.index(nblocks)
    if blocks < 1 or shape[0] % blocks or shape[1] % blocks:
        origin = " by default" if nblocks is None else ""
        raise ValueError(
            f"nblocks is {blocks}{origin}, but must divide both extents of {list(shape)}"
        )
    outputs, inputs = shape[0] // blocks, shape[1] // blocks
    return [blocks, inputs, inputs], [blocks, outputs, inputs]


def _product(framework: Framework, options: Options, x: Array, *others: Array) -> Array:
    last = others[-2]
    # The library explains what is wrong with weights of another rank.
    features = last.shape[0] * last.shape[1] if last.ndim == 3 else 1
    return framework.empty(x, (*x.shape[:-1], features))


def _product_and_middle(
    framework: Framework, options: Options, x: Array, w1: Array, *others: Array
) -> tuple[Array, Array]:
    features = w1.shape[0] * w1.shape[1] if w1.ndim == 3 else 1
    return _product(framework, options, x, w1, *others), framework.empty(x, (features, rows_of(x)))


def _each_blockdiag(join: Join, options: Options, tensors: Tensors) -> Tensors:
    """The examples become more blocks."""
    return join(_BLOCKDIAG, options, tensors, x=-1, weight=-3, bias=-1, y=-1)


def _each_monarch(join: Join, options: Options, tensors: Tensors) -> Tensors:
    """As two block-diagonal products."""

    def transposed(rows: Array, *shape: int) -> Array:
        return rows.unflatten(-1, shape).mT.flatten(-2)

    def product(**own: Array) -> Tensors:
        return _each_blockdiag(join, {"with_grad_x": True, "with_grad_weight": True}, own)

    x, w1, w2 = tensors["x"], tensors["w1"], tensors["w2"]
    _, blocks, outputs, inputs = w2.shape
    middle = transposed(product(x=x, weight=w1)["y"], inputs, blocks)
    if "grad_y" not in tensors:
        bias = {"bias": transposed(tensors["bias"], outputs, blocks)} if "bias" in tensors else {}
        return {"y": transposed(product(x=middle, weight=w2, **bias)["y"], blocks, outputs)}
    second = product(grad_y=transposed(tensors["grad_y"], outputs, blocks), x=middle, weight=w2)
    first = product(grad_y=transposed(second["grad_x"], blocks, inputs), x=x, weight=w1)
    weights = {"grad_w1": first["grad_weight"], "grad_w2": second["grad_weight"]}
    return {**first, **weights, "grad_bias": tensors["grad_y"]}


def _flops(options: Options, tensors: Tensors) -> float:
    weights = sum(tensors[name].numel() for name in ("weight", "w1", "w2") if name in tensors)
    return multiply_adds(rows_of(tensors["y"]) * weights, tensors["y"])


_BLOCKDIAG, _MONARCH = (
    Operation(
        name,
        _product,
        autocast=autocast_down,
        batch=Batch("x y", each=each),
        split=leading_axes(x=1, y=1),
        flops=_flops,
        linear=Linear(factors, "bias"),
    )
    for name, factors, each in (
        ("blockdiag_multiply", ("x", "weight"), _each_blockdiag),
        ("blockdiag_butterfly_multiply", ("x", "w1", "w2"), _each_monarch),
    )
)
_MONARCH_WITH_MIDDLE = Operation(
    "blockdiag_butterfly_multiply",
    _product_and_middle,
    autocast=autocast_down,
    batch=Batch(""),
    flops=_flops,
    recomputing=_MONARCH,
)
_BLOCKDIAG_WITH_EPILOGUE, _MONARCH_WITH_EPILOGUE = map(WithEpilogue, (_BLOCKDIAG, _MONARCH))
