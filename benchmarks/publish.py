"""Rewrites docs/performance.md, its charts and the README's from benchmarks/results/*.json.

The page marks each table's place with `<!-- FAMILY DEVICE -->` or `<!-- latency -->`, and then
`<!-- end -->`. Of two results for one row, the later is shown.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from suite.charts import draw_chart, draw_density_chart, draw_overview
from suite.results import (
    Results,
    RowResult,
    figures_text,
    floors_text,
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
            "" if index or not any(row["floors"]) else floors_text(row["floors"]),
            peers_text(workload),
        ]
        for row in rows
        for index, workload in enumerate(row["workloads"])
    ]
    figure = rows[0].get("figure", "Ratio")
    header = ["Row", "Workload", "Time, µs", "Rate", figure, "Floor", "Peers, µs"]
    used = [column for column in range(len(header)) if any(line[column] for line in lines)]
    return table([header[i] for i in used], ([line[i] for i in used] for line in lines))


def latest_rows(runs: Sequence[Results], device: str) -> list[tuple[Results, RowResult]]:
    latest = {
        (row["family"], row["id"]): (run, row)
        for run in runs
        for row in run["rows"]
        if row["device"] == device
    }
    return list(latest.values())


def family_section(runs: Sequence[Results], family: str, device: str, folder: Path) -> str:
    latest = [(run, row) for run, row in latest_rows(runs, device) if row["family"] == family]
    rows = [row for _, row in latest]
    if not rows:
        return ""
    text = rows_table(rows) + "\n" + provenance((run, device) for run, _ in latest)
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
    if headlines := [row for _, row in latest_rows(runs, "cuda") if any(row["floors"])]:
        draw_overview(headlines, page.parent / "overview-cuda.svg")


if __name__ == "__main__":
    publish(ROOT / "benchmarks" / "results", ROOT / "docs" / "performance.md")
