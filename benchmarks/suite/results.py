"""The benchmark's JSON, and how its figures are shown."""

import json
from pathlib import Path
from typing import TypedDict

FORMAT = 1
PASS_NAMES = ("forward", "backward")


class _MaybeInWorkload(TypedDict, total=False):
    #: The share of the yardstick's work that it does.
    density: float


class WorkloadResult(_MaybeInWorkload):
    """Each list has the forward figure, and then the backward one if there is one."""

    description: str
    error: float
    microseconds: list[float]
    yardstick_microseconds: list[float]
    peer_microseconds: dict[str, list[float]]
    rates: list[float]
    unit: str


class _MaybeInRow(TypedDict, total=False):
    #: What `ratios` holds, if it is not ratios.
    figure: str
    goals: list[float]
    #: Its pairs are then inference and a training step, in wall time.
    by_the_clock: bool


class RowResult(_MaybeInRow):
    id: str
    family: str
    device: str
    ratios: list[float]
    floors: list[float]
    workloads: list[WorkloadResult]


class LatencyResult(TypedDict):
    device: str
    arrays: str
    python_microseconds: float
    cpp_microseconds: float
    added_microseconds: float
    floor: float


class StallResult(TypedDict):
    device: str
    workload: str
    #: What `value` counts, with its unit.
    figure: str
    value: float
    limit: float | None
    goal: float | None


class FailedShape(TypedDict):
    """A shape of the search for cliffs that was wrong or refused."""

    id: str
    device: str
    error: str


class _MaybeInResults(TypedDict, total=False):
    stalls: list[StallResult]
    failed_shapes: list[FailedShape]


class Results(_MaybeInResults):
    format: int
    commit: str
    date: str
    hardware: dict[str, str]
    software: dict[str, str]
    rows: list[RowResult]
    latency: list[LatencyResult]
    #: Why a peer, or a peer on one workload, has no figure.
    absent_peers: dict[str, str]


def save(results: Results, path: Path) -> None:
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    draft.replace(path)


def load(path: Path) -> Results:
    results: Results = json.loads(path.read_text(encoding="utf-8"))
    if results.get("format") != FORMAT:
        raise ValueError(f"{path} is not a benchmark result of format {FORMAT}")
    return results


def ratios_text(ratios: list[float]) -> str:
    return " / ".join(f"{ratio:.2f}" for ratio in ratios)


def floors_text(floors: list[float]) -> str:
    return " / ".join(f"{floor:.2f}" if floor else "none" for floor in floors)


def figures_text(figures: list[float]) -> str:
    return " / ".join(f"{figure:.{0 if figure >= 99.95 else 1}f}" for figure in figures)


def amount_text(amount: float | None) -> str:
    return "" if amount is None else f"{round(amount, 2):g}"


def peers_text(workload: WorkloadResult) -> str:
    peers = workload["peer_microseconds"]
    return "; ".join(f"{name} {figures_text(times)}" for name, times in peers.items())
