"""Checks structjit's results, and times it beside its yardsticks and the installed peers.

The exit status is 1 if a result is wrong, and 2 if a floor is missed.
"""

import argparse
import datetime
import sys
from pathlib import Path

import torch

import structjit
from suite import FAMILIES, machine
from suite.latency import measure_latency
from suite.measure import WrongResultError, measure_row
from suite.results import (
    FORMAT,
    LatencyResult,
    Results,
    RowResult,
    figures_text,
    peers_text,
    ratios_text,
    save,
)
from suite.rows import UnavailableError, without_peers_on_request
from suite.timing import keep_freed_memory

LATENCY = "latency"


def parse_arguments() -> argparse.Namespace:
    known = [*FAMILIES, *(row.id for rows in FAMILIES.values() for row in rows), LATENCY]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help=f"of {' '.join(known)}; default: all")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to save the results")
    parser.add_argument("--commit", help="the commit to name there, if git cannot say")
    parser.add_argument("--all-peers", action="store_true", help="also those slow to start")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.ids if name not in known]:
        parser.error(f"there is no row {unknown[0]}; choose from {' '.join(known)}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"there is no folder {arguments.json.parent}")
    arguments.ids = arguments.ids or known
    return arguments


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def report_row(row: RowResult) -> bool:
    met = all(ratio >= floor for ratio, floor in zip(row["ratios"], row["floors"], strict=True))
    floor = f", floor {ratios_text(row['floors'])}: {verdict(met)}" if any(row["floors"]) else ""
    print(f"{row['figure'].lower()} {ratios_text(row['ratios'])}{floor}")
    for workload in row["workloads"]:
        print(
            f"    {workload['description']}: {figures_text(workload['microseconds'])} us,"
            f" {figures_text(workload['rates'])} {workload['unit']},"
            f" yardstick {figures_text(workload['yardstick_microseconds'])} us,"
            f" error {workload['error']:.0e}"
        )
        if workload["peer_microseconds"]:
            print(f"    peers, us: {peers_text(workload)}")
    return met


def report_latency(latency: LatencyResult) -> bool:
    met = latency["added_microseconds"] <= latency["floor"]
    print(
        f"{LATENCY}: {latency['arrays']} on {latency['device']} adds"
        f" {latency['added_microseconds']:.1f} us to the C++ call's"
        f" {latency['cpp_microseconds']:.1f}, floor {latency['floor']}: {verdict(met)}"
    )
    return met


def main() -> int:
    arguments = parse_arguments()
    keep_freed_memory()
    torch.set_num_threads(structjit.settings()["num_threads"] or torch.get_num_threads())
    unusable = {device: machine.why_unusable(device) for device in ("cuda", "cpu")}
    results = Results(
        format=FORMAT,
        commit=arguments.commit or machine.commit() or "unknown",
        date=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        hardware=machine.hardware(),
        software=machine.software(),
        rows=[],
        latency=[],
        absent_peers={},
    )
    print("; ".join(results["hardware"].values()), "\nPairs read forward / backward.")
    all_met, all_right = True, True

    # First, because PyTorch's profiler leaves every later launch slower.
    for device in unusable if LATENCY in arguments.ids else ():
        if unusable[device]:
            print(f"{LATENCY} on {device}: skipped: {unusable[device]}")
            continue
        for latency in measure_latency(device):
            results["latency"].append(latency)
            all_met &= report_latency(latency)

    chosen = [
        (family, row if arguments.all_peers else without_peers_on_request(row))
        for family, rows in FAMILIES.items()
        for row in rows
        if family in arguments.ids or row.id in arguments.ids
    ]
    try:
        for number, (family, row) in enumerate(chosen, start=1):
            print(f"[{number}/{len(chosen)}] {row.id}: ", end="", flush=True)
            if unusable[row.device]:
                print(f"skipped: {unusable[row.device]}")
                continue
            try:
                results["rows"].append(measure_row(row, family, results["absent_peers"]))
                all_met &= report_row(results["rows"][-1])
            except WrongResultError as error:
                print(f"WRONG: {error}")
                all_right = False
            except UnavailableError as error:
                print(f"skipped: {error}")
    finally:
        # An interrupted run keeps the rows that it finished.
        if arguments.json:
            save(results, arguments.json)

    for peer, reason in results["absent_peers"].items():
        print(f"absent: {peer}: {reason}")
    return 1 if not all_right else 0 if all_met else 2


if __name__ == "__main__":
    sys.exit(main())
