"""Checks structjit's results, and times it beside its yardsticks and the installed peers.

The exit status is 1 if a result is wrong, and 2 if a floor is missed or there is a cliff.
"""

import argparse
import contextlib
import datetime
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import structjit
from suite import FAMILIES, cliff_shapes, cliffs, machine, stalls
from suite.latency import measure_latency
from suite.measure import WrongResultError, measure_row
from suite.results import (
    FORMAT,
    LatencyResult,
    Results,
    RowResult,
    StallResult,
    amount_text,
    figures_text,
    floors_text,
    peers_text,
    ratios_text,
    save,
)
from suite.rows import UnavailableError, without_peers_on_request
from suite.timing import keep_freed_memory

LATENCY = "latency"
STALLS = "stalls"
DEVICES = ("cuda", "cpu")


def parse_arguments() -> argparse.Namespace:
    known = [*FAMILIES, *(row.id for rows in FAMILIES.values() for row in rows), LATENCY, STALLS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help=f"of {' '.join(known)}; default: all")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to save the results")
    parser.add_argument("--commit", help="the commit to name there, if git cannot say")
    parser.add_argument("--all-peers", action="store_true", help="also those slow to start")
    sweep = parser.add_argument_group("the search for cliffs, in place of the rows")
    sweep.add_argument(
        "--cliffs",
        choices=DEVICES,
        help=f"time seeded shapes on this device; an ID is then of {' '.join(cliff_shapes.DRAWS)}",
    )
    sweep.add_argument("--shapes", type=int, default=30, metavar="N", help="for each family")
    sweep.add_argument("--backward", action="store_true", help="time the gradients too")
    arguments = parser.parse_args()
    if arguments.cliffs:
        known = list(cliff_shapes.DRAWS)
        if reason := machine.why_unusable(arguments.cliffs):
            parser.error(f"{arguments.cliffs} cannot be used: {reason}")
    if arguments.shapes < 1:
        parser.error(f"--shapes is {arguments.shapes}, but must be at least 1")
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
    floor = f", floor {floors_text(row['floors'])}: {verdict(met)}" if any(row["floors"]) else ""
    goal = f", goal {floors_text(row['goals'])}" if row["goals"] else ""
    clock = "by the clock, " if row["by_the_clock"] else ""
    print(f"{clock}{row['figure'].lower()} {ratios_text(row['ratios'])}{floor}{goal}")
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


def report_stall(stall: StallResult) -> bool:
    met = stall["limit"] is None or stall["value"] <= stall["limit"]
    limit = "" if stall["limit"] is None else f", at most {stall['limit']:g}: {verdict(met)}"
    goal = "" if stall["goal"] is None else f", goal {stall['goal']:g}"
    print(f"    {stall['figure']}: {amount_text(stall['value'])}{limit}{goal}")
    return met


def report_absent_peers(results: Results) -> None:
    for peer, reason in results["absent_peers"].items():
        print(f"absent: {peer}: {reason}")


def run_latency(results: Results) -> bool:
    all_met = True
    for device in DEVICES:
        if reason := machine.why_unusable(device):
            print(f"{LATENCY} on {device}: skipped: {reason}")
            continue
        for latency in measure_latency(device):
            results["latency"].append(latency)
            all_met &= report_latency(latency)
    return all_met


def run_stalls(results: Results) -> tuple[bool, bool]:
    """Returns whether all results were right, and whether all limits were kept."""
    all_right = all_met = True
    for mix in stalls.MIXES:
        if reason := machine.why_unusable(mix.device):
            print(f"{STALLS} on {mix.device}: skipped: {reason}")
            continue
        print(f"{STALLS} on {mix.device}: {mix}", flush=True)
        try:
            for stall in stalls.measure_stalls(mix):
                results.setdefault("stalls", []).append(stall)
                all_met &= report_stall(stall)
        except WrongResultError as error:
            print(f"    WRONG: {error}")
            all_right = False
    return all_right, all_met


@contextlib.contextmanager
def own_cache() -> Iterator[None]:
    """So that a row is tuned itself, and does not adopt what another row's size found."""
    shared = structjit.settings()["cache_dir"]
    with tempfile.TemporaryDirectory() as folder:
        structjit.configure(cache_dir=folder)
        try:
            yield
        finally:
            structjit.configure(cache_dir=shared)


def run_rows(arguments: argparse.Namespace, results: Results) -> tuple[bool, bool]:
    """Returns whether all results were right, and whether all floors were met."""
    unusable = {device: machine.why_unusable(device) for device in DEVICES}
    all_right, all_met = run_stalls(results) if STALLS in arguments.ids else (True, True)
    # Wall times come first, because PyTorch's profiler leaves every later launch slower.
    all_met &= LATENCY not in arguments.ids or run_latency(results)
    chosen = [
        (family, row if arguments.all_peers else without_peers_on_request(row))
        for family, rows in FAMILIES.items()
        for row in rows
        if family in arguments.ids or row.id in arguments.ids
    ]
    chosen.sort(key=lambda pair: not pair[1].by_the_clock)
    for number, (family, row) in enumerate(chosen, start=1):
        print(f"[{number}/{len(chosen)}] {row.id}: ", end="", flush=True)
        if unusable[row.device]:
            print(f"skipped: {unusable[row.device]}")
            continue
        try:
            with own_cache():
                results["rows"].append(measure_row(row, family, results["absent_peers"]))
            all_met &= report_row(results["rows"][-1])
        except WrongResultError as error:
            print(f"WRONG: {error}")
            all_right = False
        except UnavailableError as error:
            print(f"skipped: {error}")
    report_absent_peers(results)
    return all_right, all_met


def run_cliffs(arguments: argparse.Namespace, results: Results) -> tuple[bool, bool]:
    """Returns whether all results were right, and whether there was no cliff."""
    # Tuning each shape would take most of the time, and hide a bad first choice.
    if "STRUCTJIT_TUNE" not in os.environ:
        structjit.configure(tune="off")
    rows = [
        cliffs.row(family, number, arguments.cliffs, arguments.backward)
        for family in arguments.ids
        for number in range(1, arguments.shapes + 1)
    ]
    if not arguments.all_peers:
        rows = [without_peers_on_request(row) for row in rows]
    faults = cliffs.sweep(rows, results)
    report_absent_peers(results)
    losses = cliffs.losses(results["rows"])
    print(f"{len(faults)} of {len(rows)} shapes failed", *faults, sep="\n    ")
    print(f"{len(losses)} lost by more than {cliffs.ALLOWED_LOSS:.0%}", *losses, sep="\n    ")
    return not faults, not losses


def main() -> int:
    arguments = parse_arguments()
    keep_freed_memory()
    torch.set_num_threads(structjit.settings()["num_threads"] or torch.get_num_threads())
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
    print("; ".join(results["hardware"].values()))
    print("Pairs read forward / backward, or by the clock inference / training step.")
    try:
        all_right, all_met = (run_cliffs if arguments.cliffs else run_rows)(arguments, results)
    finally:
        # An interrupted run keeps the rows that it finished.
        if arguments.json:
            save(results, arguments.json)
    return 1 if not all_right else 0 if all_met else 2


if __name__ == "__main__":
    sys.exit(main())
