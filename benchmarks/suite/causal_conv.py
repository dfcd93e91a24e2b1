"""The short causal convolution, against a copy, which moves the same bytes."""

import importlib
import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import structjit
from suite.rows import TIMES, Function, Pass, Peer, Row, Workload


def plain_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    taps, length = weight.shape[1], x.shape[1]
    padded = functional.pad(x, (0, 0, taps - 1, 0))
    return functional.silu(
        sum((padded[:, i : i + length] * weight[:, i] for i in range(taps)), bias)
    )


def convolution_package() -> Function:
    convolve = importlib.import_module("causal_conv1d").causal_conv1d_fn
    return lambda x, weight, bias: convolve(x.mT, weight, bias, activation="silu").mT


def convolution(shape: tuple[int, int, int]) -> Workload:
    tensor_bytes = 2 * math.prod(shape)
    return Workload(
        description=f"convolution, 4 taps and SiLU, bf16 {TIMES.join(map(str, shape))}",
        make_inputs=lambda device: tuple(
            torch.randn(own, dtype=torch.bfloat16, device=device)
            for own in (shape, (shape[2], 4), (shape[2],))
        ),
        ours=partial(structjit.causal_conv1d, activation="silu"),
        reference=plain_convolution,
        yardstick=lambda x, weight, bias: x.clone(),
        # The backward pass moves three tensors rather than two.
        passes=[Pass(2 * tensor_bytes), Pass(3 * tensor_bytes, yardsticks=1.5)],
        peers=[Peer("causal-conv1d", convolution_package)],
    )


ROWS = [Row("T9", "cuda", (0.9, 0.7), [convolution((4, 8192, 4096))], goals=(1.0, 0.95))]
