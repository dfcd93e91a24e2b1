"""Recurrences with a matrix for each head: linear attention, the delta rule and Mamba-2."""

import math
from typing import Any, Literal, overload

from structjit._arrays import Array, ArrayT, Framework, wrong_kind
from structjit._attention.arguments import int32_array
from structjit._causal_conv import sequences_in
from structjit._operation import Operation
from structjit._promotion import number
from structjit._schema import Arrays, Batch, Options, Tensors


@overload
def linear_attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    log_decay: ArrayT | None = ...,
    beta: ArrayT | None = ...,
    delta: bool = ...,
    scale: float | None = ...,
    normalize_qk: bool = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[False] = ...,
) -> ArrayT: ...
@overload
def linear_attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    log_decay: ArrayT | None = ...,
    beta: ArrayT | None = ...,
    delta: bool = ...,
    scale: float | None = ...,
    normalize_qk: bool = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def linear_attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    log_decay: ArrayT | None = ...,
    beta: ArrayT | None = ...,
    delta: bool = ...,
    scale: float | None = ...,
    normalize_qk: bool = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def linear_attention(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    log_decay: ArrayT | None = None,
    beta: ArrayT | None = None,
    delta: bool = False,
    scale: float | None = None,
    normalize_qk: bool = False,
    initial: ArrayT | None = None,
    offsets: ArrayT | None = None,
    return_final: bool = False,
) -> Any:
    """For each value head, with g the log decay and S the state of K by V:

        S = exp(g) * S,   e = v - delta * S.T @ k,   S += beta * outer(k, e),   y = scale * S.T @ q

    In PyTorch it is differentiable once, in every argument and through both results.

    Args:
        q: [batch, time, heads, K] in float16, bfloat16 or float32. `k` is like it.
        v: [batch, time, value heads, V]. Each head of `q` and `k` serves a run of adjacent value
            heads. K and V are multiples of 16, up to 256.
        log_decay: [value heads], [batch, time, value heads] or [batch, time, value heads, K], in
            float32 or the type of `q`. It is 0 by default, and -inf restarts the state.
        beta: [batch, time, value heads], in float32 or the type of `q`. It is 1 by default.
        delta: Use the delta rule, which is stable while `beta * |k|^2` is from 0 to 2.
        scale: K ** -0.5 by default.
        normalize_qk: First divide each query and key by `sqrt(sum of squares + 1e-6)`.
        initial: [sequences, value heads, K, V] in float32. Without it the state starts at 0.
        offsets: [sequences + 1] integers, which cut a batch of 1 into sequences. Tokens in no
            sequence get 0.
        return_final: Also return each sequence's last state, as the next call's `initial`.

    Returns:
        y, like `v`; or (y, final) with `return_final`.
    """
    y, final = _ATTENTION.call(
        *(q, k, v, log_decay, beta, initial),
        None if offsets is None else int32_array("offsets", offsets, q),
        delta=bool(delta),
        scale=None if scale is None else number("scale", scale),
        normalize_qk=bool(normalize_qk),
        with_final_state=bool(return_final),
    )
    return (y, final) if return_final else y


def linear_attention_step(
    state: ArrayT,
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    log_decay: ArrayT | None = None,
    beta: ArrayT | None = None,
    delta: bool = False,
    scale: float | None = None,
    normalize_qk: bool = False,
    slots: ArrayT | None = None,
) -> ArrayT:
    """One step of `linear_attention`, in place on a pool of states. No tensor has an axis of time.

    It has no gradient. The slots are read on the device, so one captured graph serves every step.

    Args:
        state: [slots, value heads, K, V] in float32, or in the type of `q`.
        slots: [batch] integers, all different. A row with a negative one is padding: it gets 0 and
            touches no state. Without them row i has slot i.

    Returns:
        y, like `v`.
    """
    y: ArrayT = _ATTENTION_STEP.call(
        *(state, q, k, v, log_decay, beta),
        None if slots is None else int32_array("slots", slots, state),
        delta=bool(delta),
        scale=None if scale is None else number("scale", scale),
        normalize_qk=bool(normalize_qk),
    )
    return y


@overload
def ssd(
    x: ArrayT,
    dt: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = ...,
    *,
    z: ArrayT | None = ...,
    dt_bias: ArrayT | None = ...,
    dt_softplus: bool = ...,
    dt_limit: tuple[float, float] = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[False] = ...,
) -> ArrayT: ...
@overload
def ssd(
    x: ArrayT,
    dt: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = ...,
    *,
    z: ArrayT | None = ...,
    dt_bias: ArrayT | None = ...,
    dt_softplus: bool = ...,
    dt_limit: tuple[float, float] = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: Literal[True],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def ssd(
    x: ArrayT,
    dt: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = ...,
    *,
    z: ArrayT | None = ...,
    dt_bias: ArrayT | None = ...,
    dt_softplus: bool = ...,
    dt_limit: tuple[float, float] = ...,
    initial: ArrayT | None = ...,
    offsets: ArrayT | None = ...,
    return_final: bool,
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def ssd(
    x: ArrayT,
    dt: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = None,
    *,
    z: ArrayT | None = None,
    dt_bias: ArrayT | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    initial: ArrayT | None = None,
    offsets: ArrayT | None = None,
    return_final: bool = False,
) -> Any:
    """Mamba-2's scan. For each head, with h the state of P by N:

        h = exp(dt * A) * h + dt * outer(x, B),   y = (h @ C + D * x) * silu(z)

    In PyTorch it is differentiable once, in every argument and through both results.

    Args:
        x: [batch, time, heads, P] in float16, bfloat16 or float32. `z` is like it.
        dt: [batch, time, heads] in float32 or the type of `x`. It gets `dt_bias` added, goes
            through softplus with `dt_softplus`, and is then clamped to `dt_limit`.
        A: [heads] in float32, as is `dt_bias`. It is negative for a decay.
        B: [batch, time, groups, N] in the type of `x`, and `C` is like it. Each group serves a run
            of adjacent heads. P and N are multiples of 16, up to 256.
        D: [heads] or [heads, P] in float32.
        initial: [sequences, heads, P, N] in float32. Without it the state starts at 0.
        offsets: [sequences + 1] integers, which cut a batch of 1 into sequences. Tokens in no
            sequence get 0.
        return_final: Also return each sequence's last state, as the next call's `initial`.

    Returns:
        y, like `x`; or (y, final) with `return_final`.
    """
    y, final = _SSD.call(
        *(x, dt, A, B, C, D, z, dt_bias, initial),
        None if offsets is None else int32_array("offsets", offsets, x),
        **_step_size(dt_softplus, dt_limit),
        with_final_state=bool(return_final),
    )
    return (y, final) if return_final else y


def ssd_step(
    state: ArrayT,
    x: ArrayT,
    dt: ArrayT,
    A: ArrayT,
    B: ArrayT,
    C: ArrayT,
    D: ArrayT | None = None,
    *,
    z: ArrayT | None = None,
    dt_bias: ArrayT | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    slots: ArrayT | None = None,
) -> ArrayT:
    """One step of `ssd`, in place on a pool of states. No tensor has an axis of time.

    It has no gradient. The slots are read on the device, so one captured graph serves every step.

    Args:
        state: [slots, heads, P, N] in float32, or in the type of `x`.
        slots: [batch] integers, all different. A row with a negative one is padding: it gets 0 and
            touches no state. Without them row i has slot i.

    Returns:
        y, like `x`.
    """
    y: ArrayT = _SSD_STEP.call(
        *(state, x, dt, A, B, C, D, z, dt_bias),
        None if slots is None else int32_array("slots", slots, state),
        **_step_size(dt_softplus, dt_limit),
    )
    return y


def _step_size(softplus: bool, limit: tuple[float, float]) -> Options:
    if not hasattr(limit, "__len__"):
        raise wrong_kind("dt_limit", limit, "a pair of numbers")
    if len(limit) != 2:
        raise ValueError(f"dt_limit has {len(limit)} numbers, but needs the least and the most")
    least, most = number("dt_limit[0]", limit[0]), number("dt_limit[1]", limit[1])
    return {
        "dt_softplus": bool(softplus),
        "dt_min": least,
        "dt_max": None if most == math.inf else most,
    }


def _results(
    framework: Framework, options: Options, values: Array, offsets: Array, widths: tuple[int, ...]
) -> Arrays:
    final = None
    if options["with_final_state"]:
        shape = (sequences_in(values, offsets), *values.shape[2:3], *widths)
        final = framework.empty_of("float32", values, shape)
    return framework.empty(values, values.shape), final


def _attention_results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    _, k, v, *_, offsets = inputs
    return _results(framework, options, v, offsets, (*k.shape[3:4], *v.shape[3:4]))


def _ssd_results(framework: Framework, options: Options, *inputs: Array) -> Arrays:
    x, _, _, b, *_, offsets = inputs
    return _results(framework, options, x, offsets, (*x.shape[3:4], *b.shape[3:4]))


def _cast(dtype: Any, kinds: str, tensors: Arrays) -> Arrays:
    """Each letter says what a tensor is: data, a gate of either type, floats, or to be kept."""

    def cast(kind: str, own: Array) -> Array:
        if own is None or kind == "-" or (kind == "g" and own.dtype == dtype):
            return own
        return own.to(dtype) if kind == "d" else own.float()

    return tuple(cast(kind, own) for kind, own in zip(kinds, tensors, strict=True))


def _flops(values: Array, keys: Array, products: int) -> float:
    return 2.0 * products * math.prod(values.shape) * int(keys.shape[-1])


def _attention_flops(options: Options, tensors: Tensors) -> float:
    """For each element of the state: the update, the output and the delta rule's prediction."""
    return _flops(tensors["v"], tensors["k"], 3 if options["delta"] else 2)


def _ssd_flops(options: Options, tensors: Tensors) -> float:
    return _flops(tensors["x"], tensors["B"], 2)


# Under autocast the values set the data's type. A norm often leaves queries and keys in float32.
_ATTENTION = Operation(
    "linear_attention",
    _attention_results,
    autocast=lambda dtype, *inputs: _cast(inputs[2].dtype, "dddggf-", inputs),
    # A constant's gradient is a sum over the batch, so each example has a call.
    batch=Batch(""),
    flops=_attention_flops,
)
_ATTENTION_STEP = Operation(
    "linear_attention_step",
    lambda framework, options, state, q, k, v, *others: framework.empty(v, v.shape),
    autocast=lambda dtype, *inputs: _cast(inputs[3].dtype, "-dddgg-", inputs),
    flops=_attention_flops,
)
_SSD = Operation(
    "ssd",
    _ssd_results,
    autocast=lambda dtype, *inputs: _cast(inputs[0].dtype, "dgfddfdff-", inputs),
    batch=Batch(""),
    flops=_ssd_flops,
)
_SSD_STEP = Operation(
    "ssd_step",
    lambda framework, options, state, x, *others: framework.empty(x, x.shape),
    autocast=lambda dtype, *inputs: _cast(inputs[1].dtype, "-dgfddfdf-", inputs),
    flops=_ssd_flops,
)
