"""Monarch products against the dense layer that they replace, and against two batched products."""

import importlib
import math
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

import structjit
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, Workload

PEER = "torch-structured"


def plain_monarch(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    middle = torch.einsum("bkp,kqp->bkq", x.unflatten(1, (len(w1), -1)), w1)
    return torch.einsum("brl,lsr->bsl", middle.reshape(len(x), -1, len(w2)), w2).flatten(1)


def two_products() -> Function:
    module = importlib.import_module("torch_structured.monarch.blockdiag_butterfly_multiply")
    function: Function = module.blockdiag_butterfly_multiply
    return function


def monarch(rows: int, n: int, blocks: int, type_name: str = "bf16") -> Workload:
    dtype, side = DTYPES[type_name], n // blocks

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        def weights(size: int, count: int) -> Tensor:
            return torch.randn(count, size, size, dtype=dtype, device=device) / math.sqrt(size)

        x = torch.randn(rows, n, dtype=dtype, device=device)
        return x, weights(side, blocks), weights(side, blocks)

    @cache
    def dense() -> Tensor:
        return torch.randn(n, n, dtype=dtype, device="cuda")

    work = 4 * rows * n * side
    return Workload(
        description=f"{type_name} {rows}{TIMES}{n}, {blocks} blocks",
        make_inputs=make_inputs,
        ours=structjit.blockdiag_butterfly_multiply,
        reference=plain_monarch,
        yardstick=lambda x, w1, w2: x @ dense().T,
        # The dense layer's backward pass is two such products.
        passes=[Pass(work), Pass(2 * work, yardsticks=2)],
        peers=[Peer(PEER, two_products)],
        unit="TFLOP/s",
    )


def against_products(workload: Workload) -> Workload:
    passes = [replace(half, yardsticks=1) for half in workload.passes]
    return replace(workload, yardstick=[PEER], passes=passes)


def few_rows(rows: int, blocks: int, type_name: str = "bf16") -> Workload:
    """One set of weights serves every call, as the dense layer's does."""
    usual = monarch(rows, 4096, blocks, type_name)
    weights = cache(lambda: usual.make_inputs("cuda")[1:])

    def with_weights(function: Function) -> Function:
        return lambda x: function(x, *(w.to(x.dtype) for w in weights()))

    assert callable(usual.yardstick)
    return replace(
        usual,
        make_inputs=lambda device: usual.make_inputs(device)[:1],
        ours=with_weights(usual.ours),
        reference=with_weights(usual.reference),
        yardstick=with_weights(usual.yardstick),
        peers=[Peer(PEER, lambda: with_weights(two_products()))],
    )


FEW_ROWS = [few_rows(rows, blocks) for blocks in (4, 64) for rows in (1, 16)]

ROWS = [
    Row("M1", "cuda", (1.8, 1.5), [monarch(32768, 1024, 32)], goals=(2.0, 2.4)),
    Row("M2", "cuda", (4.3, 2.9), [monarch(8192, 4096, 64)], goals=(6.5, 5.0)),
    Row("M3", "cuda", (1.6, 1.4), [monarch(8192, 4096, 4)], goals=(1.9, 1.8)),
    Row("few rows", "cuda", (1.0,), [*FEW_ROWS, few_rows(16, 4, "f32")]),
]

STUDIES = [
    Row("monarch f32", "cuda", (0, 0), [against_products(monarch(8192, 1024, 32, "f32"))]),
    Row("monarch c64", "cuda", (0, 0), [against_products(monarch(8192, 1024, 32, "c64"))]),
]
