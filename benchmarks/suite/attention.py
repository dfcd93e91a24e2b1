"""Attention, against the fastest peer that has each option."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from structjit import attention
from suite.attention_peers import CUDNN, FLASH, FLASH4, FLEX, PYTORCH, peer
from suite.attention_shapes import DOCUMENTS, Shape, attend_with_dropout, bias, block_mask, offsets
from suite.rows import Pass, Row, Workload, on_two_cores


def workload(shape: Shape, *peers: str) -> Workload:
    """The first of the peers is the yardstick, and the others run only on request."""
    window = None if shape.window is None else (shape.window - 1, 0)
    pairs, value_d = shape.batch * shape.heads * shape.pairs(), shape.value_d or shape.d
    # The backward pass has five matrix products to the forward's two.
    passes = [
        Pass(2 * pairs * (shape.d + value_d)),
        Pass(2 * pairs * (3 * shape.d + 2 * value_d), yardsticks=None),
    ]
    unit = "TFLOP/s" if shape.device == "cuda" else "GFLOP/s"
    if shape.decodes:
        cache_values = 2 * shape.batch * (shape.key_heads or shape.heads) * shape.length * shape.d
        passes, unit = [Pass(cache_values * shape.dtype.itemsize)], "GB/s"

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if shape.dropout:
            return attend_with_dropout(shape, q, k, v)
        if shape.documents:
            q, k, v = (tensor.squeeze(0).transpose(0, 1) for tensor in (q, k, v))
            hint = max(shape.documents)
            out = attention(q, k, v, causal=True, offsets=offsets(shape), max_length=hint)
            return out.transpose(0, 1).unsqueeze(0)
        added = bias(shape) if shape.has_bias else None
        mask = block_mask(shape)
        return attention(q, k, v, mask=mask, causal=shape.causal, window=window, bias=added)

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
A8 = Shape(32, 32, 8192, 128, key_heads=8, decodes=True)
A9 = Shape(1, 16, sum(DOCUMENTS), 128, causal=True, documents=DOCUMENTS)
A10 = replace(A2, d=192, value_d=128)
A11 = replace(A2, dropout=0.1)
A12 = replace(A2, has_bias=True)
A13 = Shape(1, 64, 4096, 128, causal=True, key_heads=4)
A14 = Shape(4, 16, 2048, 64, causal=True, type_name="f32")
C5 = Shape(1, 8, 2048, 64, causal=True, device="cpu")
C6 = replace(C5, window=256)

ROWS = [
    Row("A1", "cuda", (0.97, 0.95), [workload(A1, FLASH4, CUDNN, FLEX, FLASH)], goals=(1.05, 1.05)),
    Row("A2", "cuda", (0.97, 0.93), [workload(A2, FLASH4, CUDNN, FLEX, FLASH)], goals=(1.05, 1.05)),
    Row("A3", "cuda", (1.0, 1.1), [workload(A3, CUDNN, FLASH4, FLEX, FLASH)], goals=(1.2, 1.3)),
    Row("A4", "cuda", (1.03, 0.97), [workload(A4, FLASH4, FLEX, FLASH)], goals=(1.25, 1.2)),
    Row("A5", "cuda", (1.35, 1.3), [workload(A5, FLEX, FLASH)], goals=(2, 2)),
    Row("A6", "cuda", (1.3,), [workload(A6, FLEX)], goals=(1.6,)),
    Row("A7", "cuda", (0.98, 0.96), [workload(A7, FLASH4, FLEX)], goals=(1.08, 1.08)),
    Row("A8", "cuda", (0.97,), [workload(A8, CUDNN, FLASH)], goals=(1.02,)),
    Row("A9", "cuda", (0.97, 0.93), [workload(A9, FLASH4)], goals=(1.05, 1.05)),
    Row("A10", "cuda", (0.92, 0.92), [workload(A10, FLASH4)], goals=(1.05, 1.05)),
    Row("A11", "cuda", (1.2, 0.95), [workload(A11, CUDNN)], goals=(1.8, 1.2)),
    Row("A12", "cuda", (1.0, 1.3), [workload(A12, CUDNN)], goals=(1.5, 2.0)),
    Row("A13", "cuda", (0, 0.97), [workload(A13, PYTORCH)], goals=(0, 1.15), by_the_clock=True),
    Row("A14", "cuda", (0, 0.95), [workload(A14, PYTORCH)], goals=(0, 1.4), by_the_clock=True),
    Row("C5", "cpu", (1.1,), [workload(C5, PYTORCH)], goals=(3.0,)),
    Row("C6", "cpu", (6.0,), [workload(C6, PYTORCH)], goals=(20,)),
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
