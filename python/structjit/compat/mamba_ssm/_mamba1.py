"""Mamba's selective scan, whose data is [batch, channels, time], and its step."""

import math

from torch import Tensor

from structjit._selective_scan import selective_scan, selective_scan_step
from structjit.compat._types import as_float, widest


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
    y, last = scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus, None)
    return (y, last) if return_last_state else y


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
    initial: Tensor | None,
) -> tuple[Tensor, Tensor]:
    if A.is_complex():
        raise NotImplementedError("A is complex, but must be real; linear_recurrence takes that")
    if u.ndim != 3:
        raise ValueError(f"u has shape {list(u.shape)}, but needs [batch, channels, time]")
    dtype = widest(u, delta, B, C, z)
    B, C = _by_groups("B", B.to(dtype), u), _by_groups("C", C.to(dtype), u)
    if B.shape[2] != C.shape[2]:
        groups = math.lcm(B.shape[2], C.shape[2])
        B, C = (own.repeat_interleave(groups // own.shape[2], 2) for own in (B, C))
    y, last = selective_scan(
        u.to(dtype).mT,
        delta.to(dtype).mT,
        A.float(),
        B,
        C,
        as_float(D),
        z=None if z is None else z.to(dtype).mT,
        delta_bias=as_float(delta_bias),
        delta_softplus=delta_softplus,
        initial=as_float(initial),
        return_final=True,
    )
    return y.mT.to(u.dtype), last


def step_by_channel(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    dt_softplus: bool,
    state_batch_indices: Tensor | None,
) -> Tensor:
    """`structjit.selective_scan_step`. The channels may be two axes, [heads, head width]."""
    dtype = widest(x, dt, B, C, z)
    if state.ndim == 4:
        # Unlike flatten, this never writes to a copy.
        state = state.view(state.shape[0], state.shape[1] * state.shape[2], state.shape[3])
    y = selective_scan_step(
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
