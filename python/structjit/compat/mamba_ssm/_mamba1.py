"""Mamba's selective scan, whose data is [batch, channels, time], and its step."""

import functools
import math

import torch
from torch import Tensor

import structjit


def _widest(*tensors: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, (t.dtype for t in tensors if t is not None))


def _float(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def _by_groups(name: str, projection: Tensor, u: Tensor) -> Tensor:
    """[batch, time, groups, states]. One that is fixed in time has a group for each channel."""
    if projection.ndim == 2:
        return projection.expand(u.shape[0], u.shape[2], -1, -1)
    if projection.ndim not in (3, 4):
        raise ValueError(f"{name} has shape {list(projection.shape)}, but needs two to four axes")
    return (projection[:, None] if projection.ndim == 3 else projection).permute(0, 3, 1, 2)


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`structjit.selective_scan`. B and C are [batch, states, time], [batch, groups, states, time]
    or [channels, states]."""
    if A.is_complex():
        raise NotImplementedError("A is complex, but must be real; linear_recurrence takes that")
    if u.ndim != 3:
        raise ValueError(f"u has shape {list(u.shape)}, but needs [batch, channels, time]")
    dtype = _widest(u, delta, B, C, z)
    B, C = _by_groups("B", B.to(dtype), u), _by_groups("C", C.to(dtype), u)
    if B.shape[2] != C.shape[2]:
        groups = math.lcm(B.shape[2], C.shape[2])
        B, C = (own.repeat_interleave(groups // own.shape[2], 2) for own in (B, C))
    y, last = structjit.selective_scan(
        u.to(dtype).mT,
        delta.to(dtype).mT,
        A.float(),
        B,
        C,
        _float(D),
        z=None if z is None else z.to(dtype).mT,
        delta_bias=_float(delta_bias),
        delta_softplus=delta_softplus,
        return_final=True,
    )
    y = y.mT.to(u.dtype)
    return (y, last) if return_last_state else y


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
    """`structjit.selective_scan_step`. The channels may be two axes, [heads, head width]."""
    dtype = _widest(x, dt, B, C, z)
    if state.ndim == 4:
        # Unlike flatten, this never writes to a copy.
        state = state.view(state.shape[0], state.shape[1] * state.shape[2], state.shape[3])
    y = structjit.selective_scan_step(
        state,
        x.to(dtype).flatten(1),
        dt.to(dtype).flatten(1),
        A.float().flatten(0, -2),
        B.to(dtype),
        C.to(dtype),
        None if D is None else D.float().flatten(),
        z=None if z is None else z.to(dtype).flatten(1),
        delta_bias=None if dt_bias is None else dt_bias.float().flatten(),
        delta_softplus=dt_softplus,
        slots=state_batch_indices,
    )
    return y.to(x.dtype).reshape(x.shape)
