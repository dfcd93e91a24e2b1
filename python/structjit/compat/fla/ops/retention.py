"""RetNet's linear attention."""

import torch
from torch import Tensor

from structjit.compat.fla._recurrence import (
    Results,
    check_chunk_size,
    recurrence,
)

__all__ = ["chunk_retention", "fused_recurrent_retention"]


def _log_decay(v: Tensor) -> Tensor:
    heads = torch.arange(v.shape[2], dtype=torch.float32, device=v.device)
    return torch.log1p(-torch.exp2(-5 - heads))


def chunk_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    chunk_size: int | None = None,
) -> Results:
    """Head h decays by 1 - 2^(-5 - h)."""
    check_chunk_size(chunk_size)
    return recurrence(
        q, k, v, _log_decay(v), scale, initial_state, output_final_state, False, cu_seqlens
    )


def fused_recurrent_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    return recurrence(
        q,
        k,
        v,
        _log_decay(v),
        scale,
        initial_state,
        output_final_state,
        state_v_first,
        cu_seqlens,
        reverse=reverse,
    )
