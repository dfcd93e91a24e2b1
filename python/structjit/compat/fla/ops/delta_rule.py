"""The delta rule, with no decay."""

from torch import Tensor

from structjit.compat.fla._recurrence import (
    Results,
    check_chunk_size,
    check_packing,
    recurrence,
)

__all__ = ["chunk_delta_rule", "fused_recurrent_delta_rule"]


def chunk_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    *,
    chunk_size: int | None = None,
) -> Results:
    check_packing(cu_seqlens, cu_seqlens_cpu)
    check_chunk_size(chunk_size)
    return recurrence(
        q,
        k,
        v,
        None,
        scale,
        initial_state,
        output_final_state,
        False,
        cu_seqlens,
        beta=beta,
        delta=True,
        normalize_qk=use_qk_l2norm_in_kernel,
    )


def fused_recurrent_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    return recurrence(
        q,
        k,
        v,
        None,
        scale,
        initial_state,
        output_final_state,
        False,
        cu_seqlens,
        beta=beta,
        delta=True,
        normalize_qk=use_qk_l2norm_in_kernel,
    )
