"""FLA's causal convolution, whose data is [batch, time, channels]."""

from typing import Any

import torch
from torch import Tensor

import structjit
from structjit.compat._types import beside
from structjit.compat.fla._recurrence import check_packing

__all__ = ["causal_conv1d"]


def causal_conv1d(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool | None = False,
    activation: str | None = None,
    backend: str | None = "triton",
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
) -> tuple[Tensor, Tensor | None]:
    """`structjit.causal_conv1d`, plus `residual`. States are [sequences, channels, taps]."""
    check_packing(cu_seqlens, cu_seqlens_cpu, chunk_indices, cp_context)
    if backend not in ("triton", "cuda", "mix"):
        raise ValueError(f"backend is {backend!r}, but must be 'triton', 'cuda' or 'mix'")
    if weight is None:
        raise ValueError("weight is None, but must be [channels, taps]")
    if residual is not None and residual.shape != x.shape:
        raise ValueError(f"residual has shape {list(residual.shape)}, but x has {list(x.shape)}")
    if initial_state is not None and initial_state.shape[1:] != weight.shape:
        raise ValueError(
            f"initial_state has shape {list(initial_state.shape)}, but needs"
            f" {list(weight.shape)} for each sequence"
        )
    y = structjit.causal_conv1d(
        x,
        beside(x.dtype, weight),
        None if bias is None else beside(x.dtype, bias),
        activation="silu" if activation == "swish" else activation,
        initial=None if initial_state is None else beside(x.dtype, initial_state).mT[:, 1:],
        offsets=cu_seqlens,
    )
    final = (
        _last_inputs(x, initial_state, cu_seqlens, weight.shape[1]) if output_final_state else None
    )
    return y if residual is None else (y + residual).to(y.dtype), final


def _last_inputs(x: Tensor, initial: Tensor | None, offsets: Tensor | None, taps: int) -> Tensor:
    """FLA's state has one input more than the convolution needs, and than ours has."""
    batch, length, channels = x.shape
    if offsets is None:
        offsets = length * torch.arange(batch + 1, device=x.device)
    edges = offsets.long().clamp(0, batch * length)[:, None]
    tokens = edges[1:] - taps + torch.arange(taps, device=x.device)
    places = tokens - edges[:-1]
    if initial is None:
        state = x.new_zeros(len(tokens), taps, channels)
    else:
        older = (places + taps).clamp(0, taps - 1)
        state = initial.mT.take_along_dim(older[..., None], 1).to(x.dtype)
    if batch * length > 0:
        tokens = tokens.clamp(min=0)
        state = x[tokens // length, tokens % length].where(places[..., None] >= 0, state)
    return state.mT.contiguous()
