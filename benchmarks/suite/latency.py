"""The host time that Python adds to a warm call without gradients."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import structjit
from structjit import _native
from structjit._arrays import Framework
from structjit._numpy import NUMPY
from structjit._torch.tensors import TORCH
from suite.results import LatencyResult
from suite.timing import synchronize

FLOOR_MICROSECONDS = 10
SHAPE = (4, 4)
ROUNDS = 101
#: Few enough that the driver's queue never fills.
CALLS = 200


def measure_latency(device: str) -> Iterator[LatencyResult]:
    yield _measure(device, "PyTorch", TORCH, torch.zeros(SHAPE, device=device))
    if device == "cpu":
        yield _measure(device, "NumPy", NUMPY, np.zeros(SHAPE, np.float32))
    elif importlib.util.find_spec("cupy"):
        import cupy

        from structjit._cupy import CUPY

        yield _measure(device, "CuPy", CUPY, cupy.zeros(SHAPE, np.float32))


def _measure(device: str, arrays: str, framework: Framework, x: Any) -> LatencyResult:
    c, y = framework.copy(x), framework.empty_like(x)
    function = _native.Function("linear_recurrence", ["x", "c"], ["y"], [])

    def from_python() -> None:
        for _ in range(CALLS):
            structjit.linear_recurrence(x, c)

    def from_cpp() -> None:
        function.repeat(framework.stream(x), (x, c), y, {}, CALLS)

    def microseconds_per_call(calls: Callable[[], None]) -> float:
        synchronize(device)
        start = time.perf_counter()
        calls()
        return 1e6 * (time.perf_counter() - start) / CALLS

    rounds = [
        (microseconds_per_call(from_python), microseconds_per_call(from_cpp)) for _ in range(ROUNDS)
    ]
    return LatencyResult(
        device=device,
        arrays=arrays,
        python_microseconds=statistics.median(python for python, _ in rounds),
        cpp_microseconds=statistics.median(cpp for _, cpp in rounds),
        added_microseconds=statistics.median(python - cpp for python, cpp in rounds),
        floor=FLOOR_MICROSECONDS,
    )
