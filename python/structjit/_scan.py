"""The linear recurrence."""

import operator
from typing import Any, Literal, overload

from structjit import _native
from structjit._arrays import Array, ArrayT, Framework
from structjit._operation import Operation
from structjit._promotion import as_operand, of_one_kind
from structjit._schema import Gradient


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
    y, final = _FORWARD.call(
        *operands,
        bool(reverse),
        operator.index(axis),
        bool(log_coefficients),
        bool(return_final),
    )
    return (y, final) if return_final else y


def _forward(
    framework: Framework,
    x: Array,
    c: Array,
    initial: Array | None,
    reverse: bool,
    axis: int,
    log_coefficients: bool,
    return_final: bool,
) -> tuple[Array, Array | None]:
    y = framework.empty_like(x)
    final = None
    if return_final:
        final = framework.empty(x if initial is None else initial, _state_shape(x, axis))
    call = _native.linear_recurrence
    try:
        framework.launch(call, (x, c, initial), (y, final), reverse, axis, log_coefficients)
    except _native.LayoutError:
        c, initial = _spread(framework, x, axis, c, initial)
        framework.launch(call, (x, c, initial), (y, final), reverse, axis, log_coefficients)
    return y, final


def _backward(
    framework: Framework,
    grad_y: Array,
    c: Array,
    y: Array | None,
    initial: Array | None,
    grad_final: Array | None,
    reverse: bool,
    axis: int,
    log_coefficients: bool,
) -> tuple[Array, Array | None, Array | None]:
    """Gives the gradient of `c` if there is a `y`, and one for each sequence's `initial`."""
    grad_x = framework.empty_like(grad_y if y is None else y)
    grad_c = None if y is None else framework.empty_like(c)
    grad_initial = None if initial is None else framework.empty(initial, _state_shape(grad_y, axis))

    def launch(c: Array, initial: Array | None, grad_c: Array | None) -> None:
        inputs, outputs = (grad_y, c, y, initial, grad_final), (grad_x, grad_c, grad_initial)
        call = _native.linear_recurrence_backward
        framework.launch(call, inputs, outputs, reverse, axis, log_coefficients)

    try:
        launch(c, initial, grad_c)
    except _native.LayoutError:
        spread_c, initial = _spread(framework, grad_y, axis, c, initial)
        spread_grad_c = framework.empty_like(spread_c)
        launch(spread_c, initial, None if grad_c is None else spread_grad_c)
        if grad_c is not None:
            grad_c[...] = spread_grad_c.sum_to_size(c.shape)
    return grad_x, grad_c, grad_initial


def _state_shape(data: Array, axis: int) -> list[int]:
    return [extent for i, extent in enumerate(data.shape) if axis not in (i, i - data.ndim)]


def _spread(
    framework: Framework, data: Array, axis: int, c: Array, initial: Array | None
) -> tuple[Array, Array | None]:
    """Copies that do not broadcast, for when broadcasting leaves too many separate batch axes."""
    if initial is not None:
        initial = framework.copy(initial, _state_shape(data, axis))
    return framework.copy(c, data.shape), initial


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Array, Array]) -> None:
    _, c, initial, *ctx.options, ctx.has_final = inputs
    ctx.save_for_backward(c, output[0] if ctx.needs_input_grad[1] else None, initial)


def _differentiate(ctx: Any, grad_y: Array, grad_final: Array) -> tuple[Array | None, ...]:
    c, y, initial = ctx.saved_tensors
    grad_x, grad_c, grad_initial = _BACKWARD.call(
        grad_y, c, y, initial, grad_final if ctx.has_final else None, *ctx.options
    )
    grad_c = None if y is None else grad_c
    grad_initial = None if initial is None else grad_initial.sum_to_size(initial.shape)
    return grad_x, grad_c, grad_initial, None, None, None, None


def _autocast(dtype: Any, x: Array, c: Array, initial: Array, *options: Any) -> tuple[Any, ...]:
    def widen(tensor: Array) -> Array:
        mismatched = tensor is not None and tensor.dtype != x.dtype and tensor.dtype.itemsize == 2
        return tensor.float() if mismatched else tensor

    return x, widen(c), widen(initial), *options


_FORWARD = Operation(
    "linear_recurrence(Tensor x, Tensor c, Tensor? initial, bool reverse, int axis,"
    " bool log_coefficients, bool return_final) -> (Tensor, Tensor)",
    _forward,
    Gradient(_save, _differentiate),
    _autocast,
)
_BACKWARD = Operation(
    "linear_recurrence_backward(Tensor grad_y, Tensor c, Tensor? y, Tensor? initial,"
    " Tensor? grad_final, bool reverse, int axis, bool log_coefficients)"
    " -> (Tensor, Tensor, Tensor)",
    _backward,
)
