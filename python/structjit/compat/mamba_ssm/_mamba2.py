"""Mamba-2's scan, whose data is [batch, time, heads, width], and the step of either Mamba."""

import math
from typing import Any

import torch
from torch import Tensor

from structjit._linear_attention import ssd, ssd_step
from structjit.compat._types import as_float, beside, is_width, widest
from structjit.compat.mamba_ssm._mamba1 import step_by_channel

NO_LIMIT = (-math.inf, math.inf)


def scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    initial: Tensor | None,
    **options: Any,
) -> tuple[Tensor, Any]:
    """`structjit.ssd` on any types. The final state is None unless it is asked for."""
    dtype = widest(x, B, C, z)
    results = ssd(
        x.to(dtype),
        beside(dtype, dt),
        A.float(),
        B.to(dtype),
        C.to(dtype),
        as_float(D),
        z=None if z is None else z.to(dtype),
        dt_bias=as_float(dt_bias),
        initial=as_float(initial),
        **options,
    )
    y, final = results if isinstance(results, tuple) else (results, None)
    return y.to(x.dtype), final


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """`structjit.ssd`. A sequence starts wherever `seq_idx`, of [batch, time], changes.

    Initial and final states are those of each row, and varlen states those of each sequence.
    `chunk_size` is a hint to mamba-ssm's kernels, and ours choose their own.
    """
    if chunk_size < 1:
        raise ValueError(f"chunk_size is {chunk_size}, but must be at least 1")
    if return_varlen_states and cu_seqlens is None:
        raise ValueError("return_varlen_states needs cu_seqlens")
    if cu_seqlens is not None and seq_idx is None:
        raise ValueError("cu_seqlens needs seq_idx, which alone keeps the sequences apart")
    options = {
        "dt_softplus": dt_softplus,
        "dt_limit": dt_limit,
        "return_final": return_final_states or return_varlen_states,
    }
    if seq_idx is not None and seq_idx.shape != x.shape[:2]:
        raise ValueError(f"seq_idx has shape {list(seq_idx.shape)}, but needs {list(x.shape[:2])}")
    if seq_idx is None or seq_idx.numel() == 0:
        y, final = scan(x, dt, A, B, C, D, z, dt_bias, initial_states, **options)
        of_sequences = final
    else:
        offsets, row_edges = sequences_of(seq_idx)
        if cu_seqlens is not None and cu_seqlens.tolist() != offsets.tolist():
            raise ValueError("cu_seqlens must hold the places where seq_idx changes, and both ends")
        if initial_states is not None:
            if len(initial_states) != len(x):
                raise ValueError(
                    f"initial_states has {len(initial_states)} rows, but x has {len(x)}"
                )
            zeros = initial_states.new_zeros(len(offsets) - 1, *initial_states.shape[1:])
            initial_states = zeros.index_copy(0, row_edges[:-1], initial_states)
        given = {"x": x, "dt": dt, "B": B, "C": C}
        rows, dt, B, C = (_end_to_end(name, own, x) for name, own in given.items())
        z = None if z is None else _end_to_end("z", z, x)
        y, of_sequences = scan(
            rows, dt, A, B, C, D, z, dt_bias, initial_states, offsets=offsets, **options
        )
        y = y.reshape(x.shape)
        final = of_sequences[row_edges[1:] - 1] if return_final_states else None
    states = [final] * bool(return_final_states) + [of_sequences] * bool(return_varlen_states)
    return (y, *(own.to(state_dtype or own.dtype) for own in states)) if states else y


def _end_to_end(name: str, tensor: Tensor, x: Tensor) -> Tensor:
    if tensor.shape[:2] != x.shape[:2]:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}, but must start with {list(x.shape[:2])}"
        )
    return tensor.flatten(0, 1)[None]


def sequences_of(seq_idx: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets for the rows end to end, and each row's place among them. It waits for a GPU,
    because a matrix state is too large to keep one for each token."""
    starts = torch.ones_like(seq_idx, dtype=torch.bool)
    starts[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    offsets = torch.nn.functional.pad(starts.flatten(), (0, 1), value=True).nonzero()[:, 0]
    return offsets, torch.nn.functional.pad(starts.sum(1).cumsum(0), (1, 0))


@torch.no_grad()
def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    """`structjit.ssd_step` if `dt`, `A` and `dt_bias` are expanded from one number for each head,
    as Mamba-2 has them, and otherwise `structjit.selective_scan_step`."""
    is_mamba2 = (
        state.ndim == 4
        and all(map(is_width, state.shape[2:]))
        and (dt.shape, A.shape, B.ndim) == (x.shape, state.shape[1:], 3)
        and dt.stride(-1) == A.stride(1) == A.stride(2) == 0
        and (dt_bias is None or (dt_bias.shape == x.shape[1:] and dt_bias.stride(-1) == 0))
    )
    if not is_mamba2:
        return step_by_channel(
            state, x, dt, A, B, C, D, z, dt_bias, dt_softplus, state_batch_indices
        )
    dtype = widest(x, B, C, z)
    y = ssd_step(
        state,
        x.to(dtype),
        beside(dtype, dt[..., 0]),
        A[:, 0, 0].float(),
        B.to(dtype),
        C.to(dtype),
        as_float(D),
        z=None if z is None else z.to(dtype),
        dt_bias=None if dt_bias is None else dt_bias[:, 0].float(),
        dt_softplus=dt_softplus,
        dt_limit=NO_LIMIT,
        slots=state_batch_indices,
    )
    return y.to(x.dtype)
