"""The short causal convolution, against a copy, which moves the same bytes."""

import importlib
import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import structjit
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, Workload


def plain_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    taps, length = weight.shape[1], x.shape[1]
    padded = functional.pad(x, (0, 0, taps - 1, 0))
    return functional.silu(
        sum((padded[:, i : i + length] * weight[:, i] for i in range(taps)), bias)
    )


def convolution_package() -> Function:
    convolve = importlib.import_module("causal_conv1d").causal_conv1d_fn
    return lambda x, weight, bias: convolve(x.mT, weight, bias, activation="silu").mT


def convolution(
    shape: tuple[int, int, int],
    taps: int = 4,
    type_name: str = "bf16",
    time_innermost: bool = False,
) -> Workload:
    dtype = DTYPES[type_name]

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        shapes = shape, (shape[2], taps), (shape[2],)
        x, weight, bias = (torch.randn(own, dtype=dtype, device=device) for own in shapes)
        return x.mT.contiguous().mT if time_innermost else x, weight, bias

    tensor_bytes = dtype.itemsize * math.prod(shape)
    sizes = TIMES.join(map(str, shape)) + (", time innermost" if time_innermost else "")
    return Workload(
        description=f"convolution, {taps} taps and SiLU, {type_name} {sizes}",
        make_inputs=make_inputs,
        ours=partial(structjit.causal_conv1d, activation="silu"),
        reference=plain_convolution,
        yardstick=lambda x, weight, bias: x.clone(),
        # The backward pass moves three tensors rather than two.
        passes=[Pass(2 * tensor_bytes), Pass(3 * tensor_bytes, yardsticks=1.5)],
        peers=[Peer("causal-conv1d", convolution_package)],
    )


ROWS = [Row("T9", "cuda", (0.9, 0.7), [convolution((4, 8192, 4096))], goals=(1.0, 0.95))]
