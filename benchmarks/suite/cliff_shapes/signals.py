"""Fourier transforms, long convolutions and IIR filters."""

import math
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from scipy import signal
from torch import Tensor

import structjit
from suite import fft
from suite.attention_peers import PYTORCH
from suite.cliff_shapes.dice import (
    REAL,
    Dice,
    beside,
    beside_pytorch,
    maybe_unaligned,
)
from suite.rows import DTYPES, TIMES, Function, Pass, Workload


def _padded_convolution(u: Tensor, k: Tensor) -> Tensor:
    """At a power of two and in at least 32 bits, as a careful user of PyTorch would have it."""
    length, dtype = u.shape[-1], torch.promote_types(u.dtype, torch.float32)
    n = 2 << (length - 1).bit_length()
    spectrum = torch.fft.rfft(u.to(dtype), n) * torch.fft.rfft(k.to(dtype), n)
    y: Tensor = torch.fft.irfft(spectrum, n)[..., :length]
    return y.to(u.dtype)


def draw_fft(dice: Dice) -> Workload:
    n = dice.length(4, 17 if dice.on_gpu else 14)
    if dice.random() < 0.4:
        channels = dice.length(0, 6 if dice.on_gpu else 4)
        workload = fft.trained_convolution(dice.batch(channels * n), n, channels, dice.choice(REAL))
        return beside(maybe_unaligned(dice, workload, slice(1)), PYTORCH, _padded_convolution)
    name, type_name = dice.choice(
        [("fft", "c64"), ("ifft", "c64"), ("fft", "c128"), ("irfft", "c64")]
        + [(name, type_name) for name in ("rfft", "dct") for type_name in ("f32", "f64")]
    )
    workload = fft.transform(name, type_name, n, dice.batch(n) * n)
    return beside_pytorch(maybe_unaligned(dice, workload))


def draw_fftn(dice: Dice) -> Workload:
    rank = dice.choice([2, 2, 3])
    sizes = [dice.length(2, (21 if dice.on_gpu else 18) // rank) for _ in range(rank)]
    shape, axes = [dice.batch(math.prod(sizes)), *sizes], list(range(1, rank + 1))
    if dice.random() < 0.25:
        shape.append(3)  # An image's colours.
    name = dice.choice(["fftn", "ifftn", "rfftn", "rfftn", "irfftn", "dctn"])
    types = {"rfftn": ["f32", "f64"], "dctn": ["f32", "f64"], "irfftn": ["c64"]}
    type_name = dice.choice(types.get(name, ["c64", "c64", "c128"]))

    def make_inputs(device: str) -> tuple[Tensor]:
        if name == "irfftn":
            return (torch.fft.rfftn(torch.randn(shape, device=device), dim=axes).contiguous(),)
        return (torch.randn(shape, dtype=DTYPES[type_name], device=device),)

    def theirs(x: Tensor) -> Tensor:
        if name != "dctn":
            y: Tensor = getattr(torch.fft, name)(x, sizes, axes)
            return y
        for axis in axes:
            x = fft.plain_dct(x.transpose(axis, -1)).transpose(axis, -1)
        return x

    workload = Workload(
        description=f"{name} {type_name} {TIMES.join(map(str, shape))}, axes 1 to {rank}",
        make_inputs=make_inputs,
        ours=partial(getattr(structjit, name), s=sizes, axes=axes),
        reference=theirs,
        yardstick=theirs,
        passes=[Pass(2 * math.prod(shape) * DTYPES[type_name].itemsize)] * 2,
    )
    return beside_pytorch(maybe_unaligned(dice, workload))


def draw_stft(dice: Dice) -> Workload:
    n_fft = dice.choice([dice.length(5, 12), dice.choice([320, 400, 480, 512, 882, 1024, 2048])])
    hop = dice.choice([n_fft // 4, n_fft // 2, dice.randint(n_fft // 8, n_fft)])
    length = n_fft + dice.odd(10, 20 if dice.on_gpu else 17)
    workload = fft.stft(dice.batch(length), length, n_fft, hop, 2 if dice.random() < 0.4 else None)
    workload = replace(workload, passes=[workload.passes[0]] * 2)
    return beside_pytorch(maybe_unaligned(dice, workload))


class _InSciPy(torch.autograd.Function):
    """A filter's transpose is the same filter, backward in time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, apply: Any, axis: int) -> Tensor:
        ctx.arguments = apply, axis
        return torch.from_numpy(apply(x.numpy(force=True))).to(x.device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        apply, axis = ctx.arguments
        result = torch.from_numpy(apply(grad.flip(axis).numpy(force=True)))
        return result.to(grad.device).flip(axis), None, None


def draw_iir(dice: Dice) -> Workload:
    """The filters are wide, so that their own rounding stays within the error's bound."""
    name, type_name = dice.choice(["sosfilt", "lfilter"]), dice.choice(["f32", "f64"])
    order, cutoff = dice.randint(1, 16 if name == "sosfilt" else 6), dice.uniform(0.3, 0.6)
    if dice.random() < 0.25:
        length, channels = dice.length(6, 14), dice.length(1, 6)
        shape = [dice.batch(length * channels), length, channels]
    else:
        length = dice.length(6, 22 if dice.on_gpu else 19)
        shape = [dice.batch(length), length]
    dtype = DTYPES[type_name]

    @cache
    def design(device: str) -> list[Tensor]:
        parts = signal.butter(order, cutoff, output="sos" if name == "sosfilt" else "ba")
        parts = [parts] if name == "sosfilt" else parts
        return [torch.tensor(part, dtype=dtype, device=device) for part in parts]

    def theirs(x: Tensor) -> Tensor:
        coefficients = (part.to(x.dtype).numpy() for part in design("cpu"))
        apply: Function = _InSciPy.apply
        return apply(x, partial(getattr(signal, name), *coefficients, axis=1), 1)

    workload = Workload(
        description=f"{name} of order {order}, {type_name} {TIMES.join(map(str, shape))}",
        make_inputs=lambda device: (torch.randn(shape, dtype=dtype, device=device),),
        ours=lambda x: getattr(structjit, name)(*design(dice.device), x, axis=1),
        reference=theirs,
        yardstick=theirs,
        passes=[Pass(2 * math.prod(shape) * dtype.itemsize)] * 2,
        profiled=False,  # A GPU's profiler would see only SciPy's copies.
    )
    return beside(maybe_unaligned(dice, workload), "SciPy", theirs)
