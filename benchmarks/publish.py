"""Rewrites the tables and charts of the manual and the README from benchmarks/results/*.json.

A page marks each table's place with `<!-- FAMILY DEVICE -->` or a name in `sections`, and then
`<!-- end -->`. Of two results for one row, the later is shown, against today's floor.
"""

import os
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from suite import FAMILIES, cliffs
from suite.charts import draw_chart, draw_density_chart, draw_overview
from suite.cliff_shapes import DRAWS
from suite.headlines import HEADLINES, compare, range_text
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
from suite.rows import Row

ROOT = Path(__file__).parents[1]
PLACE = re.compile(r"(<!-- ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
DEVICES = {"cuda": "GPU", "cpu": "CPU"}


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, lines))


def table_of_used_columns(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    used = [column for column in range(len(header)) if any(line[column] for line in lines)]
    return table([header[i] for i in used], ([line[i] for i in used] for line in lines))


def provenance(sources: Iterable[tuple[str, Results, str]]) -> str:
    """Takes each row's name, run and device. It names the rows only if their origins differ."""
    origins: dict[str, list[str]] = {}
    for name, run, device in sources:
        origins.setdefault(f"commit {run['commit']} on {run['hardware'][device]}", []).append(name)
    if len(origins) == 1:
        return f"From {next(iter(origins))}.\n"
    parts = (f"{origin} ({', '.join(names)})" for origin, names in origins.items())
    return f"From {'; '.join(parts)}.\n"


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


def with_todays_floors(result: RowResult, row: Row) -> RowResult:
    """A result of other workloads, or against another yardstick, keeps its own."""
    timed = [workload["description"] for workload in result["workloads"]]
    if timed != [workload.description for workload in row.workloads]:
        return result
    return result | {"floors": [*row.floors], "goals": [*row.goals]}


def latest_rows(runs: Sequence[Results], device: str) -> list[tuple[Results, RowResult]]:
    latest = {
        (row["family"], row["id"]): (run, row)
        for run in runs
        for row in run["rows"]
        if row["device"] == device and row["family"] != cliffs.FAMILY
    }
    current = []
    for family, rows in FAMILIES.items():
        for row in rows:
            if (family, row.id) in latest:
                run, result = latest.pop((family, row.id))
                current.append((run, with_todays_floors(result, row)))
    return [*current, *latest.values()]


def family_section(runs: Sequence[Results], family: str, device: str, folder: Path) -> str:
    latest = [(run, row) for run, row in latest_rows(runs, device) if row["family"] == family]
    rows = [row for _, row in latest]
    if not rows:
        return ""
    text = rows_table(rows) + "\n" + provenance((row["id"], run, device) for run, row in latest)
    workloads = [workload for row in rows for workload in row["workloads"]]
    chart = f"{family}-{device}.svg"
    if all("density" in workload for workload in workloads):
        draw_density_chart(rows, folder / chart)
        text += f"\n![Time against the share of the blocks kept]({chart})\n"
    elif any(workload["peer_microseconds"] for workload in workloads):
        draw_chart(rows, folder / chart)
        text += f"\n![The ratios of structjit and of the fastest peer]({chart})\n"
    return text


def cliffs_section(runs: Sequence[Results], device: str) -> str:
    """Each family's shapes come from the last run that has any, so no old cliff lingers."""
    lines, sources = [], []
    for family in DRAWS:
        own = re.compile(rf"{family} \d+").fullmatch
        for run in reversed(runs):
            swept = (row for row in run["rows"] if row["family"] == cliffs.FAMILY)
            rows = [row for row in swept if row["device"] == device and own(row["id"])]
            failed = sum(
                shape["device"] == device and bool(own(shape["id"]))
                for shape in run.get("failed_shapes", [])
            )
            if rows or failed:
                counts = [str(len(rows) + failed), str(failed or "")]
                lines.append([f"`{family}`", *counts, *sweep_cells(rows)])
                sources.append((f"`{family}`", run, device))
                break
    if not lines:
        return ""
    header = ["Family", "Shapes", "Failed", "Cliffs", "Median ratio", "Least ratio", "Worst cliff"]
    return table_of_used_columns(header, lines) + "\n" + provenance(sources)


def sweep_cells(rows: Sequence[RowResult]) -> list[str]:
    lost = sorted(filter(cliffs.is_cliff, rows), key=lambda row: min(row["ratios"]))
    # A shape may have no backward pass.
    passes = [[ratio for row in rows for ratio in row["ratios"][i : i + 1]] for i in (0, 1)]
    return [
        str(len(lost)),
        ratios_text([statistics.median(ratios) for ratios in passes if ratios]),
        ratios_text([min(ratios) for ratios in passes if ratios]),
        lost[0]["workloads"][0]["description"] if lost else "",
    ]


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
    sources = (
        (f"{arrays} on {device}", run, device) for (device, arrays), (run, _) in latest.items()
    )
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
    sources = ((device, run, device) for device, run in latest.items())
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


def headlines_section(runs: Sequence[Results], links: dict[str, str]) -> str:
    lines = []
    for device, device_name in DEVICES.items():
        latest = [row for _, row in latest_rows(runs, device)]
        for headline in HEADLINES:
            rows = [row for row in latest if headline.covers(row)]
            comparison = compare(headline, rows)
            if comparison.peers:
                title = f"[{headline.title}]({links[rows[0]['family']]})"
                ranges = map(range_text, comparison.speedups)
                lines.append([device_name, title, ", ".join(comparison.peers), *ranges])
    header = ["Device", "Operation", "Fastest peer", "Forward", "Backward"]
    return table(header, lines) if lines else ""


def shortfall_text(ratio: float, floor: float) -> str:
    if ratio >= floor:
        return "met" if floor else "no floor"
    share = 1 - ratio / floor
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def shortfalls_section(runs: Sequence[Results], links: dict[str, str]) -> str:
    rows = [row for device in DEVICES for _, row in latest_rows(runs, device)]
    lines = []
    for row in rows:
        pairs = list(zip(row["ratios"], row["floors"], strict=True))
        if any(ratio < floor for ratio, floor in pairs):
            gaps = (shortfall_text(ratio, floor) for ratio, floor in pairs)
            family = row["family"].replace("_", " ")
            name = f"[{row['id']}]({links[row['family']]})"
            lines.append([name, family, row["workloads"][0]["description"], " / ".join(gaps)])
    if not lines:
        return "Every row meets its floor.\n" if rows else ""
    return table(["Row", "Family", "First workload", "Short of its floor by"], lines)


def unmeasured_section(runs: Sequence[Results], links: dict[str, str]) -> str:
    measured = {row["id"] for device in DEVICES for _, row in latest_rows(runs, device)}
    lines = [
        [f"[{row.id}]({links[family]})", row.workloads[0].description, floors_text([*row.floors])]
        for family, rows in FAMILIES.items()
        for row in rows
        if any(row.floors) and row.id not in measured
    ]
    if not lines:
        return "Every row with a floor has been measured.\n"
    header = ["Row", "First workload", "Floor"]
    return "These rows have a floor and no measurement:\n\n" + table(header, lines)


def software_section(runs: Sequence[Results]) -> str:
    def line(run: Results) -> tuple[str, str, str]:
        versions = ", ".join(f"{name} {version}" for name, version in run["software"].items())
        return run["commit"], run["hardware"].get("cuda") or run["hardware"]["cpu"], versions

    return table(["Commit", "Hardware", "Software"], dict.fromkeys(map(line, runs)))


def pages_of(root: Path) -> list[Path]:
    docs = root / "docs"
    return [docs / "performance.md", *sorted(docs.glob("performance/*.md")), root / "README.md"]


def publish(results_folder: Path, *pages: Path) -> None:
    """A place for which there are no results is left as it is.

    A family's chart goes beside its page, and the overview beside the first page.
    """
    runs = sorted(map(load, results_folder.glob("*.json")), key=lambda run: run["date"])
    texts = {page: page.read_text(encoding="utf-8") for page in pages}
    homes = {
        place[2].split()[0]: page for page, text in texts.items() for place in PLACE.finditer(text)
    }

    def fill(page: Path) -> str:
        links = {name: os.path.relpath(home, page.parent) for name, home in homes.items()}
        sections: dict[str, Callable[[], str]] = {
            "headlines": lambda: headlines_section(runs, links),
            "shortfalls": lambda: shortfalls_section(runs, links),
            "unmeasured": lambda: unmeasured_section(runs, links),
            "software": lambda: software_section(runs),
            "latency": lambda: latency_section(runs),
            "stalls": lambda: stalls_section(runs),
            "eager_summary": lambda: eager_summary(runs),
        }

        def section(place: re.Match[str]) -> str:
            name, _, device = place[2].partition(" ")
            if name == cliffs.FAMILY:
                text = cliffs_section(runs, device)
            elif device:
                text = family_section(runs, name, device, page.parent)
            else:
                text = sections[name]()
            return place[1] + text + place[3] if text else place[0]

        return PLACE.sub(section, texts[page])

    for page, text in [(page, fill(page)) for page in pages]:
        page.write_text(text, encoding="utf-8")
    by_card: dict[str, list[RowResult]] = {}
    for run, row in latest_rows(runs, "cuda"):
        if any(row["floors"]) and not row.get("by_the_clock"):
            by_card.setdefault(run["hardware"]["cuda"], []).append(row)
    if by_card:
        # One chart shows one card.
        draw_overview(max(by_card.values(), key=len), pages[0].parent / "overview-cuda.svg")


if __name__ == "__main__":
    publish(ROOT / "benchmarks" / "results", *pages_of(ROOT))
