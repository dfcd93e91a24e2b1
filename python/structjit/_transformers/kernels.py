"""What takes the place of the functions that transformers' layers call by name.

They are also passed the whole model's keywords, of which only those for packing concern them.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from structjit.compat import causal_conv1d
from structjit.compat._types import beside, needs_gradient
from structjit.compat.fla._recurrence import Results, recurrence
from structjit.compat.mamba_ssm import _mamba1, _mamba2

_FUSED_ACTIVATIONS = (None, "silu", "swish")
_OFFSETS = ("cu_seqlens", "cu_seq_lens_q")


@dataclasses.dataclass(frozen=True)
class RefusePacking:
    """A forward pre-hook, for where packed sequences would run into each other."""

    reason: str

    def __call__(self, module: Any, arguments: Any, keywords: dict[str, Any]) -> None:
        for name in (*_OFFSETS, "seq_idx"):
            if keywords.get(name) is not None:
                raise NotImplementedError(
                    f"{name} marks packed sequences, but {self.reason}; pad them instead"
                )


def _offsets(keywords: dict[str, Any], like: Tensor) -> Tensor | None:
    for name in _OFFSETS:
        if keywords.get(name) is not None:
            offsets: Tensor = keywords[name].to(like.device)
            return offsets
    return None


def _seq_idx(keywords: dict[str, Any], x: Tensor) -> Tensor | None:
    """For `x` of [batch, channels, time]."""
    if keywords.get("seq_idx") is not None:
        numbers: Tensor = keywords["seq_idx"].to(x.device)
        return numbers
    offsets = _offsets(keywords, x)
    if offsets is None:
        return None
    tokens = torch.arange(len(x) * x.shape[2], device=x.device).view(len(x), -1)
    return torch.searchsorted(offsets, tokens, right=True)


def _packed(keywords: dict[str, Any], x: Tensor) -> Tensor | None:
    """The offsets for `x` of [batch, time, ...], with its rows end to end."""
    offsets = _offsets(keywords, x)
    if offsets is None and keywords.get("seq_idx") is not None:
        return _mamba2.sequences_of(keywords["seq_idx"].to(x.device))[0]
    return offsets


def _end_to_end(offsets: Tensor | None, *tensors: Tensor) -> list[Tensor]:
    return [own if offsets is None else own.flatten(0, 1)[None] for own in tensors]


def _kept(state: Tensor | None) -> Tensor | None:
    """The cache overwrites its state before a backward pass can read it."""
    return state.clone() if state is not None and torch.is_grad_enabled() else state


def with_seq_idx(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Numbers the tokens before `causal_conv1d_forward` puts those of the cache in front."""

    def forward(conv1d: Any, x: Tensor, *others: Any, **keywords: Any) -> Tensor:
        return stock(conv1d, x, *others, **keywords | {"seq_idx": _seq_idx(keywords, x)})

    return forward


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **keywords: Any,
) -> Tensor:
    if dilation != 1:
        raise NotImplementedError(f"dilation is {dilation}, but structjit's convolution has none")
    seq_idx = _seq_idx(keywords, x)
    if seq_idx is not None and seq_idx.shape[1] < x.shape[2]:
        cached = seq_idx[:, :1].expand(-1, x.shape[2] - seq_idx.shape[1])
        seq_idx = torch.cat([cached, seq_idx], 1)
    is_fused = activation in _FUSED_ACTIVATIONS
    y: Any = causal_conv1d.causal_conv1d_fn(
        x,
        beside(x.dtype, weight),
        None if bias is None else beside(x.dtype, bias),
        seq_idx,
        activation=activation if is_fused else None,
    )
    result: Tensor = y if is_fused else ACT2FN[activation](y)
    return result


def convolution_step(
    x: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    if activation not in _FUSED_ACTIVATIONS or needs_gradient(x, state, weight, bias):
        joined = torch.cat([state, x], 2)
        state.copy_(joined[..., -state.shape[2] :])
        return convolution(joined, weight, bias, activation)[..., -x.shape[2] :]
    bias = None if bias is None else beside(x.dtype, bias)
    return causal_conv1d.causal_conv1d_update(x, state, beside(x.dtype, weight), bias, activation)


def whole_layer(*arguments: Any, **keywords: Any) -> None:
    """Declines, so that the layer calls its convolution and its scan."""


def mamba1_scan(
    *inputs: Tensor, use_mambapy: bool = False, use_associative_scan: bool = False, **keywords: Any
) -> Any:
    """The two flags choose among the stock forms of the scan."""
    return _mamba1.selective_scan_fn(*inputs, **keywords)  # type: ignore[arg-type]


def resuming(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The stock `mamba_scan_forward` forgets the cached state if it is given several tokens."""

    def forward(layer: Any, x: Tensor, *others: Any, **keywords: Any) -> Tensor:
        dt, B, C, z, cache = others
        state = None if cache is None else cache.get_recurrent_state(layer.layer_idx)
        length = x.shape[2]
        if state is None or length == 1:
            return stock(layer, x, *others, **keywords)
        # A cache that may be rolled back keeps the state before each of the last tokens.
        kept = min(cache.get_recurrent_states_to_keep(layer.layer_idx), length - 1)
        parts = (own.split([length - kept, *[1] * kept], 2) for own in (x, dt, B.mT, C.mT, z))
        A, bias = -layer.A_log.float().exp(), layer.dt_proj.bias
        outputs, states = [], [_kept(state)]
        for x, dt, B, C, z in zip(*parts, strict=True):
            y, state = _mamba1.scan(x, dt, A, B, C, layer.D, z, bias, True, states[-1])
            outputs.append(y)
            states.append(state)
        cache.update_recurrent_state(states[1:], layer.layer_idx)
        return torch.cat(outputs, 2)

    return forward


def mamba1_step(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **keywords: Any,
) -> Tensor:
    if not needs_gradient(state, x, dt, A, B, C, D, dt_bias, z):
        return _mamba2.selective_state_update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus)
    x, dt, B, C = (own[..., None] for own in (x, dt, B, C))
    z = None if z is None else z[..., None]
    y, final = _mamba1.scan(x, dt, A, B, C, D, z, dt_bias, dt_softplus, state.clone())
    state.copy_(final)
    return y[..., 0]


def mamba2_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    z: Tensor | None = None,
    **keywords: Any,
) -> Any:
    offsets = _packed(keywords, x)
    rows, dt, B, C = _end_to_end(offsets, x, dt, B, C)
    z = None if z is None else _end_to_end(offsets, z)[0]
    options = {"dt_softplus": dt_softplus, "dt_limit": dt_limit, "offsets": offsets}
    initial = _kept(initial_states)
    y, final = _mamba2.scan(
        rows, dt, A, B, C, D, z, dt_bias, initial, return_final=return_final_states, **options
    )
    return (y.view(x.shape), final) if return_final_states else y.view(x.shape)


def mamba2_step(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **keywords: Any,
) -> Tensor:
    """`dt`, `A` and `dt_bias` are expanded from one number for each head."""
    if not needs_gradient(state, x, dt, A, B, C, D, dt_bias, z):
        return _mamba2.selective_state_update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus)
    x, dt, B, C = (own[:, None] for own in (x, dt[..., 0], B, C))
    z, bias = None if z is None else z[:, None], None if dt_bias is None else dt_bias[:, 0]
    options = {"dt_softplus": dt_softplus, "dt_limit": _mamba2.NO_LIMIT, "return_final": True}
    y, final = _mamba2.scan(x, dt, A[:, 0, 0], B, C, D, z, bias, state.clone(), **options)
    state.copy_(final)
    return y[:, 0]


def delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **keywords: Any,
) -> Results:
    offsets, shape = _packed(keywords, q), v.shape
    q, k, v, g, beta = _end_to_end(offsets, q, k, v, g, beta)
    out, final = recurrence(
        *(q, k, v, g, None, _kept(initial_state), output_final_state, False, offsets),
        beta=beta,
        delta=True,
        normalize_qk=use_qk_l2norm_in_kernel,
    )
    return out.view(shape), final
