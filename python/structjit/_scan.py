"""The linear recurrence."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._places import namespace_of
from structjit._promotion import as_operand, of_one_kind
from structjit._schema import Arrays, Options

#: The kernels take time, and four batch axes that do not merge.
_MOST_MERGED_AXES = 5


@overload
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = ...,
    axis: int = ...,
    initial: ArrayT | complex | None = ...,
    log_coefficients: bool = ...,
    return_final: Literal[False] = ...,
) -> ArrayT: ...
@overload
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = ...,
    axis: int = ...,
    initial: ArrayT | complex | None = ...,
    log_coefficients: bool = ...,
    return_final: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = ...,
    axis: int = ...,
    initial: ArrayT | complex | None = ...,
    log_coefficients: bool = ...,
    return_final: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def linear_recurrence(
    x: ArrayT,
    c: ArrayT | complex,
    *,
    reverse: bool = False,
    axis: int = -1,
    initial: ArrayT | complex | None = None,
    log_coefficients: bool = False,
    return_final: bool = False,
) -> Any:
    """Computes y[t] = c[t] * y[t-1] + x[t] along one axis. Every other axis is a batch.

    In PyTorch it is differentiable once, in `x`, `c` and `initial`. Autocast casts nothing down:
    the result has the type of `x`, and a 16-bit `c` or `initial` of another type becomes float32.

    Args:
        x: The data: float16, bfloat16, float32, float64, complex64 or complex128.
        c: A number, or coefficients that broadcast against `x`. They have its type, or float32
            beside 16-bit data. Use that for slow decays, since bfloat16 rounds 0.999 to 1. If one
            of `x`, `c` and `initial` is complex, all become so.
        reverse: Run from the last step to the first: y[t] = c[t] * y[t+1] + x[t].
        axis: The axis of time.
        initial: The state before the first step, in a type that `c` could have. It broadcasts
            against the shape of `x` without `axis`. Without it, the first step's `c` is not used.
        log_coefficients: `c` holds natural logarithms. Negative infinity resets the state.
        return_final: Also return the state after the last step.

    Returns:
        y, with the shape and type of `x`; or (y, final) with `return_final`. The final state has
        the type of `initial` if that is given, so that a float32 state can be carried along.
    """
    operands: tuple[Any, ...] = x, c, initial
    if initial is not None or getattr(c, "dtype", None) is not getattr(x, "dtype", x):
        operands = of_one_kind(x, as_operand(c, x), as_operand(initial, x))
    if getattr(x, "ndim", 0) > _MOST_MERGED_AXES:
        operands = _spread(operator.index(axis), *operands)
    y, final = _SCAN.call(
        *operands,
        reverse=bool(reverse),
        axis=operator.index(axis),
        log_coefficients=bool(log_coefficients),
        with_final_state=bool(return_final),
    )
    return (y, final) if return_final else y


def _state_shape(data: Array, axis: int) -> list[int]:
    return [extent for i, extent in enumerate(data.shape) if axis not in (i, i - data.ndim)]


def _spread(axis: int, x: Array, c: Array, initial: Array) -> Arrays:
    """Views that broadcast no further, so that the library can merge the axes of their copies."""

    def spread(array: Array, shape: Sequence[int]) -> Array:
        own = getattr(array, "shape", None)
        # The library explains what is wrong with any other.
        if own is None or len(own) > len(shape):
            return array
        fits = all(a in (1, b) for a, b in zip(reversed(own), reversed(shape), strict=False))
        return namespace_of(array).broadcast_to(array, tuple(shape)) if fits else array

    return x, spread(c, x.shape), spread(initial, _state_shape(x, axis))


def _results(framework: Framework, options: Options, x: Array, c: Array, initial: Array) -> Arrays:
    final = None
    if options["with_final_state"]:
        final = framework.empty(x if initial is None else initial, _state_shape(x, options["axis"]))
    return framework.empty_like(x), final


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    """`initial` gets one for each sequence, which autograd sums."""
    grad_y, _, c, initial, y = inputs
    state_shape = _state_shape(grad_y, options["axis"])
    return (
        framework.empty_like(grad_y if y is None else y),
        framework.empty_like(c) if options["with_grad_c"] else None,
        framework.empty(initial, state_shape) if options["with_grad_initial"] else None,
    )


def _autocast(dtype: Any, x: Array, c: Array, initial: Array) -> Arrays:
    def widen(tensor: Array) -> Array:
        mismatched = tensor is not None and tensor.dtype != x.dtype and tensor.dtype.itemsize == 2
        return tensor.float() if mismatched else tensor

    return x, widen(c), widen(initial)


_SCAN = Operation("linear_recurrence", _results, autocast=_autocast, gradients=_gradients)
