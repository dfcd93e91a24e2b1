"""Eager PyTorch by the clock: our layers and calls against the ones that they replace."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import structjit
from structjit import nn
from suite import attention, fft
from suite.attention_shapes import Shape
from suite.butterfly import plain_butterfly
from suite.monarch import plain_monarch
from suite.rows import DTYPES, TIMES, Function, Pass, Row, Stack, Workload

#: Starting a backward pass costs more than a layer does, and a model pays that only once.
DEPTH = 16


def stack_of(
    name: str,
    make_layer: Callable[[], torch.nn.Module],
    plain_product: Function,
    shape: tuple[int, int],
    type_name: str,
    device: str,
) -> Workload:
    """`plain_product` takes x and the weights but for the bias, in the order of their names."""
    dtype, (rows, n) = DTYPES[type_name], shape
    ours = Stack(lambda: make_layer().to(device, dtype), DEPTH)

    def make_inputs(device: str) -> tuple[Tensor, ...]:
        # A bias may start at zero, and the check would then not miss it.
        weights = ours.weights() | {"bias": torch.randn(n, dtype=dtype, device=device)}
        return torch.randn(shape, dtype=dtype, device=device), *weights.values()

    def reference(x: Tensor, *tensors: Tensor) -> Tensor:
        weights = dict(zip(ours.weights(), tensors, strict=True))
        bias = weights.pop("bias")
        return plain_product(x, *(weights[key] for key in sorted(weights))) + bias

    data_bytes = rows * n * dtype.itemsize
    return Workload(
        description=f"{name}, {type_name} {rows}{TIMES}{n}",
        make_inputs=make_inputs,
        ours=ours,
        reference=reference,
        yardstick=Stack(partial(torch.nn.Linear, n, n, device=device, dtype=dtype), DEPTH),
        passes=[Pass(2 * data_bytes), Pass(3 * data_bytes, None)],
    )


def butterfly(rows: int, n: int, type_name: str, device: str) -> Workload:
    def plain(x: Tensor, twiddle: Tensor) -> Tensor:
        return plain_butterfly(twiddle, x)

    return stack_of("Butterfly", partial(nn.Butterfly, n, n), plain, (rows, n), type_name, device)


def monarch(rows: int, n: int, blocks: int, type_name: str, device: str) -> Workload:
    name, layer = f"MonarchLinear, {blocks} blocks", partial(nn.MonarchLinear, n, n, nblocks=blocks)
    return stack_of(name, layer, plain_monarch, (rows, n), type_name, device)


def sparse(rows: int, n: int, density: float, tile: int, type_name: str, device: str) -> Workload:
    layer = partial(nn.SparseLinear, n, n, density=density, tile=tile)

    def plain(x: Tensor, values: Tensor) -> Tensor:
        pattern = layer().matrix  # The layer's seed fixes it.
        tiles = values.new_zeros(n // tile, n // tile, tile, tile)
        tiles[pattern.block_rows.tolist(), pattern.block_columns.tolist()] = values
        return x @ tiles.transpose(1, 2).reshape(n, n).T

    name = f"SparseLinear, {density:.0%}, tile {tile}"
    return stack_of(name, layer, plain, (rows, n), type_name, device)


def causal_attention(batch: int, heads: int, length: int, d: int, device: str) -> Workload:
    usual = attention.workload(Shape(batch, heads, length, d, causal=True, device=device))
    return replace(
        usual,
        description=f"attention, {usual.description}",
        # Called directly, since a wrapper's time would count.
        ours=partial(structjit.attention, causal=True),
        yardstick=partial(scaled_dot_product_attention, is_causal=True),
    )


def rfft(rows: int, n: int) -> Workload:
    usual = fft.transform("rfft", "f32", n, rows * n)
    (forward,) = usual.passes
    return replace(usual, passes=[forward, Pass(forward.work, None)])


def row(
    row_id: str,
    device: str,
    workload: Workload,
    floors: tuple[float, ...] = (0, 0),
    goals: tuple[float, ...] = (),
) -> Row:
    return Row(row_id, device, floors, [workload], goals=goals, by_the_clock=True)


ROWS = [
    row("E1", "cuda", butterfly(4096, 1024, "bf16", "cuda"), (1.0, 0.9), (1.6, 1.3)),
    row("E2", "cuda", monarch(4096, 1024, 32, "bf16", "cuda"), (1.0, 0.9), (1.6, 1.3)),
    row("E3", "cuda", sparse(4096, 1024, 0.1, 64, "bf16", "cuda"), (1.0, 0.9), (1.6, 1.3)),
    row("E4", "cuda", causal_attention(8, 12, 128, 64, "cuda"), (1.1, 0.95), (1.5, 1.2)),
    row("E5", "cuda", rfft(64, 512), (0.95, 0.9), (1.2, 1.1)),
]

#: So small that the time is all the host's. In f32, which every processor's PyTorch does directly,
#: and on one thread, since MKL wakes its others even for these.
HOST_TIME = [
    replace(row(row_id, "cpu", workload), threads=1)
    for row_id, workload in {
        "E1H": butterfly(2, 16, "f32", "cpu"),
        "E2H": monarch(2, 16, 4, "f32", "cpu"),
        "E3H": sparse(2, 32, 0.5, 16, "f32", "cpu"),
        "E4H": causal_attention(1, 1, 4, 16, "cpu"),
        "E5H": rfft(2, 16),
    }.items()
]

#: The floors are for processors with AVX-512 BF16.
_HAS_BF16 = torch.cpu._is_avx512_bf16_supported()
CPU_LAYERS = [
    row(row_id, "cpu", workload, (floor if _HAS_BF16 else 0,), (goal,))
    for row_id, workload, floor, goal in (
        ("C8", monarch(512, 2048, 4, "bf16", "cpu"), 1.2, 1.9),
        ("C9", sparse(512, 2048, 0.25, 32, "bf16", "cpu"), 2.2, 3.6),
    )
]
