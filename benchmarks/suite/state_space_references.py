"""The state-space rows in plain PyTorch. In float64 they are exact and quick at any length."""

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus
from torch.utils.checkpoint import checkpoint

from suite import scan

CHUNK = 64
#: Mamba's states for every step are held for so many channels at a time.
CHANNELS = 128


def chunked(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, delta: bool) -> Tensor:
    """Linear attention with no scale. All are [batch, time, heads, width], or 1 to broadcast."""
    state = v.new_zeros(v.shape[0], v.shape[2], k.shape[3], v.shape[3])
    outputs = []
    chunks = (tensor.transpose(1, 2).split(CHUNK, 2) for tensor in (q, k, v, g, beta))
    for q, k, v, g, beta in zip(*chunks, strict=True):
        total = g.cumsum(2)
        later = g.new_ones(g.shape[2], g.shape[2], dtype=torch.bool).triu(1)[..., None]
        decays = (total[:, :, :, None] - total[:, :, None]).masked_fill(later, -torch.inf).exp()
        u = beta * v
        if delta:
            lower = (beta * _decayed_products(k, k, decays)).tril(-1)
            u = u - (beta * k * total.exp()) @ state
            u = torch.linalg.solve_triangular(lower, u, upper=False, unitriangular=True)
        outputs.append((q * total.exp()) @ state + _decayed_products(q, k, decays) @ u)
        state = total[:, :, -1:].exp().mT * state + (k * decays[:, :, -1]).mT @ u
    return torch.cat(outputs, 2).transpose(1, 2)


def _decayed_products(x: Tensor, y: Tensor, decays: Tensor) -> Tensor:
    if decays.shape[-1] == 1:
        return (x @ y.mT) * decays[..., 0]
    return (x[:, :, :, None] * y[:, :, None] * decays).sum(-1)


def _scaled(q: Tensor) -> Tensor:
    return q * float(q.shape[-1] ** -0.5)


def _unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _with_channels(g: Tensor) -> Tensor:
    return g if g.ndim == 4 else g[..., None]


def gated_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    return chunked(_scaled(q), k, v, _with_channels(g), torch.ones_like(v[..., :1]), False)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    return chunked(_scaled(_unit(q)), _unit(k), v, _with_channels(g), beta[..., None], True)


def delta_rule_step(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> Tensor:
    q, k = _scaled(_unit(q))[:, :, None], _unit(k)[:, :, None]
    state = g.exp()[..., None, None] * state
    state = state + k.mT @ (beta[..., None, None] * (v[:, :, None] - k @ state))
    return (q @ state).squeeze(2)


def mamba2(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, bias: Tensor
) -> Tensor:
    dt = softplus(dt + bias)[..., None]
    return chunked(C, B, x, dt * A[:, None], dt, False) + D[:, None] * x


def mamba2_step(*inputs: Tensor) -> Tensor:
    x, dt, A, B, C, D, bias, state = inputs
    dt = softplus(dt + bias)[..., None]
    state = (dt * A[:, None]).exp()[..., None] * state + (dt * x)[..., None] * B[:, :, None]
    return (state * C[:, :, None]).sum(-1) + D[:, None] * x


def mamba1(*inputs: Tensor) -> Tensor:
    u, delta, A, B, C, D, z, bias = inputs

    def read_out(u: Tensor, dt: Tensor, A: Tensor) -> Tensor:
        states = scan.reference(
            (dt * u)[:, :, None] * B.mT[:, None], (dt[:, :, None] * A[..., None]).exp()
        )
        return (states * C.mT[:, None]).sum(2)

    dt = softplus(delta + bias)
    parts = zip(u.mT.split(CHANNELS, 1), dt.mT.split(CHANNELS, 1), A.split(CHANNELS), strict=True)
    y = torch.cat([checkpoint(read_out, *part, use_reentrant=False) for part in parts], 1)
    return (y.mT + D * u) * silu(z)
