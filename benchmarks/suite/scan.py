"""The linear recurrence, against `x + c`, which moves the same bytes."""

import importlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

import structjit
from suite.rows import DTYPES, TIMES, Function, Pass, Peer, Row, Workload
from suite.timing import return_freed_memory

TRITON_BLOCK = 2048


def reference(x: Tensor, c: Tensor) -> Tensor:
    """Along the last axis. Pairs of steps make a scan of half the length, which gives the rest."""
    length = x.shape[-1]
    if length == 1:
        return x
    x_even, x_odd = pad(x, (0, length % 2)).unflatten(-1, (-1, 2)).unbind(-1)
    c_even, c_odd = pad(c, (0, length % 2)).unflatten(-1, (-1, 2)).unbind(-1)
    y_odd = reference(c_odd * x_even + x_odd, c_odd * c_even)
    y_even = c_even * pad(y_odd[..., :-1], (1, 0)) + x_even
    return torch.stack([y_even, y_odd], -1).flatten(-2)[..., :length]


def along(axis: int, scan: Function) -> Function:
    """Adapts a scan that takes contiguous [batch, channels, time] tensors."""
    if axis == -1:
        return lambda x, c: scan(x.unsqueeze(1), c.unsqueeze(1)).squeeze(1)

    def transposed(tensor: Tensor) -> Tensor:
        return tensor.transpose(axis, -1).contiguous()

    return lambda x, c: transposed(scan(transposed(x), transposed(c)))


def accelerated_scan_in_triton(module: str, axis: int) -> Function:
    triton_scan = importlib.import_module(f"accelerated_scan.{module}").scan

    def scan(x: Tensor, c: Tensor) -> Tensor:
        y: Tensor = triton_scan(c, x)
        if y.requires_grad:
            # Its backward reads y up to the end of a block, which can fault past the last row.
            storage = y.untyped_storage()
            storage.resize_(storage.nbytes() + TRITON_BLOCK * y.itemsize)
        return y

    return along(axis, scan)


def accelerated_scan_in_cuda(axis: int) -> Function:
    warp = importlib.import_module("accelerated_scan.warp")

    def scan(x: Tensor, c: Tensor) -> Tensor:
        if x.requires_grad:
            y: Tensor = warp.scan(c, x)
        else:
            # Its wrapper zeroes the result first, which its kernel has no need of.
            y = torch.empty_like(x)
            warp.warpscan_forward(c, x, y, False)
        return y

    return along(axis, scan)


def peers(dtype: torch.dtype, length: int, axis: int) -> list[Peer]:
    module = "complex" if dtype.is_complex else "scalar"
    found = [Peer("accelerated-scan Triton", partial(accelerated_scan_in_triton, module, axis))]
    # In 16 bits its kernel gives wrong results and can fault, which would end the run.
    if dtype == torch.float32 and length in (2**power for power in range(5, 17)):
        found.append(Peer("accelerated-scan CUDA", partial(accelerated_scan_in_cuda, axis)))
    return found


def recurrence(type_name: str, shape: tuple[int, ...], axis: int, device: str) -> Workload:
    dtype = DTYPES[type_name]

    def make_inputs(device: str) -> tuple[Tensor, Tensor]:
        x = torch.randn(shape, dtype=dtype, device=device)
        c = torch.rand(shape, device=device)
        if dtype.is_complex:
            c = torch.polar(c, math.tau * torch.rand_like(c))
        return x, c.to(dtype)

    tensor_bytes = math.prod(shape) * dtype.itemsize
    extents = TIMES.join(map(str, shape))
    return Workload(
        description=f"{type_name} {extents}" + ("" if axis == -1 else f", axis {axis}"),
        make_inputs=make_inputs,
        ours=partial(structjit.linear_recurrence, axis=axis),
        reference=along(axis, reference),
        yardstick=torch.add,
        # The backward pass moves five tensors rather than three.
        passes=[Pass(3 * tensor_bytes), Pass(5 * tensor_bytes, yardsticks=5 / 3)],
        peers=peers(dtype, shape[axis], axis) if device == "cuda" else [],
    )


def row(
    row_id: str,
    type_name: str,
    shape: tuple[int, ...],
    floors: tuple[float, ...],
    goal: float,
    axis: int = -1,
    device: str = "cuda",
) -> Row:
    workload = recurrence(type_name, shape, axis, device)
    return Row(row_id, device, floors, [workload], goals=[goal] * len(floors))


def untuned_in_numpy(row_id: str, shape: tuple[int, ...], floor: float, goal: float) -> Row:
    """What a NumPy user first sees: no tuning, and each result in pages that are new."""

    def on_arrays(function: Callable[..., object]) -> Function:
        def call(x: Tensor, c: Tensor) -> Tensor:
            return_freed_memory()
            return torch.from_numpy(function(x.numpy(), c.numpy()))

        return call

    usual = recurrence("f32", shape, -1, "cpu")
    workload = replace(
        usual,
        description=f"{usual.description}, untuned, against NumPy",
        ours=on_arrays(structjit.linear_recurrence),
        yardstick=on_arrays(np.add),
    )
    return Row(row_id, "cpu", (floor,), [workload], goals=(goal,), tuned=False)


ROWS = [
    row("S1", "f32", (512, 65536), (0.94, 0.93), 1.0),
    row("S2", "f32", (12288, 4096), (0.98, 0.97), 1.02),
    row("S3", "f32", (4, 2**23), (0.85, 0.85), 0.98),
    row("S4", "f32", (262144, 128), (0.97, 0.97), 1.02),
    row("S5", "f32", (12288, 4001), (0.97, 0.96), 1.02),
    row("S6", "bf16", (12288, 4096), (0.98, 0.96), 1.02),
    row("S7", "c64", (4096, 4096), (0.93, 0.91), 1.0),
    row("S8", "f32", (8, 4096, 1536), (0.89, 0.9), 1.0, axis=1),
    row("C1", "f32", (512, 65536), (0.9,), 1.4, device="cpu"),
    untuned_in_numpy("C7", (512, 65536), 0.9, 1.3),
]


def affine_pairs(shape: tuple[int, ...]) -> Workload:
    """Both values of each prefix are written, and the second is checked."""

    def combine(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return a[0] * b[0], a[1] * b[0] + b[1]

    return Workload(
        description=f"affine pairs, f32 {TIMES.join(map(str, shape))}",
        make_inputs=lambda device: (
            torch.randn(shape, device=device),
            torch.rand(shape, device=device),
        ),
        ours=lambda x, c: structjit.associative_scan(combine, (c, x))[1],
        reference=reference,
        yardstick=lambda x, c: (c.clone(), x.clone())[1],
        passes=[Pass(16 * math.prod(shape))],
    )


def log_sum_exp(shape: tuple[int, ...]) -> Workload:
    in_pytorch = partial(torch.logcumsumexp, dim=-1)
    return Workload(
        description=f"log-sum-exp, f32 {TIMES.join(map(str, shape))}",
        make_inputs=lambda device: (torch.randn(shape, device=device),),
        ours=partial(structjit.associative_scan, torch.logaddexp),
        reference=in_pytorch,
        yardstick=torch.clone,
        passes=[Pass(8 * math.prod(shape))],
        peers=[Peer("torch.logcumsumexp", lambda: in_pytorch)],
    )


#: The scan with a user's operator, against copies of its tensors.
USER_ROWS = [
    Row(
        "U6",
        "cuda",
        (0.88,),
        [make((12288, 4096)) for make in (affine_pairs, log_sum_exp)],
        goals=(0.99,),
    )
]
