"""What the summary shows: groups of rows, each against the fastest peer on every workload."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from suite.results import RowResult


@dataclass(frozen=True)
class Headline:
    title: str
    #: A regular expression for the rows' ids.
    ids: str
    #: The yardstick's name, if it competes too. A copy of the data does not.
    yardstick: str = ""

    def covers(self, row: RowResult) -> bool:
        return re.fullmatch(self.ids, row["id"]) is not None


HEADLINES = [
    Headline("Attention", r"A([1-9]|1[0-2])|C[56]"),
    Headline("Attention with your own functions", r"U[1-5]"),
    Headline("Decoding a Llama layer with pages, in wall time", "LL2", "PyTorch"),
    Headline("Linear attention and Mamba-2", r"T[1-7]|C10", "FLA"),
    Headline("Mamba", "T8", "stored times of mamba-ssm"),
    Headline("Linear recurrence", r"S\d"),
    Headline("Linear recurrence, untuned", "C7", "NumPy's `x + c`"),
    Headline("Complex FFT", r"F[12]|1000|double", "cuFFT"),
    Headline("FFT of 30 to 44100 points", r"r?fft \d+", "MKL"),
    Headline("Long convolutions, Welch's method and STFT", r"F[3-6]", "PyTorch on cuFFT"),
    Headline("Butterfly, at batch 64", "B6", "stored times of HazyResearch/butterfly"),
    Headline("Hadamard transform", "H1"),
    Headline("Monarch", r"M\d|few rows|C8", "the dense layer"),
    Headline("Low displacement rank", r"LD\d+", "torch-structured"),
    Headline("Hyena and the LRU", r"Y\d"),
    Headline("Block-sparse products", r"P[1-9]|C3"),
    Headline("Sparse products on real matrices, automatic tile", "P10"),
    Headline("Sparse products on real matrices, default tile", "R32"),
    Headline("`SparseLinear` in bf16", "C9", "the dense layer"),
]

#: The rows name some peers by their kernel, and the summary by their library.
LIBRARIES = {
    "accelerated-scan CUDA": "accelerated-scan",
    "accelerated-scan Triton": "accelerated-scan",
    "Blocked-ELL": "cuSPARSE",
    "CSR": "cuSPARSE",
    "CSR 1": "cuSPARSE",
    "CSR 2": "cuSPARSE",
    "CSR 3": "cuSPARSE",
    "dense": "cuBLAS",
}


@dataclass
class Comparison:
    #: Those that were fastest on some workload.
    peers: list[str] = field(default_factory=list)
    #: For each pass, the fastest peer's time over ours on every workload that has one.
    speedups: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))


def compare(headline: Headline, rows: Iterable[RowResult]) -> Comparison:
    comparison = Comparison()
    for workload in (workload for row in rows for workload in row["workloads"]):
        rivals = list(workload["peer_microseconds"].items())
        if headline.yardstick:
            # Last, so that a peer which is also the yardstick keeps its own name.
            rivals.append((headline.yardstick, workload["yardstick_microseconds"]))
        for half, ours in enumerate(workload["microseconds"]):
            if timed := [(times[half], name) for name, times in rivals if times[half:]]:
                time, name = min(timed, key=lambda rival: rival[0])
                comparison.speedups[half].append(time / ours)
                comparison.peers.append(LIBRARIES.get(name, name))
    comparison.peers = list(dict.fromkeys(comparison.peers))
    return comparison


def range_text(speedups: list[float]) -> str:
    ends = (min(speedups), max(speedups)) if speedups else ()
    return " to ".join(dict.fromkeys(f"{end:.{2 if end < 10 else 0}f}" for end in ends))
