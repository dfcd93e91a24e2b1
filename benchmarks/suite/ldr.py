"""The layers of low displacement rank, against torch-structured's."""

import importlib
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from structjit import nn
from suite.butterfly import plain_hadamard
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, Timing, UnavailableError, Workload

PEER = "torch-structured"
BATCH, RANK = 64, 4
SIZES = (1024, 4096)
KINDS = ("c", "f", "t", "tc", "h", "v", "sd", "sdc", "td", "tdc", "lr", "u")

#: In torch-structured these call functions that PyTorch has removed, so its ToeplitzLike stands in.
BROKEN_IN_PEER = ("tc", "h")
STAND_IN_NOTE = ", against its ToeplitzLike"
#: torch-structured launches several kernels for each power of the operator: too many to profile.
BY_THE_CLOCK = ("sdc", "td", "tdc")
#: Both libraries use its matrix product for these, so they have no floor.
LEFT_TO_PYTORCH = ("lr", "u")


@cache
def our_layer(kind: str, n: int, device: str, dtype: torch.dtype) -> torch.nn.Module:
    return nn.StructuredLinear(kind, layer_size=n, r=RANK).to(device, dtype)


@cache
def their_layer(kind: str, n: int, device: str, dtype: torch.dtype) -> torch.nn.Module:
    layers = importlib.import_module("torch_structured.structured.layers")
    layer: torch.nn.Module = layers.StructuredLinear(kind, layer_size=n, r=RANK).to(device, dtype)
    if kind == "f":
        layer.P = torch.as_tensor(our_layer(kind, n, device, dtype).P).long()
    return layer


def weights_of(layer: torch.nn.Module) -> dict[str, Tensor]:
    """Not the corners, for which torch-structured has no gradient."""
    return {name: p.detach() for name, p in layer.named_parameters() if "corner" not in name}


def krylov(a: Tensor, v: Tensor) -> Tensor:
    """[r, n, n]."""
    columns = v[..., None]
    while columns.shape[-1] < len(a):
        columns, a = torch.cat([columns, a @ columns], -1), a @ a
    return columns[..., : len(a)]


def operator(kind: str, weights: dict[str, Tensor], side: str) -> Tensor:
    if kind == "v" and side == "A":
        return torch.diag(weights["diag"])
    a = torch.diag(weights.get(f"subd_{side}", torch.ones_like(weights["b"][1:])), -1)
    if kind in ("tc", "h"):
        a[0, -1] = 1 if side == "A" else -1
    if kind in ("td", "tdc"):
        a = a + torch.diag(weights[f"diag_{side}"]) + torch.diag(weights[f"supd_{side}"], 1)
    return a


def plain_product(kind: str, layer: Any, weights: dict[str, Tensor], x: Tensor) -> Tensor:
    if kind == "u":
        return x @ weights["W"]
    if kind == "c":
        spectrum = torch.fft.rfft(x) * torch.fft.rfft(weights["c"])
        product: Tensor = torch.fft.irfft(spectrum, x.shape[-1])
        return product
    if kind == "f":
        mixed = plain_hadamard(weights["B"] * x)[:, layer.P]
        return weights["S"] * plain_hadamard(weights["G"] * mixed)
    if kind == "lr":
        return x @ weights["H"].T @ weights["G"]
    middle = x @ krylov(operator(kind, weights, "B"), weights["H"])
    y = (middle @ krylov(operator(kind, weights, "A"), weights["G"]).mT).sum(0)
    return y.flip(-1) if kind == "h" else y


class PlainLayer(torch.nn.Module):
    """Plain PyTorch as a layer, so that its call costs the host what ours does."""

    def __init__(self, kind: str, like: torch.nn.Module) -> None:
        super().__init__()
        self.product = partial(plain_product, kind, like)
        self.names = list(weights_of(like))
        for name, weight in weights_of(like).items():
            self.register_parameter(name, torch.nn.Parameter(weight))

    def forward(self, x: Tensor) -> Tensor:
        weights = {name: getattr(self, name) for name in self.names}
        y: Tensor = self.product(weights, x) + weights["b"]
        return y


def plain_peer(kind: str, n: int, device: str, type_name: str) -> Function:
    layer = PlainLayer(kind, our_layer(kind, n, device, DTYPES[type_name]))
    return lambda x, *own: functional_call(layer, dict(zip(layer.names, own, strict=True)), x)


def workload(
    kind: str, n: int, device: str = "cuda", batch: int = BATCH, type_name: str = "f32"
) -> Workload:
    """A function's inputs are x and the weights, which have their initial values."""
    dtype = DTYPES[type_name]
    ours = partial(our_layer, kind, n, device, dtype)

    def named(tensors: tuple[Tensor, ...]) -> dict[str, Tensor]:
        return dict(zip(weights_of(ours()), tensors, strict=True))

    def function_of(layer: torch.nn.Module) -> Function:
        return lambda x, *weights: functional_call(layer, named(weights), x)

    def stand_in(*inputs: Tensor) -> Tensor:
        try:
            return function_of(their_layer("t", n, device, dtype))(*inputs)
        except ImportError as error:
            raise UnavailableError(f"its yardstick, {PEER}, is absent") from error

    def reference(x: Tensor, *tensors: Tensor) -> Tensor:
        weights = named(tensors)
        return plain_product(kind, ours(), weights, x) + weights["b"]

    name = type(nn.StructuredLinear(kind, layer_size=1)).__name__
    data_bytes = batch * n * dtype.itemsize
    result = Workload(
        description=f"{name} {type_name} {batch}{TIMES}{n}",
        make_inputs=lambda device: (
            torch.randn(batch, n, dtype=dtype, device=device),
            *weights_of(ours()).values(),
        ),
        ours=lambda *inputs: function_of(ours())(*inputs),
        reference=reference,
        yardstick=[PEER],
        passes=[Pass(2 * data_bytes, None), Pass(3 * data_bytes, None)],
        peers=[Peer(PEER, lambda: function_of(their_layer(kind, n, device, dtype)))],
        timing=Timing.ROUNDS if kind in LEFT_TO_PYTORCH else Timing.SHORT_ROUNDS,
        profiled=kind not in BY_THE_CLOCK,
    )
    if kind in BROKEN_IN_PEER:
        return replace(result, description=result.description + STAND_IN_NOTE, yardstick=stand_in)
    return result


def row(number: int, kind: str) -> Row:
    floor = 0 if kind in LEFT_TO_PYTORCH else 1
    return Row(f"LD{number}", "cuda", (floor, floor), [workload(kind, n) for n in SIZES])


ROWS = [row(number, kind) for number, kind in enumerate(KINDS, start=1)]
