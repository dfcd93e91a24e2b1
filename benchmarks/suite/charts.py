"""Draws the benchmark's results as SVG files."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from suite.results import PASS_NAMES, RowResult

OURS = "#1f6feb"
THEIRS = "#b0b7c0"


def draw_chart(rows: Sequence[RowResult], path: Path) -> None:
    """For each pass, our ratio and the fastest peer's on every workload."""
    passes = max(len(row["floors"]) for row in rows)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for half, axes in enumerate(figure.subplots(1, passes, sharey=True, squeeze=False)[0]):
        shown = [(row, w) for row in rows if half < len(row["floors"]) for w in row["workloads"]]
        for place, (row, workload) in enumerate(shown):
            yardstick = workload["yardstick_microseconds"][half]
            ours = yardstick / workload["microseconds"][half]
            axes.bar(place - 0.2, ours, 0.4, color=OURS, label="structjit")
            axes.hlines(row["floors"][half], place - 0.45, place + 0.05, "black", label="floor")
            if peers := [t[half] for t in workload["peer_microseconds"].values() if half < len(t)]:
                best = yardstick / min(peers)
                axes.bar(place + 0.2, best, 0.4, color=THEIRS, label="fastest peer")
        # A row is named once, under its first workload.
        starts = {row["id"]: place for place, (row, _) in reversed(list(enumerate(shown)))}
        axes.set_xticks(list(starts.values()), list(starts), rotation=90 * (len(shown) > 10))
        axes.set_title(PASS_NAMES[half])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("yardstick's time / time")
    save_with_legend(figure, path)


def draw_density_chart(rows: Sequence[RowResult], path: Path) -> None:
    """For each pass, each row's time against the share of the work that it keeps."""
    passes = max(len(row["floors"]) for row in rows)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for half, axes in enumerate(figure.subplots(1, passes, sharey=True, squeeze=False)[0]):
        for row in rows:
            workloads = row["workloads"]
            times = [w["microseconds"][half] / w["yardstick_microseconds"][half] for w in workloads]
            axes.plot([w["density"] for w in workloads], times, marker="o", label=row["id"])
        axes.plot([0, 1], [0, 1], color=THEIRS, linestyle="--", label="in proportion")
        axes.set_xlabel("share of the blocks kept")
        axes.set_title(PASS_NAMES[half])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("time / time with no mask")
    save_with_legend(figure, path)


def forward_speedups(rows: Sequence[RowResult]) -> dict[str, list[float]]:
    """By family, the fastest peer's time over ours on each workload that has a peer."""
    speedups: dict[str, list[float]] = {}
    for row in rows:
        for workload in row["workloads"]:
            if peers := [times[0] for times in workload["peer_microseconds"].values() if times]:
                speedup = min(peers) / workload["microseconds"][0]
                speedups.setdefault(row["family"], []).append(speedup)
    return speedups


def draw_overview(rows: Sequence[RowResult], path: Path) -> None:
    speedups = forward_speedups(rows)
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color=THEIRS, linestyle="--", label="as fast as the peer")
    for place, ratios in enumerate(speedups.values()):
        axes.scatter(ratios, [place] * len(ratios), color=OURS, alpha=0.6, label="one workload")
    axes.set_yticks(range(len(speedups)), [family.replace("_", " ") for family in speedups])
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("fastest peer's time / structjit's time, forward")
    axes.spines[["top", "right"]].set_visible(False)
    save_with_legend(figure, path)


def save_with_legend(figure: Figure, path: Path) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    # Without a date or random ids, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "structjit", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
