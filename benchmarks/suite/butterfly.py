"""The butterfly product and the Hadamard transform, against a copy of their data."""

import importlib
import statistics
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import structjit
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, Workload

PEER = "torch-structured"


def plain_butterfly(twiddle: Tensor, x: Tensor) -> Tensor:
    """One stack and one block, with increasing strides."""
    for step, matrices in enumerate(twiddle[0, 0]):
        t = matrices.unflatten(0, (-1, 1 << step))
        lower, upper = x.unflatten(-1, (-1, 2, 1 << step)).unbind(-2)
        rows = [t[..., row, 0] * lower + t[..., row, 1] * upper for row in (0, 1)]
        x = torch.stack(rows, -2).flatten(-3)
    return x


def plain_hadamard(x: Tensor) -> Tensor:
    n = x.shape[-1]
    odd = n // (n & -n)
    size = n if odd == 1 else n // (4 * odd)
    for step in range(size.bit_length() - 1):
        lower, upper = x.unflatten(-1, (-1, 2, 1 << step)).unbind(-2)
        x = torch.stack([lower + upper, lower - upper], -2).flatten(-3)
    if size == n:
        return x
    # The tests check Paley's matrices themselves.
    factor = structjit.hadamard_transform(torch.eye(n // size, device=x.device)).T
    return torch.matmul(factor.to(x.dtype), x.unflatten(-1, (-1, size))).flatten(-2)


def torch_structured(name: str) -> Function:
    function: Function = getattr(importlib.import_module("torch_structured._ops"), name)
    if name == "hadamard_transform":
        return function
    return lambda twiddle, x: function(twiddle, x, True, x.shape[-1])


BUTTERFLY_PEER = Peer(PEER, partial(torch_structured, "butterfly_multiply"))


def butterfly(type_name: str, batch: int, n: int, device: str = "cuda") -> Workload:
    dtype = DTYPES[type_name]

    def make_inputs(device: str) -> tuple[Tensor, Tensor]:
        twiddle = torch.randn(1, 1, n.bit_length() - 1, n // 2, 2, 2, dtype=dtype, device=device)
        return twiddle * 0.5**0.5, torch.randn(batch, 1, n, dtype=dtype, device=device)

    data_bytes = batch * n * dtype.itemsize
    # Its kernels take these two types only.
    has_peer = device == "cuda" and type_name in ("f32", "c64")
    return Workload(
        description=f"{type_name} {batch}{TIMES}{n}",
        make_inputs=make_inputs,
        ours=structjit.butterfly_multiply,
        reference=plain_butterfly,
        yardstick=lambda twiddle, x: x.clone(),
        passes=[Pass(2 * data_bytes), Pass(3 * data_bytes, yardsticks=1.5)],
        peers=[BUTTERFLY_PEER] if has_peer else [],
    )


def small_batch(type_name: str, n: int, device: str = "cuda") -> Workload:
    """A shape of torch-structured's own table. A copy of so little would time only its launch."""
    workload = butterfly(type_name, 64, n, device)
    return replace(
        workload,
        yardstick=[PEER],
        passes=[Pass(half.work, None) for half in workload.passes],
        peers=[BUTTERFLY_PEER],
    )


def hadamard(type_name: str, n: int, values: int = 2**25) -> Workload:
    dtype, batch = DTYPES[type_name], values // n
    peer = Peer(PEER, partial(torch_structured, "hadamard_transform"))
    return Workload(
        description=f"Hadamard {type_name} {batch}{TIMES}{n}",
        make_inputs=lambda device: (torch.randn(batch, n, dtype=dtype, device=device),),
        ours=structjit.hadamard_transform,
        reference=plain_hadamard,
        yardstick=torch.clone,
        passes=[Pass(2 * batch * n * dtype.itemsize)],
        peers=[peer] if type_name == "f32" and n <= 4096 and n.bit_count() == 1 else [],
    )


ROWS = [
    Row("B1", "cuda", (0.92, 0.8), [butterfly("f32", 131072, 256)], goals=(0.99, 0.92)),
    Row("B2", "cuda", (0.89, 0.7), [butterfly("f32", 32768, 1024)], goals=(0.98, 0.85)),
    Row("B3", "cuda", (0.75, 0.45), [butterfly("f32", 8192, 4096)], goals=(0.9, 0.7)),
    Row("B4", "cuda", (0.91, 0.45), [butterfly("c64", 32768, 1024)], goals=(0.98, 0.7)),
    Row("B5", "cuda", (0.85, 0.5), [butterfly("bf16", 32768, 1024)], goals=(0.97, 0.8)),
    Row(
        "B6",
        "cuda",
        (3.2, 5.4),
        [small_batch(type_name, n) for type_name in ("f32", "c64") for n in (256, 1024, 2048)],
        statistics.geometric_mean,
    ),
    Row("H1", "cuda", (0.97,), [hadamard("f32", n) for n in (128, 1024, 4096)], goals=(1.0,)),
    Row("H2", "cuda", (0.96,), [hadamard("f16", n) for n in (128, 1024, 4096)], goals=(1.0,)),
    Row("H3", "cuda", (0.83,), [hadamard("f16", 32768)], goals=(0.97,)),
    Row("H4", "cuda", (0.8,), [hadamard("bf16", n) for n in (1536, 5120, 14336)], goals=(0.97,)),
    Row("C2", "cpu", (0.35,), [butterfly("f32", 4096, 1024, "cpu")], goals=(0.85,)),
]
