"""The operations. The gradients of `spmm` and `sampled_product` are made of those two.

A pattern is four inputs and `pattern_summary`: a schedule and three Nones, or else None and a
layer's buffers, with only the first four numbers of the summary. With `example_shape`, those
tensors have leading axes of examples of that shape, and the matrix has them along its diagonal.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from structjit._arrays import Array, ArrayT, Framework
from structjit._block_sparse.examples import each_linear, each_product, each_sampled
from structjit._flops import rows_of
from structjit._operation import Operation
from structjit._schema import (
    Arrays,
    Batch,
    Join,
    Linear,
    Options,
    Parameter,
    Tensors,
    autocast_down,
)
from structjit._splits import Split, leading_axes
from structjit._user.epilogue import WithEpilogue


def activate(tensor: ArrayT, activation: str) -> ArrayT:
    from torch.nn import functional

    options = {"approximate": "tanh"} if activation == "gelu" else {}
    result: ArrayT = getattr(functional, activation)(tensor, **options)
    return result


@functools.cache
def _coordinates() -> Any:
    """It imports PyTorch, and an import statement in each call would take a microsecond."""
    import structjit._block_sparse.coordinates as coordinates

    return coordinates


def _schedule(framework: Framework, options: Options, *inputs: Array) -> tuple[Arrays, Options]:
    if inputs[-4] is not None and options.get("example_shape") is None:
        return inputs, options
    prepared: tuple[Arrays, Options] = _coordinates().scheduled(options, inputs)
    return prepared


def _product(framework: Framework, options: Options, b: Array, *others: Array) -> Array:
    rows = options["pattern_summary"][1 if options.get("transpose") else 0]
    # The library explains what is wrong with a tensor of another rank.
    return framework.empty_matrix_like(b, rows) if b.ndim == 2 else framework.empty(b, (rows,))


def _rows_like(framework: Framework, like: Array, features: int) -> Array:
    """The kernels are fastest if features come first in memory in both tensors, or in neither."""
    if like.is_contiguous() or not like.movedim(-1, 0).is_contiguous():
        return framework.empty(like, (*like.shape[:-1], features))
    return framework.empty(like, (features, *like.shape[:-1])).movedim(0, -1).detach()


def _outputs(framework: Framework, options: Options, x: Array, *others: Array) -> Array:
    return _rows_like(framework, x, options["pattern_summary"][0])


def _gradients(framework: Framework, options: Options, grad: Array, *inputs: Array) -> Arrays:
    x, values, bias = inputs[:3]
    return (
        _rows_like(framework, grad, x.shape[-1]) if options["with_grad_x"] else None,
        framework.empty(values, values.shape) if options["with_grad_values"] else None,
        framework.empty(bias, bias.shape) if options["with_grad_bias"] else None,
    )


def _differentiate_spmm(
    needed: Sequence[bool], options: Options, grad: Array, *inputs: Array
) -> Arrays:
    b, values, bias, *pattern = inputs
    transpose, plain = options.get("transpose"), options
    if split := _activation(options):
        # The call could not tell that a gradient would be needed, as in an exported program.
        import torch

        plain, activation = split
        (grad,) = torch.func.vjp(activation, SPMM.call(*inputs, **plain))[1](grad)
    grad_b = grad_values = grad_bias = None
    if needed[0]:
        grad_b = SPMM.call(grad, values, None, *pattern, **plain | {"transpose": not transpose})
    if needed[1]:
        left, right = (b, grad) if transpose else (grad, b)
        own = {name: options.get(name) for name in SAMPLED_PRODUCT.options}
        grad_values = SAMPLED_PRODUCT.call(left, right, *pattern, **own)
    if needed[2]:
        shape = (1,) * (grad.ndim - bias.ndim) + tuple(bias.shape)
        axes = [axis for axis, extent in enumerate(shape) if extent == 1]
        sums = grad.sum(axes, dtype=bias.dtype) if axes else grad.to(bias.dtype)
        grad_bias = sums.reshape(bias.shape)
    return grad_b, grad_values, grad_bias, *[None] * len(pattern)


def _activation(options: Options) -> tuple[Options, Any] | None:
    name = options.get("activation") or "none"
    return None if name == "none" else (options | {"activation": None}, lambda z: activate(z, name))


def _autocast_spmm(dtype: Any, b: Array, values: Array, bias: Array, *pattern: Array) -> Arrays:
    if bias is not None and bias.dtype != dtype and bias.is_floating_point():
        bias = bias.float()
    return *autocast_down(dtype, b, values), bias, *pattern


def _each_spmm(join: Join, options: Options, tensors: Tensors) -> Tensors:
    plain, activation = _activation(options) or (options, lambda c: c)
    c = each_product(SPMM, join, plain, tensors)
    if (bias := tensors.get("bias")) is not None:
        bias = bias[(slice(None), *[None] * (c.ndim - bias.ndim))]
    return {"c": activation(c if bias is None else c + bias).type(c.dtype)}


def _tiles(framework: Framework, options: Options, left: Array, *others: Array) -> Array:
    tile, tiles = options["pattern_summary"][2:4]
    return framework.empty(left, (tiles, tile, tile))


def _differentiate_sampled(
    needed: Sequence[bool], options: Options, grad: Array, *inputs: Array
) -> Arrays:
    left, right, *pattern = inputs

    def times(dense: Array, transpose: bool) -> Array:
        return SPMM.call(dense, grad, None, *pattern, **options, transpose=transpose, route="tiles")

    return (
        times(right, False) if needed[0] else None,
        times(left, True) if needed[1] else None,
        *[None] * len(pattern),
    )


def _columns(options: Any, rank: int, axis: int) -> dict[str, int]:
    return dict.fromkeys(("b", "c", "bias"), axis) if (rank, axis) == (2, -1) else {}


def _flops(options: Options, tensors: Tensors) -> float:
    """Stored tiles count as full."""
    dense = tensors.get("b", tensors.get("left"))
    vectors = rows_of(tensors["x"]) if dense is None else math.prod(dense.shape[1:])
    return float(2 * tensors["values"].numel() * vectors)


_EXTRAS = [Parameter("shape", "indices", role="input"), Parameter("example_shape", "integers")]
SPMM: Operation = Operation(
    "spmm",
    _product,
    extras=_EXTRAS,
    prepare=_schedule,
    autocast=_autocast_spmm,
    batch=Batch(
        "b c",
        axis=1,
        applies=lambda options, shapes: shapes.get("bias", [1])[-1:] in ([], [1]),
        each=_each_spmm,
    ),
    split=Split("b", _columns, broadcasts=("bias",)),
    flops=_flops,
    linear=Linear(("b", "values"), "bias", _activation),
    differentiate=_differentiate_spmm,
)
SPMM_WITH_EPILOGUE = WithEpilogue(SPMM, vector_is_column=True)
#: A layer's form, which needs no views around it: x is [..., columns], and y is [..., rows].
LINEAR: Operation = Operation(
    "sparse_linear",
    _outputs,
    extras=_EXTRAS,
    prepare=_schedule,
    autocast=_autocast_spmm,
    gradients=_gradients,
    batch=Batch("x y", each=lambda *own: each_linear(LINEAR, *own)),
    split=leading_axes(x=1, y=1),
    flops=_flops,
    linear=Linear(("x", "values"), "bias", _activation),
)
SAMPLED_PRODUCT: Operation = Operation(
    "sampled_product",
    _tiles,
    extras=_EXTRAS,
    prepare=_schedule,
    autocast=autocast_down,
    # As more columns, the examples would be summed.
    batch=Batch("", each=lambda *own: each_sampled(SAMPLED_PRODUCT, *own)),
    flops=_flops,
    linear=Linear(("left", "right")),
    differentiate=_differentiate_sampled,
)
