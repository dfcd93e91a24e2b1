"""Attention, against cuDNN where the mask is dense or causal, and FlexAttention where it is not."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from structjit import attention
from suite.attention_peers import CUDNN, FLASH, FLEX, PYTORCH, peer
from suite.attention_shapes import Shape, block_mask
from suite.rows import Pass, Row, Workload, on_two_cores


def workload(shape: Shape, *peers: str) -> Workload:
    """The first of the peers is the yardstick, and the others run only on request."""
    window = None if shape.window is None else (shape.window - 1, 0)
    operations = 4 * shape.batch * shape.heads * shape.pairs() * shape.d
    # The backward pass has five matrix products to the forward's two.
    passes = [Pass(operations), Pass(2.5 * operations, yardsticks=None)]
    unit = "TFLOP/s" if shape.device == "cuda" else "GFLOP/s"
    if shape.key_heads:
        cache_values = 2 * shape.batch * shape.key_heads * shape.length * shape.d
        passes, unit = [Pass(cache_values * shape.dtype.itemsize)], "GB/s"

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return attention(q, k, v, mask=block_mask(shape), causal=shape.causal, window=window)

    return Workload(
        description=str(shape),
        make_inputs=shape.make_inputs,
        ours=ours,
        reference=shape.reference,
        yardstick=peers[:1],
        passes=passes,
        peers=[peer(name, shape, on_request=name != peers[0]) for name in peers],
        unit=unit,
        checked_part=shape.first_and_last_heads,
    )


def _set_deterministic(on: bool) -> None:
    torch.use_deterministic_algorithms(on)
    # The mode also fills every new tensor, which is PyTorch's time and not ours.
    torch._C._set_deterministic_fill_uninitialized_memory(not on)


def in_deterministic_mode(shape: Shape) -> Workload:
    """The yardstick is our own default."""
    default = workload(shape)

    def ours(*inputs: Tensor) -> Tensor:
        _set_deterministic(True)
        try:
            out = default.ours(*inputs)
        finally:
            _set_deterministic(False)
        if out.grad_fn is not None:
            out.grad_fn.register_prehook(lambda grads: _set_deterministic(True))
            out.grad_fn.register_hook(lambda results, grads: _set_deterministic(False))
        return out

    description = f"{default.description}, deterministic against the default"
    return replace(default, description=description, ours=ours, yardstick=default.ours)


def density_row(shape: Shape, block: int, densities: Sequence[float]) -> Row:
    """The yardstick is our own call with no mask. The figure is the worst rate over its rate."""
    workloads = [
        replace(
            workload(replace(shape, block=block, density=density)),
            yardstick=workload(shape).ours,
            density=density,
        )
        for density in densities
    ]

    def efficiency(ratios: Sequence[float]) -> float:
        return min(ratio * density for ratio, density in zip(ratios, densities, strict=True))

    return Row(f"K{block}", shape.device, (0, 0), workloads, efficiency, "Efficiency")


A1 = Shape(2, 16, 8192, 128)
A2 = replace(A1, causal=True)
A3 = Shape(4, 32, 4096, 64, causal=True)
A4 = Shape(1, 32, 16384, 128, causal=True, window=1024)
A5 = Shape(2, 8, 1024, 64, causal=True, window=128)
A6 = Shape(2, 16, 4096, 64, block=64, density=1 / 8)
A7 = Shape(1, 16, 32768, 128, block=128, density=0.1)
A8 = Shape(32, 32, 8192, 128, key_heads=8)
C5 = Shape(1, 8, 2048, 64, causal=True, device="cpu")
C6 = replace(C5, window=256)

ROWS = [
    Row("A1", "cuda", (0.87, 0.75), [workload(A1, CUDNN, FLEX, FLASH)]),
    Row("A2", "cuda", (0.87, 0.75), [workload(A2, CUDNN, FLEX, FLASH)]),
    Row("A3", "cuda", (0.87, 0.75), [workload(A3, CUDNN, FLEX, FLASH)]),
    Row("A4", "cuda", (1.4, 1.15), [workload(A4, FLEX, FLASH)]),
    Row("A5", "cuda", (1.0, 1.0), [workload(A5, FLEX, FLASH)]),
    Row("A6", "cuda", (1.1,), [workload(A6, FLEX)]),
    Row("A7", "cuda", (1.3, 1.1), [workload(A7, FLEX)]),
    Row("A8", "cuda", (0.92,), [workload(A8, CUDNN, FLASH)]),
    Row("C5", "cpu", (1.0,), [workload(C5, PYTORCH)]),
    Row("C6", "cpu", (4.0,), [workload(C6, PYTORCH)]),
    Row("C5T", "cpu", (1.7,), [on_two_cores(workload(C5))]),
]

DETERMINISTIC = [
    Row(f"{name}D", "cuda", (0.7, 0.7), [in_deterministic_mode(shape)])
    for name, shape in {"A1": A1, "A3": A3, "A4": A4}.items()
]

DENSITY = [
    density_row(replace(A6, block=None, density=1), 64, (1 / 8, 1 / 2, 1)),
    density_row(A1, 128, (1 / 16, 1 / 4, 1 / 2, 1)),
]
