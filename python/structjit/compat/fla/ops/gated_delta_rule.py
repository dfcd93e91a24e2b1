"""The delta rule with a decay for each head."""

from typing import Any

from torch import Tensor

from structjit.compat.fla._recurrence import (
    Results,
    activated_beta,
    activated_gate,
    check_chunk_size,
    check_packing,
    joined_decays,
    recurrence,
    refuse_value_gate,
)

__all__ = ["chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"]


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int | None = None,
) -> Results:
    check_packing(cu_seqlens, cu_seqlens_cpu, chunk_indices, cp_context)
    check_chunk_size(chunk_size)
    log_decay = activated_gate(g, use_gate_in_kernel, A_log, dt_bias)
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
        beta=activated_beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval),
        delta=True,
        normalize_qk=use_qk_l2norm_in_kernel,
    )


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    refuse_value_gate(gv)
    log_decay = joined_decays(activated_gate(g, use_gate_in_kernel, A_log, dt_bias), gk)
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
        beta=activated_beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval),
        delta=True,
        normalize_qk=use_qk_l2norm_in_kernel,
    )
