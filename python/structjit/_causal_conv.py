"""The short causal convolution of state-space models."""

import math
from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, Framework
from structjit._attention.arguments import int32_array
from structjit._operation import Operation
from structjit._schema import Arrays, Batch, Options, Tensors


@overload
def causal_conv1d(
    x: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = ...,
    *,
    activation: str | None = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[False] = ...,
) -> ArrayT: ...
@overload
def causal_conv1d(
    x: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = ...,
    *,
    activation: str | None = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def causal_conv1d(
    x: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = ...,
    *,
    activation: str | None = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def causal_conv1d(
    x: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    *,
    activation: str | None = None,
    initial: ArrayT | None = None,
    offsets: ArrayT | None = None,
    return_final: bool = False,
) -> Any:
    """Computes y[t] = bias + the sum of weight[i] * x[t - taps + 1 + i], for each channel.

    In PyTorch it is differentiable once, in every argument and through both results.

    Args:
        x: [batch, time, channels] in float16, bfloat16 or float32, with either of the last two axes
            innermost.
        weight: [channels, taps], with 1 to 8 taps. It, the bias and the states have the type of
            `x`, or float32.
        bias: [channels].
        activation: None or "silu".
        initial: [sequences, taps - 1, channels]: the inputs before each sequence, oldest first.
            Without it they are 0.
        offsets: [sequences + 1] integers, which cut a batch of 1 into sequences. Tokens in no
            sequence get 0.
        return_final: Also return each sequence's last inputs, as the next call's `initial`.

    Returns:
        y, like `x`; or (y, final) with `return_final`.
    """
    y, final = _CONVOLUTION.call(
        x,
        weight,
        bias,
        initial,
        None if offsets is None else int32_array("offsets", offsets, x),
        activation=activation,
        with_final_state=bool(return_final),
    )
    return (y, final) if return_final else y


def causal_conv1d_step(
    state: ArrayT,
    x: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    *,
    activation: str | None = None,
    slots: ArrayT | None = None,
) -> ArrayT:
    """Continues `causal_conv1d` from a pool of states, and shifts `x` into them in place.

    It has no gradient. The slots are read on the device, so one captured graph serves every step.

    Args:
        state: [slots, taps - 1 or more, channels]: each slot's latest inputs, oldest first.
        x: [batch, channels], or [batch, time, channels] for a few steps.
        weight: As for `causal_conv1d`, like `bias` and `activation`.
        slots: [batch] integers, all different. A row with a negative one is padding: it gets 0 and
            touches no state. Without them row i has slot i.

    Returns:
        y, like `x`.
    """
    y: ArrayT = _STEP.call(
        state,
        x,
        weight,
        bias,
        None if slots is None else int32_array("slots", slots, state),
        activation=activation,
    )
    return y


def sequences_in(data: Array, offsets: Array) -> int:
    """The library explains a wrong shape, so this takes any."""
    if offsets is None:
        return math.prod(data.shape[:1])
    return max(math.prod(offsets.shape[:1]) - 1, 0)


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    x, weight, _, initial, offsets = inputs
    final = None
    if options["with_final_state"]:
        history = max(math.prod(weight.shape[1:2]) - 1, 0)
        shape = (sequences_in(x, offsets), history, *x.shape[2:])
        final = framework.empty(x if initial is None else initial, shape)
    return framework.empty_like(x), final


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    x, *others = inputs[2:6]
    return framework.empty_like(x), *(
        framework.empty_like(own) if options[f"with_grad_{name}"] else None
        for name, own in zip(("weight", "bias", "initial"), others, strict=True)
    )


def _beside(x: Array, *tensors: Array) -> Arrays:
    """Autocast casts nothing down: a 16-bit tensor of another type than `x` becomes float32."""
    return tuple(
        own.float() if own is not None and own.dtype != x.dtype and own.itemsize == 2 else own
        for own in tensors
    )


def _flops(options: Options, tensors: Tensors) -> float:
    return 2.0 * math.prod(tensors["x"].shape) * int(tensors["weight"].shape[1])


_CONVOLUTION = Operation(
    "causal_conv1d",
    _results,
    autocast=lambda dtype, x, *others: (x, *_beside(x, *others)),
    gradients=_gradients,
    # The weight's gradient is a sum over the batch, so each example has a call.
    batch=Batch(""),
    flops=_flops,
)
_STEP = Operation(
    "causal_conv1d_step",
    lambda framework, options, state, x, *others: framework.empty_like(x),
    autocast=lambda dtype, state, x, *others: (state, x, *_beside(x, *others)),
    flops=_flops,
)
