"""The Hadamard transform."""

from typing import Any

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._promotion import number
from structjit._schema import Gradient


def hadamard_transform(x: ArrayT, normalize: bool = False, *, scale: float = 1.0) -> ArrayT:
    """Computes y[k] = sum over t of (-1)**popcount(k & t) * x[t] along the last axis.

    In PyTorch it is differentiable any number of times. Autocast leaves it alone.

    Args:
        x: Real data whose last axis has a size n that is a power of two, up to 2**20.
        normalize: Divide by sqrt(n), which makes the transform orthogonal.
        scale: Also multiply the result by this, before it is rounded.
    """
    result: ArrayT = _TRANSFORM.call(x, bool(normalize), number("scale", scale))
    return result


def _transform(framework: Framework, x: Array, normalize: bool, scale: float) -> Array:
    y = framework.empty(x, x.shape)
    if normalize and x.ndim > 0:
        scale /= max(x.shape[-1], 1) ** 0.5
    framework.launch(_native.hadamard_transform, (x,), (y,), scale)
    return y


def _save(ctx: Any, inputs: tuple[Any, ...], output: Array) -> None:
    ctx.options = inputs[1:]


def _differentiate(ctx: Any, grad_y: Array) -> tuple[Array, None, None]:
    return _TRANSFORM.call(grad_y, *ctx.options), None, None


_TRANSFORM: Operation = Operation(
    "hadamard_transform(Tensor x, bool normalize, float scale) -> Tensor",
    _transform,
    Gradient(_save, _differentiate),
)
