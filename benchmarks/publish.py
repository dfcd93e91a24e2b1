"""Rewrites the tables and charts of docs/performance.md from benchmarks/results/*.json.

The page marks each table's place with `<!-- FAMILY DEVICE -->` or `<!-- latency -->`, and then
`<!-- end -->`. Of two results for one row, the later is shown.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from suite.results import (
    PASS_NAMES,
    Results,
    RowResult,
    figures_text,
    load,
    peers_text,
    ratios_text,
)

ROOT = Path(__file__).parents[1]
PLACE = re.compile(r"(<!-- ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, lines))


def provenance(sources: Iterable[tuple[Results, str]]) -> str:
    def sentence(run: Results, device: str) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in run["software"].items())
        return (
            f"Measured at commit {run['commit']} on {run['hardware'][device]}, with {versions}.\n"
        )

    return "".join(dict.fromkeys(sentence(run, device) for run, device in sources))


def rows_table(rows: Sequence[RowResult]) -> str:
    lines = [
        [
            row["id"],
            workload["description"],
            figures_text(workload["microseconds"]),
            f"{figures_text(workload['rates'])} {workload['unit']}",
            # A row with several workloads has one ratio.
            "" if index else ratios_text(row["ratios"]),
            "" if index or not any(row["floors"]) else ratios_text(row["floors"]),
            peers_text(workload),
        ]
        for row in rows
        for index, workload in enumerate(row["workloads"])
    ]
    figure = rows[0].get("figure", "Ratio")
    header = ["Row", "Workload", "Time, µs", "Rate", figure, "Floor", "Peers, µs"]
    used = [column for column in range(len(header)) if any(line[column] for line in lines)]
    return table([header[i] for i in used], ([line[i] for i in used] for line in lines))


def draw_chart(rows: Sequence[RowResult], path: Path) -> None:
    """For each pass, our ratio and the fastest peer's on every workload."""
    passes = max(len(row["floors"]) for row in rows)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for half, axes in enumerate(figure.subplots(1, passes, sharey=True, squeeze=False)[0]):
        shown = [(row, w) for row in rows if half < len(row["floors"]) for w in row["workloads"]]
        for place, (row, workload) in enumerate(shown):
            yardstick = workload["yardstick_microseconds"][half]
            ours = yardstick / workload["microseconds"][half]
            axes.bar(place - 0.2, ours, 0.4, color="#1f6feb", label="structjit")
            axes.hlines(row["floors"][half], place - 0.45, place + 0.05, "black", label="floor")
            if peers := [t[half] for t in workload["peer_microseconds"].values() if half < len(t)]:
                best = yardstick / min(peers)
                axes.bar(place + 0.2, best, 0.4, color="#b0b7c0", label="fastest peer")
        axes.set_xticks(range(len(shown)), [row["id"] for row, _ in shown])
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
        axes.plot([0, 1], [0, 1], color="#b0b7c0", linestyle="--", label="in proportion")
        axes.set_xlabel("share of the blocks kept")
        axes.set_title(PASS_NAMES[half])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("time / time with no mask")
    save_with_legend(figure, path)


def save_with_legend(figure: Figure, path: Path) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    # Without a date or random ids, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "structjit", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def family_section(runs: Sequence[Results], family: str, device: str, folder: Path) -> str:
    latest = {
        row["id"]: (run, row)
        for run in runs
        for row in run["rows"]
        if (row["family"], row["device"]) == (family, device)
    }
    rows = [row for _, row in latest.values()]
    if not rows:
        return ""
    text = rows_table(rows) + "\n" + provenance((run, device) for run, _ in latest.values())
    workloads = [workload for row in rows for workload in row["workloads"]]
    chart = f"{family}-{device}.svg"
    if all("density" in workload for workload in workloads):
        draw_density_chart(rows, folder / chart)
        text += f"\n![Time against the share of the blocks kept]({chart})\n"
    elif any(workload["peer_microseconds"] for workload in workloads):
        draw_chart(rows, folder / chart)
        text += f"\n![The ratios of structjit and of the fastest peer]({chart})\n"
    return text


def latency_section(runs: Sequence[Results]) -> str:
    latest = {(e["device"], e["arrays"]): (run, e) for run in runs for e in run["latency"]}
    if not latest:
        return ""
    lines = [
        [
            entry["arrays"],
            entry["device"],
            f"{entry['cpp_microseconds']:.1f}",
            f"{entry['python_microseconds']:.1f}",
            f"{entry['added_microseconds']:.1f}",
            f"{entry['floor']:g}",
        ]
        for _, entry in latest.values()
    ]
    header = ["Arrays", "Device", "C++ call, µs", "Python call, µs", "Added, µs", "Floor, µs"]
    sources = ((run, entry["device"]) for run, entry in latest.values())
    return table(header, lines) + "\n" + provenance(sources)


def publish(results_folder: Path, page: Path) -> None:
    """A place for which there are no results is left as it is."""
    runs = sorted(map(load, results_folder.glob("*.json")), key=lambda run: run["date"])

    def fill(place: re.Match[str]) -> str:
        family, _, device = place[2].partition(" ")
        text = (
            family_section(runs, family, device, page.parent) if device else latency_section(runs)
        )
        return place[1] + text + place[3] if text else place[0]

    page.write_text(PLACE.sub(fill, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    publish(ROOT / "benchmarks" / "results", ROOT / "docs" / "performance.md")
