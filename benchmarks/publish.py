"""Rewrites docs/performance.md, README.md and their charts from benchmarks/results/*.json.

A page marks each table's place with `<!-- FAMILY DEVICE -->` or a name in SECTIONS, and then
`<!-- end -->`. Of two results for one row, the later is shown.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from suite import FAMILIES
from suite.charts import draw_chart, draw_density_chart, draw_overview
from suite.results import (
    Results,
    RowResult,
    amount_text,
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


def table_of_used_columns(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    used = [column for column in range(len(header)) if any(line[column] for line in lines)]
    return table([header[i] for i in used], ([line[i] for i in used] for line in lines))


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
            # A rate says little where much of the time is the host's.
            *(
                (figures_text(workload["yardstick_microseconds"]), "")
                if row.get("by_the_clock")
                else ("", f"{figures_text(workload['rates'])} {workload['unit']}")
            ),
            # A row with several workloads has one ratio.
            "" if index else ratios_text(row["ratios"]),
            "" if index or not any(row["floors"]) else floors_text(row["floors"]),
            "" if index else floors_text(row.get("goals", [])),
            peers_text(workload),
        ]
        for row in rows
        for index, workload in enumerate(row["workloads"])
    ]
    figure = rows[0].get("figure", "Ratio")
    times = ["Time, µs", "Yardstick, µs", "Rate"]
    header = ["Row", "Workload", *times, figure, "Floor", "Goal", "Peers, µs"]
    return table_of_used_columns(header, lines)


def latest_rows(runs: Sequence[Results], device: str) -> list[tuple[Results, RowResult]]:
    latest = {
        (row["family"], row["id"]): (run, row)
        for run in runs
        for row in run["rows"]
        if row["device"] == device
    }
    ids = [(family, row.id) for family, rows in FAMILIES.items() for row in rows]
    places = {key: place for place, key in enumerate(ids)}
    return [latest[key] for key in sorted(latest, key=lambda key: places.get(key, len(ids)))]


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


def stalls_section(runs: Sequence[Results]) -> str:
    latest = {entry["device"]: run for run in runs for entry in run.get("stalls", [])}
    if not latest:
        return ""
    lines = []
    for device, run in latest.items():
        for index, entry in enumerate(e for e in run["stalls"] if e["device"] == device):
            amounts = map(amount_text, (entry["value"], entry["limit"], entry["goal"]))
            where = ("", "") if index else (device, entry["workload"])
            lines.append([*where, entry["figure"], *amounts])
    header = ["Device", "Workload", "Figure", "Measured", "At most", "Goal"]
    sources = ((run, device) for device, run in latest.items())
    return table_of_used_columns(header, lines) + "\n" + provenance(sources)


def eager_summary(runs: Sequence[Results]) -> str:
    """For the README, with its introduction, so that nothing shows until a GPU has been timed."""
    latest = [(run, row) for run, row in latest_rows(runs, "cuda") if row["family"] == "eager"]
    if not latest:
        return ""
    cards = " and ".join(dict.fromkeys(run["hardware"]["cuda"] for run, _ in latest))
    lines = [
        [row["workloads"][0]["description"], *(ratios_text([ratio]) for ratio in row["ratios"])]
        for _, row in latest
    ]
    introduction = (
        f"Counting that time, these are our speeds on {cards}, as multiples of those of"
        " `nn.Linear` and of PyTorch's attention and FFT:\n\n"
    )
    return introduction + table(["Workload", "Inference", "Training step"], lines)


SECTIONS = {"latency": latency_section, "stalls": stalls_section, "eager_summary": eager_summary}


def publish(results_folder: Path, page: Path, *other_pages: Path) -> None:
    """A place for which there are no results is left as it is. The charts go beside `page`."""
    runs = sorted(map(load, results_folder.glob("*.json")), key=lambda run: run["date"])

    def fill(place: re.Match[str]) -> str:
        name, _, device = place[2].partition(" ")
        text = family_section(runs, name, device, page.parent) if device else SECTIONS[name](runs)
        return place[1] + text + place[3] if text else place[0]

    for each in (page, *other_pages):
        each.write_text(PLACE.sub(fill, each.read_text(encoding="utf-8")), encoding="utf-8")
    headlines: dict[str, list[RowResult]] = {}
    for run, row in latest_rows(runs, "cuda"):
        if any(row["floors"]) and not row.get("by_the_clock"):
            headlines.setdefault(run["hardware"]["cuda"], []).append(row)
    if headlines:
        # One chart shows one card.
        draw_overview(max(headlines.values(), key=len), page.parent / "overview-cuda.svg")


if __name__ == "__main__":
    publish(ROOT / "benchmarks" / "results", ROOT / "docs" / "performance.md", ROOT / "README.md")
