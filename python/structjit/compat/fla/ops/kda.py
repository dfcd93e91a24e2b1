"""Kimi delta attention: the delta rule with a decay for each key channel."""

from typing import Any

from torch import Tensor

from structjit.compat.fla._recurrence import (
    Results,
    activated_beta,
    activated_gate,
    check_chunk_size,
    check_packing,
    recurrence,
)

__all__ = ["chunk_kda", "fused_recurrent_kda"]


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int | None = None,
) -> Results:
    """`safe_gate`, `disable_recompute`, `use_graph` and `max_num_seqs` choose among FLA's kernels.

    Ours take any gate, and a CUDA graph can capture them.
    """
    if return_intermediate_states:
        raise NotImplementedError("return_intermediate_states asks for states that are not kept")
    check_packing(cu_seqlens, cu_seqlens_cpu, cp_context=cp_context)
    check_chunk_size(chunk_size)
    # For an activated gate the bound is only a promise.
    bound = None if safe_gate and not use_gate_in_kernel else lower_bound
    log_decay = activated_gate(g, use_gate_in_kernel, A_log, dt_bias, bound)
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


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    log_decay = activated_gate(g, use_gate_in_kernel, A_log, dt_bias, lower_bound)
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
