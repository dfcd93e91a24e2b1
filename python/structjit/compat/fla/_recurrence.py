"""What FLA's recurrences share. Tensors are [batch, time, heads, width]."""

from typing import Any

from torch import Tensor
from torch.nn.functional import softplus

from structjit._linear_attention import linear_attention, linear_attention_step
from structjit.compat._types import as_float, beside, needs_gradient, widest

#: The output, and the final state if it is asked for.
Results = tuple[Tensor, Tensor | None]


def recurrence(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor | None,
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    state_v_first: bool,
    cu_seqlens: Tensor | None,
    *,
    beta: Tensor | None = None,
    delta: bool = False,
    normalize_qk: bool = False,
    reverse: bool = False,
) -> Results:
    """`structjit.linear_attention`, or for one token its step, on a copy of the state."""
    if beta is not None and beta.ndim == 4:
        raise NotImplementedError("beta has a number for each channel, but may have one for a head")
    dtype = widest(q, k, v)
    data = [own.to(dtype) for own in (q, k, v)]
    gates = {"log_decay": log_decay, "beta": beta}
    given: dict[str, Any] = {n: beside(dtype, own) for n, own in gates.items() if own is not None}
    options: dict[str, Any] = {"delta": delta, "scale": scale, "normalize_qk": normalize_qk}
    state = as_float(initial_state)
    if state is not None and state_v_first:
        state = state.mT

    is_token = all(own.shape[1:2] == (1,) for own in (*data, *given.values()) if own.ndim > 1)
    tensors = q, k, v, log_decay, beta, state
    if is_token and state is not None and cu_seqlens is None and not needs_gradient(*tensors):
        state = state.clone()
        given = {name: own[:, 0] if own.ndim > 1 else own for name, own in given.items()}
        q_t, k_t, v_t = (own[:, 0] for own in data)
        out = linear_attention_step(state, q_t, k_t, v_t, **given, **options)[:, None]
    else:
        flips_sequences = reverse and cu_seqlens is not None
        if reverse:
            data = [own.flip(1) for own in data]
            given = {name: own.flip(1) if own.ndim > 1 else own for name, own in given.items()}
        if reverse and cu_seqlens is not None:
            cu_seqlens = q.shape[1] - cu_seqlens.flip(0)
            state = None if state is None else state.flip(0)
        options |= {"initial": state, "offsets": cu_seqlens, "return_final": output_final_state}
        results: Any = linear_attention(data[0], data[1], data[2], **given, **options)
        out, state = results if output_final_state else (results, None)
        out = out.flip(1) if reverse else out
        state = state.flip(0) if flips_sequences and state is not None else state

    if state is None or not output_final_state:
        return out.to(q.dtype), None
    return out.to(q.dtype), (state.mT if state_v_first else state).contiguous()


def check_packing(
    cu_seqlens: Tensor | None,
    cu_seqlens_cpu: Tensor | None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
) -> None:
    """The two in the middle only repeat the first, for FLA's launches."""
    if cp_context is not None:
        raise NotImplementedError("cp_context spreads a sequence over GPUs, which this cannot do")
    if cu_seqlens is None and (cu_seqlens_cpu is not None or chunk_indices is not None):
        raise ValueError("cu_seqlens_cpu and chunk_indices need cu_seqlens")


def check_chunk_size(chunk_size: int | None) -> None:
    """It is a hint to FLA's kernels, and ours choose their own."""
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"chunk_size is {chunk_size}, but must be at least 1")


def refuse_value_gate(gv: Tensor | None) -> None:
    if gv is not None:
        raise NotImplementedError("gv decays the state by value channel, but only keys' can")


def joined_decays(coarse: Tensor | None, fine: Tensor | None) -> Tensor | None:
    """Their sum. `coarse` is for each head and `fine` for each token, or likewise for channels."""
    if coarse is None or fine is None:
        return fine if coarse is None else coarse
    return (coarse[..., None] if fine.ndim == 4 else coarse).float() + fine


def activated_gate(
    g: Tensor | None,
    in_kernel: bool,
    A_log: Tensor | None,
    dt_bias: Tensor | None,
    lower_bound: float | None = None,
) -> Tensor | None:
    if not in_kernel:
        if A_log is not None or dt_bias is not None or lower_bound is not None:
            raise ValueError("A_log, dt_bias and lower_bound need use_gate_in_kernel=True")
        return g
    if g is None or (A_log is None and lower_bound is None):
        raise ValueError("use_gate_in_kernel=True needs g and A_log")
    raw = g.float() if dt_bias is None else g.float() + dt_bias.reshape(g.shape[2:])
    rate: Any = 1.0
    if A_log is not None:
        rate = A_log.float().exp().reshape(g.shape[2], *[1] * (g.ndim - 3))
    gate: Tensor = (
        -rate * softplus(raw) if lower_bound is None else lower_bound * (rate * raw).sigmoid()
    )
    return gate


def activated_beta(beta: Tensor | None, in_kernel: bool, allow_neg_eigval: bool) -> Tensor | None:
    if not in_kernel:
        if allow_neg_eigval:
            raise ValueError("allow_neg_eigval=True needs use_beta_sigmoid_in_kernel=True")
        return beta
    if beta is None:
        raise ValueError("use_beta_sigmoid_in_kernel=True needs beta")
    return beta.float().sigmoid() * (2 if allow_neg_eigval else 1)
