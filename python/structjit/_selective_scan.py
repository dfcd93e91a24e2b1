"""Mamba's selective scan."""

import math
from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, Framework
from structjit._attention.arguments import int32_array
from structjit._causal_conv import sequences_in
from structjit._operation import Operation
from structjit._schema import Arrays, Batch, Options, Tensors

_DIFFERENTIABLE = ("u", "delta", "A", "B", "C", "D", "z", "delta_bias", "initial")


@overload
def selective_scan(
    u: ArrayT,
    delta: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = ...,
    *,
    z: ArrayT | None = ...,
    delta_bias: ArrayT | None = ...,
    delta_softplus: bool = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[False] = ...,
) -> ArrayT: ...
@overload
def selective_scan(
    u: ArrayT,
    delta: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = ...,
    *,
    z: ArrayT | None = ...,
    delta_bias: ArrayT | None = ...,
    delta_softplus: bool = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def selective_scan(
    u: ArrayT,
    delta: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = ...,
    *,
    z: ArrayT | None = ...,
    delta_bias: ArrayT | None = ...,
    delta_softplus: bool = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def selective_scan(
    u: ArrayT,
    delta: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = None,
    *,
    z: ArrayT | None = None,
    delta_bias: ArrayT | None = None,
    delta_softplus: bool = False,
    initial: ArrayT | None = None,
    offsets: ArrayT | None = None,
    return_final: bool = False,
) -> Any:
    """For each channel, h = exp(dt * A) * h + dt * u * B, and y = (C . h + D * u) * silu(z).

    In PyTorch it is differentiable once, in every argument and through both results.

    Args:
        u: [batch, time, channels] in float16, bfloat16 or float32, with either of the last two axes
            innermost. `delta` and `z` are like it.
        delta: dt is `delta + delta_bias`, through softplus with `delta_softplus`.
        A: [channels, states] in float32, with at most 256 states. It is negative for a decay.
        B: [batch, time, states], or [batch, time, groups, states] for runs of adjacent channels. It
            has the type of `u`, and `C` is like it.
        D: [channels] in float32, as is `delta_bias`.
        initial: [sequences, channels, states] in float32. Without it the state starts at 0.
        offsets: [sequences + 1] integers, which cut a batch of 1 into sequences. Tokens in no
            sequence get 0.
        return_final: Also return each sequence's last state, as the next call's `initial`.

    Returns:
        y, like `u`; or (y, final) with `return_final`.
    """
    y, final = _SCAN.call(
        *(u, delta, A, B, C, D, z, delta_bias, initial),
        None if offsets is None else int32_array("offsets", offsets, u),
        delta_softplus=bool(delta_softplus),
        with_final_state=bool(return_final),
    )
    return (y, final) if return_final else y


def selective_scan_step(
    state: ArrayT,
    u: ArrayT,
    delta: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = None,
    *,
    z: ArrayT | None = None,
    delta_bias: ArrayT | None = None,
    delta_softplus: bool = False,
    slots: ArrayT | None = None,
) -> ArrayT:
    """One step of `selective_scan`, in place on a pool of states. No tensor has an axis of time.

    It has no gradient. The slots are read on the device, so one captured graph serves every step.

    Args:
        state: [slots, channels, states] in float32, or in the type of `u`.
        slots: [batch] integers, all different. A row with a negative one is padding: it gets 0 and
            touches no state. Without them row i has slot i.

    Returns:
        y, like `u`.
    """
    y: ArrayT = _STEP.call(
        *(state, u, delta, A, B, C, D, z, delta_bias),
        None if slots is None else int32_array("slots", slots, state),
        delta_softplus=bool(delta_softplus),
    )
    return y


def _results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    u, _, rates, *_, offsets = inputs
    final = None
    if options["with_final_state"]:
        final = framework.empty_of("float32", u, (sequences_in(u, offsets), *rates.shape))
    return framework.empty_like(u), final


def _gradients(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    return tuple(
        framework.empty_like(own) if options[f"with_grad_{name}"] else None
        for name, own in zip(_DIFFERENTIABLE, inputs[2:-1], strict=True)
    )


def _as_needed(u: Array, *others: Array) -> Arrays:
    """Under autocast each tensor gets the type that goes with that of `u`."""

    def cast(name: str, own: Array) -> Array:
        if own is None:
            return None
        return own.to(u.dtype) if name in ("delta", "B", "C", "z") else own.float()

    return u, *map(cast, _DIFFERENTIABLE[1:], others[:-1]), others[-1]


def _flops(options: Options, tensors: Tensors) -> float:
    """For each element of the state: the exponent, the update and the output."""
    return 6.0 * math.prod(tensors["u"].shape) * int(tensors["A"].shape[1])


_SCAN = Operation(
    "selective_scan",
    _results,
    autocast=lambda dtype, *inputs: _as_needed(*inputs),
    gradients=_gradients,
    # A's gradient is a sum over the batch, so each example has a call.
    batch=Batch(""),
    flops=_flops,
)
_STEP = Operation(
    "selective_scan_step",
    lambda framework, options, state, u, *others: framework.empty_like(u),
    autocast=lambda dtype, state, *inputs: (state, *_as_needed(*inputs)),
    flops=_flops,
)
