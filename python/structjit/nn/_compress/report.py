"""The table that `compress` returns, and the timing behind it."""

import dataclasses
import time

import torch
from torch import Tensor, nn

#: Most rounds fit in one of the scheduler's time slices.
_ROUNDS, _SECONDS_A_ROUND = 15, 5e-4


@dataclasses.dataclass
class LayerReport:
    name: str
    dense_parameters: int
    #: As the layer now stands.
    parameters: int
    #: Relative: of the outputs on the samples, or else of the matrix.
    error: float | None = None
    #: The dense layer's time over the structured one's.
    speedup: float | None = None
    #: Why the layer stays dense. It is None if the layer was replaced.
    reason: str | None = None
    #: Says so if the samples were too few for `error` to hold on other inputs.
    note: str | None = None


class Report(list[LayerReport]):
    """A row for each chosen layer. It prints as a table."""

    def __repr__(self) -> str:
        before = sum(row.dense_parameters for row in self)
        total = LayerReport("Total", before, sum(row.parameters for row in self))
        width = max(len(row.name) for row in (*self, total))
        lines = [f"{'Layer':{width}}{'Dense':>15}{'Now':>15}{'Error':>8}{'Speedup':>9}"]
        for row in (*self, total):
            error = "" if row.error is None else f"{row.error:.3f}"
            speedup = "" if row.speedup is None else f"{row.speedup:.2f}"
            note = f"stays dense: {row.reason}" if row.reason else row.note or ""
            sizes = f"{row.dense_parameters:15,}{row.parameters:15,}"
            lines.append(f"{row.name:{width}}{sizes}{error:>8}{speedup:>9}  {note}".rstrip())
        return "\n".join(lines)


def measure_speedup(dense: nn.Module, structured: nn.Module, x: Tensor) -> float:
    """Of the forward pass. Other load only adds time, so each side's fastest round counts."""

    def seconds(layer: nn.Module, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            layer(x)
        if x.is_cuda:
            torch.cuda.synchronize(x.device)
        return time.perf_counter() - start

    # The first calls compile and tune.
    for layer in (structured, dense):
        seconds(layer, 2)
    # On a GPU, the wait at the end of a round must be a small part of it.
    calls = 1 + int(_SECONDS_A_ROUND * (4 if x.is_cuda else 1) / seconds(dense, 1))
    rounds = [(seconds(dense, calls), seconds(structured, calls)) for _ in range(_ROUNDS)]
    return min(theirs for theirs, _ in rounds) / min(ours for _, ours in rounds)
