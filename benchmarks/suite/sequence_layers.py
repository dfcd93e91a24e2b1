"""HyenaFilter and LRU, against torch-structured's."""

import importlib
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from structjit import nn
from suite.fft import plain_convolution
from suite.rows import TIMES, Function, Pass, Peer, Row, Timing, Workload

PEER = "torch-structured"
BATCH, WIDTH = 8, 256
LENGTHS = (1024, 4096)
#: Nearer 1, float32's rounding of an eigenvalue exceeds the error bound. The work is the same.
LARGEST_RADIUS = 0.9

Weights = dict[str, Tensor]


def plain_hyena(layer: Any, weights: Weights, x: Tensor) -> Tensor:
    hidden = weights["pos_emb.z"][0]
    for index in (0, 2, 4):
        matrix, bias = (weights[f"implicit_filter.{index}.{part}"] for part in ("weight", "bias"))
        hidden = (weights["implicit_filter.1.freq"] * (hidden @ matrix.T + bias)).sin()
    envelope = (-layer.pos_emb.t.double() * layer.modulation.deltas.double().abs()).exp()[0]
    taps = hidden @ weights["implicit_filter.6.weight"].T * envelope
    return plain_convolution(x, taps.T) + weights["bias"][:, None] * x


def plain_lru(_layer: Any, weights: Weights, x: Tensor) -> Tensor:
    """The recurrence as a convolution with the powers of the eigenvalues."""

    def joined(name: str) -> Tensor:
        return torch.complex(*(weights["layers.0." + name.format(part)] for part in ("re", "im")))

    length = x.shape[1]
    log_a = torch.complex(-weights["layers.0.nu"].exp(), weights["layers.0.theta"].exp())
    drive = (x + 0j) @ joined("B_{}.weight").T + joined("B_{}.bias")
    steps = torch.arange(length, device=x.device)[:, None]
    response = (steps * log_a).exp() * (1 - (2 * log_a.real).exp()).sqrt()
    spectrum = torch.fft.fft(drive, 2 * length, -2) * torch.fft.fft(response, 2 * length, -2)
    h: Tensor = torch.fft.ifft(spectrum, dim=-2)[:, :length]
    return (h @ joined("C_{}.weight").T).real + weights["layers.0.out_bias"]


def their_hyena(length: int) -> torch.nn.Module:
    """Its forward works only if it is given its own filter, transposed."""
    layer = importlib.import_module("torch_structured.monarch.hyena_utils").HyenaFilter(
        WIDTH, seq_len=length
    )
    layer.register_forward_pre_hook(
        lambda own, inputs: (*inputs, length, own.filter(length).mT, None, own.bias[:, None])
    )
    assert isinstance(layer, torch.nn.Module)
    return layer


def their_lru() -> torch.nn.Module:
    upstream = importlib.import_module("torch_structured")
    layer: torch.nn.Module = upstream.LRU(WIDTH, WIDTH, batch_first=True)
    return layer


def workload(
    name: str,
    shape: tuple[int, int, int],
    make_ours: Callable[[], torch.nn.Module],
    make_theirs: Callable[[], torch.nn.Module],
    plain: Callable[[Any, Weights, Tensor], Tensor],
    device: str,
) -> Workload:
    """A function's inputs are x and the weights, which have their initial values."""
    ours = cache(lambda: make_ours().to(device))

    def named(weights: tuple[Tensor, ...]) -> Weights:
        return dict(zip(dict(ours().named_parameters()), weights, strict=True))

    def function_of(layer: torch.nn.Module) -> Function:
        def call(x: Tensor, *weights: Tensor) -> Tensor:
            results = functional_call(layer, named(weights), x, tie_weights=False)
            output: Tensor = results[0] if isinstance(results, tuple) else results
            return output

        return call

    data_bytes = math.prod(shape) * torch.float32.itemsize
    return Workload(
        description=f"{name} f32 {TIMES.join(map(str, shape))}",
        make_inputs=lambda device: (
            torch.randn(shape, device=device),
            *(parameter.detach() for parameter in ours().parameters()),
        ),
        ours=lambda *inputs: function_of(ours())(*inputs),
        reference=lambda x, *weights: plain(ours(), named(weights), x),
        yardstick=[PEER],
        passes=[Pass(2 * data_bytes, None), Pass(3 * data_bytes, None)],
        peers=[Peer(PEER, lambda: function_of(make_theirs().to(device)))],
        timing=Timing.SHORT_ROUNDS,
    )


def hyena(length: int, device: str = "cuda") -> Workload:
    ours, theirs = partial(nn.HyenaFilter, WIDTH, seq_len=length), partial(their_hyena, length)
    return workload("HyenaFilter", (BATCH, WIDTH, length), ours, theirs, plain_hyena, device)


def lru(length: int, device: str = "cuda") -> Workload:
    ours = partial(nn.LRU, WIDTH, WIDTH, batch_first=True, r_max=LARGEST_RADIUS)
    return workload("LRU", (BATCH, length, WIDTH), ours, their_lru, plain_lru, device)


ROWS = [
    Row("Y1", "cuda", (1, 1), [hyena(length) for length in LENGTHS]),
    Row("Y2", "cuda", (1, 1), [lru(length) for length in LENGTHS]),
]
