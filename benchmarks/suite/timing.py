"""One method for us, the yardstick and the peers."""

import ctypes
import math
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
SHORT_ROUNDS = 5
#: By the clock, on either device. The wait at the end of a round is spread over its calls.
CLOCK_ROUNDS = 15
CLOCK_CALLS_PER_ROUND = 100
#: Slow calls are made fewer times.
LONGEST_ROUND_MICROSECONDS = 0.1e6

#: OpenBLAS's idle threads spin for about 0.1 s, on the cores that the next contender needs.
SETTLE_SECONDS = 0.15

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """Has malloc reuse large blocks, as the GPU's allocator does, so no page faults are timed."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)


def return_freed_memory() -> None:
    """Undoes that for the next allocation, which then faults its pages in as a user's would."""
    ctypes.CDLL(None).malloc_trim(0)


def time_side_by_side(
    device: str,
    contenders: Mapping[str, Calls],
    timing: Timing = Timing.ROUNDS,
    by_the_clock: bool = False,
    profiled: bool = True,
) -> dict[str, float]:
    """Each contender's microseconds per call: the median of rounds that they take in turn."""
    if by_the_clock:
        slowest = max(_time_one_round(device, calls, 1, False) for calls in contenders.values())
        rounds, count = CLOCK_ROUNDS, math.ceil(LONGEST_ROUND_MICROSECONDS / max(slowest, 1))
        count = min(count, CLOCK_CALLS_PER_ROUND)
    elif timing is Timing.ROUNDS:
        rounds, count = ROUNDS[device], CALLS_PER_ROUND[device]
    else:
        rounds, count = SHORT_ROUNDS if timing is Timing.SHORT_ROUNDS else 1, 1
    profiled = profiled and device == "cuda" and not by_the_clock
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, calls in contenders.items():
            # A round of short calls would be over before the core had woken up.
            if device == "cpu" and not by_the_clock:
                time.sleep(SETTLE_SECONDS)
            samples[name].append(_time_one_round(device, calls, count, profiled))
    return {name: statistics.median(times) for name, times in samples.items()}


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def _time_one_round(device: str, calls: Calls, count: int, profiled: bool) -> float:
    # Results are kept, so that they too rotate through memory.
    kept = [call() for call in calls]

    def run() -> None:
        for index in range(count):
            kept[index % len(calls)] = calls[index % len(calls)]()
        synchronize(device)

    synchronize(device)
    if not profiled:
        start = time.perf_counter()
        run()
        return 1e6 * (time.perf_counter() - start) / count

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        run()
    total = float(sum(event.device_time_total for event in profiler.key_averages()))
    if total == 0:
        raise RuntimeError("PyTorch's profiler saw no work on the GPU")
    return total / count
