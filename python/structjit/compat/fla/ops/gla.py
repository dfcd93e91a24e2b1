"""Gated linear attention, with a decay for each key channel."""

from torch import Tensor

from structjit.compat.fla._recurrence import (
    Results,
    check_packing,
    recurrence,
    refuse_value_gate,
)

__all__ = ["chunk_gla", "fused_recurrent_gla"]


def chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
) -> Results:
    check_packing(cu_seqlens, cu_seqlens_cpu)
    return recurrence(
        q, k, v, g, scale, initial_state, output_final_state, state_v_first, cu_seqlens
    )


def fused_recurrent_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    refuse_value_gate(gv)
    return recurrence(
        q,
        k,
        v,
        gk,
        scale,
        initial_state,
        output_final_state,
        state_v_first,
        cu_seqlens,
        reverse=reverse,
    )
