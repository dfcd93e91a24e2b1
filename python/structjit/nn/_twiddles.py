"""Twiddles as tensors of [stacks, blocks, steps, pairs, 2, 2]: making and rearranging them."""

import math

import torch
from torch import Tensor

INITIALIZERS = ("randn", "ortho", "identity", "empty", "fft_no_br", "ifft_no_br")


def is_increasing(first_increasing: bool, block: int) -> bool:
    return first_increasing != (block % 2 == 1)


def strides(steps: int, increasing: bool) -> list[int]:
    return [1 << (step if increasing else steps - 1 - step) for step in range(steps)]


def pairs_of(values: Tensor, stride: int) -> Tensor:
    """[..., n] as [..., n/2, 2]: the two positions that each matrix of a step multiplies."""
    return torch.unflatten(values, -1, (-1, 2, stride)).transpose(-1, -2).flatten(-3, -2)


def bit_reversal(bits: int, device: torch.device) -> Tensor:
    order = torch.zeros(1, dtype=torch.int64, device=device)
    for _ in range(bits):
        order = torch.cat([2 * order, 2 * order + 1])
    return order


def matrices(*entries: Tensor) -> Tensor:
    return torch.unflatten(torch.stack(torch.broadcast_tensors(*entries), -1), -1, (2, 2))


def unitary(angles: Tensor) -> Tensor:
    """The matrices of angles (phi, alpha, psi, chi)."""
    phi, alpha, psi, chi = angles.unbind(-1)

    def entry(radius: Tensor, phase: Tensor) -> Tensor:
        return torch.complex(radius * phase.cos(), radius * phase.sin())

    cos, sin = phi.cos(), phi.sin()
    return matrices(
        entry(cos, alpha + psi),
        entry(sin, alpha + chi),
        entry(-sin, alpha - chi),
        entry(cos, alpha - psi),
    )


def random_angles(like: Tensor) -> Tensor:
    """For matrices that are uniform over the unitary group. `like` is [..., 4]."""
    uniform = torch.rand_like(like)
    return torch.cat([uniform[..., :1].sqrt().asin(), math.tau * uniform[..., 1:]], -1)


def identity(like: Tensor) -> Tensor:
    return torch.eye(2, dtype=like.dtype, device=like.device).expand_as(like)


def initial(name: str, like: Tensor, increasing_stride: bool) -> Tensor:
    """The values of one of the INITIALIZERS other than `empty`."""
    if name == "randn":
        return torch.randn_like(like) * math.sqrt(0.5)
    if name == "ortho" and like.is_complex():
        return unitary(random_angles(like.real.flatten(-2)))
    if name == "ortho":
        theta = math.tau * torch.rand_like(like[..., 0, 0])
        sign = 2 * torch.randint_like(theta, 2) - 1
        return matrices(sign * theta.cos(), -sign * theta.sin(), theta.sin(), theta.cos())
    twiddle = identity(like).clone()
    if name != "identity":
        steps, pairs = like.shape[2:4]
        for step, stride in enumerate(strides(steps, increasing_stride)):
            turns = torch.arange(pairs, dtype=torch.float64, device=like.device) % stride / stride
            root = torch.exp((1j if name == "ifft_no_br" else -1j) * math.pi * turns)
            matrix = matrices(torch.ones_like(root), root, torch.ones_like(root), -root)
            twiddle[:, 0, step] = (matrix if increasing_stride else matrix.mT) * math.sqrt(0.5)
    return twiddle


def to_base4(twiddle: Tensor, increasing_stride: bool) -> tuple[Tensor, Tensor]:
    """Multiplies each two steps out. Returns those 4 x 4 matrices, and the odd step if any."""
    stacks, blocks, steps, pairs = twiddle.shape[:4]
    dense = twiddle.new_empty(stacks, blocks, steps // 2, pairs // 2, 4, 4)
    for block in range(blocks):
        increasing = is_increasing(increasing_stride, block)
        for step in range(steps // 2):
            first, second = twiddle[:, block, 2 * step : 2 * step + 2].unbind(1)
            stride = 4**step if increasing else pairs // 2 >> 2 * step
            # A position is (group, high bit, low bit, k); a pair's number lacks its step's bit.
            low, high = (
                matrix.unflatten(1, (-1, 2, stride))
                for matrix in ((first, second) if increasing else (second, first))
            )
            rule = "sgHklL,sglkhH->sgkhlHL" if increasing else "sghklL,sgLkhH->sgkhlHL"
            dense[:, block, step] = torch.einsum(rule, low, high).reshape(stacks, -1, 4, 4)
    return dense, twiddle[:, :, steps - steps % 2 :]
