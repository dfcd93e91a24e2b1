"""Linear attention with a decay for each head."""

from torch import Tensor

from structjit.compat.fla._recurrence import (
    Results,
    check_chunk_size,
    check_packing,
    joined_decays,
    recurrence,
)

__all__ = ["chunk_simple_gla", "fused_recurrent_simple_gla"]


def chunk_simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    g_gamma: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    *,
    chunk_size: int | None = None,
) -> Results:
    """`g` is [batch, time, heads] and `g_gamma` is [heads]. The log decay is their sum."""
    check_packing(cu_seqlens, cu_seqlens_cpu)
    check_chunk_size(chunk_size)
    log_decay = joined_decays(g_gamma, g)
    return recurrence(
        q, k, v, log_decay, scale, initial_state, output_final_state, state_v_first, cu_seqlens
    )


def fused_recurrent_simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    g_gamma: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    log_decay = joined_decays(g_gamma, g)
    return recurrence(
        q,
        k,
        v,
        log_decay,
        scale,
        initial_state,
        output_final_state,
        state_v_first,
        cu_seqlens,
        reverse=reverse,
    )
