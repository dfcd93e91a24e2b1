"""What a new process waits for, in compiling and tuning, when it meets attention of many sizes."""

import math
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

import structjit
from suite.measure import ERROR_BOUNDS, relative_error
from suite.results import StallResult
from suite.rows import DTYPES
from suite.timing import synchronize

SHORTEST = 32
SLOW_MILLISECONDS = 50
NEW_SIZE_LIMIT_MILLISECONDS = 20
NEW_SIZE_GOAL_MILLISECONDS = 0.1
WARM_CALLS = 3


class Size(NamedTuple):
    batch: int
    queries: int
    keys: int


class Call(NamedTuple):
    seconds: float
    warm_seconds: float
    compiles: int
    tunings: int


@dataclass(frozen=True)
class Mix:
    device: str
    type_name: str
    largest_batch: int
    longest: int
    heads: int
    kv_heads: int
    d: int
    draws: int = 150
    seconds_limit: float | None = None
    seconds_goal: float | None = None
    tunings_limit: int | None = None

    def __str__(self) -> str:
        return (
            f"{2 * self.draws} attention calls, {self.type_name}, batch 1 to {self.largest_batch},"
            f" length {SHORTEST} to {self.longest}, {self.heads} heads on {self.kv_heads},"
            f" d = {self.d}"
        )

    def sizes(self) -> Iterator[Size]:
        """Each draw as a prefill, and then as a decode."""
        generator = random.Random(0)

        def log_uniform(least: int, most: int) -> int:
            return round(math.exp(generator.uniform(math.log(least), math.log(most))))

        for _ in range(self.draws):
            batch, length = log_uniform(1, self.largest_batch), log_uniform(SHORTEST, self.longest)
            yield Size(batch, length, length)
            yield Size(batch, 1, length)

    def make_inputs(self, size: Size) -> tuple[Tensor, ...]:
        q = size.batch, self.heads, size.queries, self.d
        kv = size.batch, self.kv_heads, size.keys, self.d
        dtype = DTYPES[self.type_name]
        return tuple(torch.randn(shape, dtype=dtype, device=self.device) for shape in (q, kv, kv))


MIXES = [
    Mix("cuda", "bf16", 32, 5800, 32, 8, 128, seconds_limit=2.5, seconds_goal=1, tunings_limit=8),
    # At the GPU's sizes, the kernels' own time would hide every stall.
    Mix("cpu", "f32", 8, 512, 8, 2, 64),
]


def measure_stalls(mix: Mix) -> list[StallResult]:
    sizes = list(mix.sizes())
    # From the smallest up, or a large first draw would do the tuning for all the others.
    growing = sorted(set(sizes), key=lambda size: (math.prod(size), size))
    # With tuning on, the tuner's compiling would hide which sizes need no new kernel.
    untuned = in_new_process(mix, growing, STRUCTJIT_TUNE="off")
    pairs = zip(in_new_process(mix, growing), untuned, strict=True)
    loaded = [call for call, plain in pairs if not plain.compiles]
    return _totals(mix, in_new_process(mix, sizes)) + _new_sizes(mix, loaded)


def _totals(mix: Mix, calls: Sequence[Call]) -> list[StallResult]:
    seconds = [call.seconds for call in calls]
    slow = sum(1e3 * each > SLOW_MILLISECONDS for each in seconds)
    return [
        _result(mix, "Total, s", sum(seconds), mix.seconds_limit, mix.seconds_goal),
        _result(mix, "Tunings", sum(call.tunings for call in calls), mix.tunings_limit),
        _result(mix, f"Calls over {SLOW_MILLISECONDS} ms", slow),
    ]


def _new_sizes(mix: Mix, calls: Sequence[Call]) -> list[StallResult]:
    results = [_result(mix, "New sizes whose kernel is loaded", len(calls))]
    if waits := [1e3 * (call.seconds - call.warm_seconds) for call in calls]:
        bounds = NEW_SIZE_LIMIT_MILLISECONDS, NEW_SIZE_GOAL_MILLISECONDS
        results += [
            _result(mix, "Their worst time above warm, ms", max(waits), *bounds),
            _result(mix, "Their median time above warm, ms", statistics.median(waits)),
        ]
        others = [wait for wait, call in zip(waits, calls, strict=True) if not call.tunings]
        results += [
            _result(mix, "Those of them that were tuned", len(waits) - len(others)),
            _result(mix, "The worst of the others, ms", max(others, default=0)),
        ]
    return results


def _result(
    mix: Mix, figure: str, value: float, limit: float | None = None, goal: float | None = None
) -> StallResult:
    return StallResult(
        device=mix.device, workload=str(mix), figure=figure, value=value, limit=limit, goal=goal
    )


def in_new_process(mix: Mix, sizes: Sequence[Size], **variables: str) -> list[Call]:
    """With empty caches, and no setting but `variables`, the thread count and the path of NVRTC."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STRUCTJIT_") or name == "STRUCTJIT_NVRTC"
    }
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as drivers:
        environment |= {"STRUCTJIT_CACHE_DIR": ours, "CUDA_CACHE_PATH": drivers} | variables
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            return pool.submit(time_calls, mix, sizes, torch.get_num_threads()).result()


def time_calls(mix: Mix, sizes: Sequence[Size], threads: int) -> list[Call]:
    torch.set_num_threads(threads)
    torch.manual_seed(0)

    def seconds_of(q: Tensor, k: Tensor, v: Tensor) -> float:
        synchronize(mix.device)
        start = time.perf_counter()
        out = structjit.attention(q, k, v, causal=q.shape[2] > 1)
        synchronize(mix.device)
        seconds = time.perf_counter() - start
        _check_last_query(out, q, k, v)
        return seconds

    firsts = []
    for size in sizes:
        before = structjit.stats()
        seconds, after = seconds_of(*mix.make_inputs(size)), structjit.stats()
        compiles, tunings = (after[name] - before[name] for name in ("compiles", "tunings"))
        firsts.append(partial(Call, seconds, compiles=compiles, tunings=tunings))
    # Only now, so that the calls above meet the library as a program's would.
    return [
        first(statistics.median(seconds_of(*inputs) for _ in range(WARM_CALLS)))
        for first, inputs in zip(firsts, map(mix.make_inputs, sizes), strict=True)
    ]


def _check_last_query(out: Tensor, q: Tensor, k: Tensor, v: Tensor) -> None:
    """Of the last sequence and head. It sees every key, in a prefill as in a decode."""
    query, keys, values = q[-1, -1, -1].double(), k[-1, -1].double(), v[-1, -1].double()
    expected = (keys @ query / math.sqrt(len(query))).softmax(0) @ values
    relative_error(out[-1, -1, -1], expected, ERROR_BOUNDS[out.dtype])
