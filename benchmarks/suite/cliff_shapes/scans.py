"""The linear recurrence, the state-space scans and their convolution."""

from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from suite import causal_conv, scan, state_space
from suite.attention_peers import PYTORCH
from suite.cliff_shapes.dice import (
    ALL_TYPES,
    NARROW,
    Dice,
    beside,
    beside_pytorch,
    maybe_unaligned,
    with_sizes,
)
from suite.rows import Timing, Workload


def draw_scan(dice: Dice) -> Workload:
    if dice.random() < 1 / 3:
        length, channels = dice.length(4, 12), dice.length(2, 9 if dice.on_gpu else 7)
        shape, axis = [dice.batch(length * channels), length, channels], 1
    else:
        length = dice.length(3, 20 if dice.on_gpu else 17)
        shape, axis = [dice.batch(length), length], -1
    workload = scan.recurrence(dice.choice(ALL_TYPES), tuple(shape), axis, dice.device)
    return beside_pytorch(maybe_unaligned(dice, workload))


def _size(dice: Dice, widths: list[int], weight: int) -> state_space.Size:
    """`weight` shrinks the batch, since the reference keeps many values for each input."""
    length, width = dice.length(3, 12 if dice.on_gpu else 9), dice.choice(widths)
    heads = dice.choice([1, 3, 4, 12] if dice.on_gpu else [1, 2, 3, 5])
    batch = dice.batch(weight * length * heads * width)
    return state_space.Size(batch, length, heads, width, dice.choice(NARROW))


def _beside_chunks(dice: Dice, workload: Workload, sizes: str, data: slice) -> Workload:
    """Plain PyTorch takes a chunk at a time, in float32, which such models use for their state."""

    def in_float32(*inputs: Tensor) -> Tensor:
        return workload.reference(*(t.float() for t in inputs)).to(inputs[0].dtype)

    # FLA and mamba-ssm run only on a GPU.
    peers = [p for p in workload.peers if dice.on_gpu or p.name == state_space.TRANSFORMERS]
    own = replace(with_sizes(workload, sizes), peers=peers, timing=Timing.SHORT_ROUNDS)
    return beside(maybe_unaligned(dice, own, data), PYTORCH, in_float32)


def draw_linear_attention(dice: Dice) -> Workload:
    delta = state_space.gated_delta_rule if dice.on_gpu else state_space.gated_delta_rule_on_the_cpu
    make = dice.choice([state_space.retention, state_space.gla, state_space.kda, delta])
    per_channel = make in (state_space.gla, state_space.kda)
    size = _size(dice, [16, 32, 48, 64, 64, 96, 128, 128, 256], 8 if per_channel else 1)
    return _beside_chunks(dice, make(size), f"width {size.width}", slice(3))


def draw_ssd(dice: Dice) -> Workload:
    size = _size(dice, [32, 64, 96, 128, 128, 160, 256], 1)
    workload = (state_space.mamba2 if dice.on_gpu else state_space.mamba2_on_the_cpu)(size)
    return _beside_chunks(dice, workload, f"{size.width} states", slice(2))


def draw_selective_scan(dice: Dice) -> Workload:
    length, channels = (
        dice.length(3, 12 if dice.on_gpu else 9),
        dice.length(3, 11 if dice.on_gpu else 8),
    )
    states = dice.choice([1, 4, 7, 16, 16, 16, 24, 64])
    batch = dice.batch(length * channels * (1 + states // 4))
    size = state_space.Size(batch, length, channels, states, dice.choice(NARROW))
    workload = state_space.mamba1(size, time_innermost=dice.random() < 0.5)
    return _beside_chunks(dice, workload, f"{states} states", slice(2))


def _depthwise_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    channels, taps = weight.shape
    y = functional.conv1d(x.mT, weight[:, None], bias, padding=taps - 1, groups=channels)
    return functional.silu(y[..., : x.shape[1]]).mT


def draw_causal_conv(dice: Dice) -> Workload:
    length, channels = (
        dice.length(2, 12 if dice.on_gpu else 10),
        dice.length(3, 12 if dice.on_gpu else 10),
    )
    shape, taps = (
        (dice.batch(length * channels), length, channels),
        dice.choice([2, 3, 4, 4, 4, 5, 8]),
    )
    workload = causal_conv.convolution(shape, taps, dice.choice(NARROW), dice.random() < 0.4)
    if not dice.on_gpu or taps > 4:
        workload = replace(workload, peers=[])
    workload = beside_pytorch(maybe_unaligned(dice, workload, slice(1)))
    return beside(workload, "PyTorch's conv1d", _depthwise_convolution)
