"""One method for us, the yardstick and the peers."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from torch.profiler import ProfilerActivity, profile

from suite.rows import Timing

#: The same work on several sets of inputs, which are taken in turn so that none stays in cache.
Calls = Sequence[Callable[[], object]]

ROUNDS = {"cuda": 3, "cpu": 9}
CALLS_PER_ROUND = {"cuda": 16, "cpu": 2}

#: OpenBLAS's idle threads spin for about 0.1 s, on the cores that the next contender needs.
SETTLE_SECONDS = 0.15

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """Has malloc reuse large blocks, as the GPU's allocator does, so no page faults are timed."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)


def time_side_by_side(
    device: str, contenders: Mapping[str, Calls], timing: Timing = Timing.ROUNDS
) -> dict[str, float]:
    """Each contender's microseconds per call: the median of rounds that they take in turn."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS[device] if timing is Timing.ROUNDS else 1):
        for name, calls in contenders.items():
            samples[name].append(_time_one_round(device, calls, timing))
    return {name: statistics.median(times) for name, times in samples.items()}


def _time_one_round(device: str, calls: Calls, timing: Timing) -> float:
    count = CALLS_PER_ROUND[device] if timing is Timing.ROUNDS else 1
    if device == "cpu":
        time.sleep(SETTLE_SECONDS)
    # Results are kept, so that they too rotate through memory.
    kept = [call() for call in calls]

    def run() -> None:
        for index in range(count):
            kept[index % len(calls)] = calls[index % len(calls)]()
        if device == "cuda":
            torch.cuda.synchronize()

    if device == "cuda":
        torch.cuda.synchronize()
    if device == "cpu" or timing is Timing.CLOCK_ONCE:
        start = time.perf_counter()
        run()
        return 1e6 * (time.perf_counter() - start) / count

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        run()
    total = float(sum(event.device_time_total for event in profiler.key_averages()))
    if total == 0:
        raise RuntimeError("PyTorch's profiler saw no work on the GPU")
    return total / count
